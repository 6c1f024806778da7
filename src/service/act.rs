//! Carrying out actions. Whatever can block gets a thread, and answers through the post.

use std::{
    thread::{Builder, Scope},
    time::Duration,
};

use super::{Adapters, Message, Post};
use crate::{
    cloud::Inventory,
    engine::Work,
    model::{Action, CloudCall, CloudError, Event, Fact, Launch, Listing, Outcome, Start},
};

/// Why an attempt's work is not to be had.
pub(super) enum NoWork {
    ForNow(String),
    ForGood(String),
}

/// Returns the event, if all that the action asks is to tell the user.
pub(super) fn act<'scope>(
    action: Action,
    now: Duration,
    work: impl FnOnce(&Start) -> Result<Work, NoWork>,
    adapters: &'scope Adapters,
    post: &Post,
    scope: &'scope Scope<'scope, '_>,
) -> Option<Event> {
    let post = post.clone();
    // With no thread to be had, the answer is lost, and the step asks again.
    let later =
        |work: Box<dyn FnOnce() + Send + 'scope>| drop(Builder::new().spawn_scoped(scope, work));
    match action {
        Action::Call(call) => later(Box::new(move || make_call(call, adapters, &post))),
        Action::List => later(Box::new(move || list(now, adapters, &post))),
        Action::Start(start) => match work(&start) {
            Ok(work) => adapters.engine.start(start, work),
            Err(NoWork::ForNow(reason)) => {
                post.fact(Fact::StartDeferred { attempt: start.attempt, reason });
            }
            Err(NoWork::ForGood(why)) => post.fact(Fact::Ended {
                attempt: start.attempt,
                outcome: Outcome::NotStarted(why),
                measured: Default::default(),
            }),
        },
        Action::Cancel(attempt) => adapters.engine.cancel(attempt),
        Action::Close(node) => adapters.engine.close(node),
        Action::Supply { node, space, supply } => adapters.agent.supply(node, space, supply),
        Action::Report(event) => return Some(event),
    }
    None
}

fn list(asked_at: Duration, adapters: &Adapters, post: &Post) {
    match adapters.cloud.list() {
        Ok(Inventory { nodes, volumes, foreign }) => {
            if foreign > 0 {
                post.send(Message::Notice(format!(
                    "{foreign} machines and disks have this cluster.name, but another state folder \
                     made them, so they are left alone; give each server its own name, or if \
                     theirs has gone, stop this one and run `snugfit down`"
                )));
            }
            post.fact(Fact::Listed(Listing { asked_at, nodes, volumes }));
        }
        Err(CloudError::Throttled) => {}
        Err(error) => post.send(Message::Notice(format!(
            "cannot list the cloud, so lost nodes and orphans go unnoticed: {error}"
        ))),
    }
}

fn make_call(call: CloudCall, adapters: &Adapters, post: &Post) {
    let result = call_cloud(&call, adapters, post);
    // The step repeats it in silence, and at the boot deadline can say only that no node joined.
    if let (CloudCall::Launch(launch), Err(CloudError::OutcomeUnknown(why))) = (&call, &result) {
        tracing::info!("the launch of {} is not confirmed yet: {why}", launch.node);
    }
    let admitted = match &call {
        CloudCall::Launch(launch) if result.is_ok() => admit(launch, adapters, post),
        _ => result.map(|()| None),
    };
    post.fact(Fact::Replied { call, result: admitted.clone().map(drop) });
    if let Ok(Some(joined)) = admitted {
        post.fact(joined);
    }
}

fn call_cloud(call: &CloudCall, adapters: &Adapters, post: &Post) -> Result<(), CloudError> {
    // A node that cannot be tidied must still go.
    if let CloudCall::DeleteNode(node) = *call
        && let Err(error) = adapters.engine.release(node)
    {
        post.send(Message::Notice(format!("while removing node {node}: {error}")));
    }
    adapters.cloud.call(call)
}

/// A node that cannot be readied counts as a launch that was refused.
fn admit(launch: &Launch, adapters: &Adapters, post: &Post) -> Result<Option<Fact>, CloudError> {
    match adapters.engine.admit(launch) {
        Ok(usable) => Ok(usable.map(|usable| Fact::Joined { node: launch.node, usable })),
        Err(error) => {
            call_cloud(&CloudCall::DeleteNode(launch.node), adapters, post)?;
            Err(CloudError::Invalid(error.to_string()))
        }
    }
}
