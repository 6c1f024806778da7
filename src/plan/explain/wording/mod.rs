//! Every sentence about why a task cannot fit or has to wait.

mod amounts;
mod cures;
mod ruled_out;
mod table;
mod unfit;
mod wait;

/// `a`, `a and b`, `a, b and c`.
fn listed(items: impl IntoIterator<Item = impl ToString>, conjunction: &str) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => {
            format!("{} {conjunction} {last}", rest.join(", "))
        }
        _ => items.concat(),
    }
}
