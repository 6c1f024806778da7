//! What has been learned of each kind of task: showing it, adding to it and forgetting it.

use axum::{Json, extract::State};
use rustc_hash::FxHashSet;

use super::{Reply, TAG};
use crate::{
    model::{KindHistory, Observation},
    protocol::admin::{Forget, Forgotten, History, Import, Imported},
    server::{ApiError, App, JsonBody},
    service::Service,
    units::{excerpt, printable},
};

const MOST_TYPING_ERRORS: usize = 3;
/// Comparing longer names with every kind would take too long.
const LONGEST_COMPARED: usize = 256;

/// Gives what has been learned of each kind of task, by size of request
#[utoipa::path(get, path = "/api/v1/history", tag = TAG, responses((status = OK, body = History)))]
pub(super) async fn history(State(app): State<App>) -> Reply<History> {
    let read = |service: &Service| {
        let kinds = service.inspect(|state, _| state.learned());
        let sizing = service.is_sizing();
        Ok(History { sizing, kinds: kinds.into_iter().map(From::from).collect() })
    };
    app.heavy(read).await.map(Json)
}

/// Learns from the tasks of an earlier run
#[utoipa::path(post, path = "/api/v1/history/import", operation_id = "import_history", tag = TAG,
    request_body = Import, responses((status = OK, body = Imported)))]
pub(super) async fn import(
    State(app): State<App>,
    JsonBody(Import { tasks }): JsonBody<Import>,
) -> Reply<Imported> {
    let read = |(position, task)| {
        let refuse = |fault| ApiError::bad_request(format!("tasks[{position}].{fault}"));
        Observation::try_from(task).map_err(refuse)
    };
    let observations: Vec<_> = tasks.iter().enumerate().map(read).collect::<Result<_, _>>()?;
    let kinds = tasks.iter().map(|task| &task.kind).collect::<FxHashSet<_>>().len() as u64;
    let tasks = observations.len() as u64;
    app.heavy(move |service| Ok(service.import_history(observations)?)).await?;
    tracing::info!(tasks, kinds, "history was imported");
    Ok(Json(Imported { tasks, kinds }))
}

/// Forgets all that has been learned of one kind
#[utoipa::path(post, path = "/api/v1/history/forget", operation_id = "forget_kind", tag = TAG,
    request_body = Forget,
    responses(
        (status = OK, body = Forgotten),
        (status = NOT_FOUND, body = ApiError, description = "Nothing has been learned of it"),
    ))]
pub(super) async fn forget(
    State(app): State<App>,
    JsonBody(Forget { kind }): JsonBody<Forget>,
) -> Reply<Forgotten> {
    let forget = move |service: &Service| {
        if !service.forget_kind(&kind)? {
            return Err(unknown(&kind, &service.inspect(|state, _| state.learned())));
        }
        tracing::info!(kind = %printable(&kind), "a kind was forgotten");
        Ok(Forgotten { forgotten: kind })
    };
    app.heavy(forget).await.map(Json)
}

fn unknown(typed: &str, learned: &[KindHistory]) -> ApiError {
    let guess = nearest(typed, learned.iter().map(|history| &*history.kind));
    let guess = guess.map(|kind| format!("did you mean `{}`? ", printable(kind)));
    ApiError::not_found(format!(
        "nothing has been learned of the kind `{}`; {}`snugfit history` lists the kinds",
        excerpt(typed),
        guess.unwrap_or_default()
    ))
}

/// The kind that differs least, whole or in the last part of its path, as reports show it.
fn nearest<'a>(typed: &str, kinds: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = Some(typed).filter(|it| it.len() <= LONGEST_COMPARED)?.to_lowercase();
    let allowed = MOST_TYPING_ERRORS.min(typed.len() / 3);
    let distance = |kind: &str| {
        let kind = kind.to_lowercase();
        let last = kind.rsplit([':', '.']).next().unwrap_or_default();
        let names =
            [&kind, last].into_iter().filter(|it| it.len().abs_diff(typed.len()) <= allowed);
        names.map(|name| strsim::osa_distance(name, &typed)).min()
    };
    let distances = kinds.filter_map(|kind| Some((distance(kind)?, kind)));
    distances.min().filter(|&(distance, _)| distance <= allowed).map(|(_, kind)| kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nearest_kind_is_a_few_typing_errors_away_or_has_a_longer_path() {
        let nearest = |typed| nearest(typed, ["align", "SAREK:BAM:MARKDUPLICATES"].into_iter());
        assert_eq!(nearest("algin"), Some("align"));
        assert_eq!(nearest("markduplicate"), Some("SAREK:BAM:MARKDUPLICATES"));
        assert_eq!([nearest("call"), nearest("")], [None; 2]);
    }
}
