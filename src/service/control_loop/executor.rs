//! Executing the step's actions.

use std::{
    thread::{Builder, Scope},
    time::Duration,
};

use super::FactSender;
use crate::{
    cloud::Inventory,
    engine::Work,
    model::{
        Action, Attempt, CloudCall, CloudError, ClusterCall, ClusterJob, Fact, Launch, Listing,
        Outcome, Start,
    },
    protocol::Job,
    service::wiring::Adapters,
};

pub(crate) trait ActionExecutor {
    /// Returns without waiting for the outcome, which reaches the loop later as a fact.
    fn execute(&self, action: Action, now: Duration);

    /// Called once the loop has ended.
    fn finish(&self) {}
}

/// Why the work of an attempt cannot be prepared.
pub(crate) enum WorkError {
    Transient(String),
    Permanent(String),
}

impl WorkError {
    fn into_fact(self, attempt: Attempt) -> Fact {
        match self {
            Self::Transient(reason) => Fact::StartDeferred { attempt, reason },
            Self::Permanent(why) => Fact::Ended {
                attempt,
                outcome: Outcome::NotStarted(why),
                measured: Default::default(),
            },
        }
    }
}

pub(crate) type ClusterWork<'a> = &'a dyn Fn(&ClusterJob) -> Result<Job, WorkError>;

/// Executes actions through the adapters. Each call that can block gets a thread in `scope`.
pub(crate) struct AdapterExecutor<'scope, 'env, 'work, W> {
    pub adapters: &'env Adapters,
    /// Prepares what an attempt is to run.
    pub work: W,
    /// The same for a job of the cluster's own nodes, which only a stored loop has.
    pub cluster_work: Option<ClusterWork<'work>>,
    pub sender: &'env FactSender,
    pub scope: &'scope Scope<'scope, 'env>,
}

impl<W: Fn(&Start) -> Result<Work, WorkError>> ActionExecutor for AdapterExecutor<'_, '_, '_, W> {
    fn execute(&self, action: Action, now: Duration) {
        let (adapters, sender) = (self.adapters, self.sender);
        match action {
            Action::Call(call) => self.spawn(move || make_call(call, adapters, sender)),
            Action::List => self.spawn(move || list(now, adapters, sender)),
            Action::ListQuotas => self.spawn(move || list_quotas(adapters, sender)),
            Action::Start(start) => match (self.work)(&start) {
                Ok(work) => adapters.engine.start(start, work),
                Err(error) => sender.send(error.into_fact(start.attempt)),
            },
            Action::Cluster(call) => self.call_cluster(call),
            Action::Cancel(attempt) => adapters.engine.cancel(attempt),
            Action::Close(node) => adapters.engine.close(node),
            Action::Supply { node, space, supply } => adapters.agent.supply(node, space, supply),
            // The loop gives events to its mode instead.
            Action::Report(_) => {}
        }
    }

    /// Cuts short the calls that are still under way, which `scope` would otherwise wait for.
    fn finish(&self) {
        self.adapters.cloud.skip_waits();
    }
}

impl<'scope, W> AdapterExecutor<'scope, '_, '_, W> {
    fn call_cluster(&self, call: ClusterCall) {
        match (call, self.adapters.engine.cluster().zip(self.cluster_work)) {
            (ClusterCall::Submit(job), Some((queue, work))) => match work(&job) {
                Ok(work) => queue.submit(job, work),
                Err(error) => self.sender.send(error.into_fact(job.attempt)),
            },
            (ClusterCall::Recall(attempt), Some((queue, _))) => queue.recall(attempt),
            (ClusterCall::Cancel(attempt), Some((queue, _))) => queue.cancel_job(attempt),
            (ClusterCall::Submit(ClusterJob { attempt, .. }), None) => {
                // The job may still be running, so the task must not be run again.
                let reason = "the server was restarted without engine.fixed_nodes, so it cannot follow \
                              the task's job; cancel that on the cluster";
                let outcome = Outcome::RunnerFailed(reason.to_owned());
                self.sender.send(Fact::Ended { attempt, outcome, measured: Default::default() });
            }
            (ClusterCall::Recall(_) | ClusterCall::Cancel(_), None) => {}
        }
    }

    fn spawn(&self, call: impl FnOnce() + Send + 'scope) {
        // If no thread can be started, no answer comes, and the step repeats the action.
        let _ = Builder::new().spawn_scoped(self.scope, call);
    }
}

fn list(asked_at: Duration, adapters: &Adapters, sender: &FactSender) {
    match adapters.cloud.list() {
        Ok(Inventory { nodes, volumes, foreign }) => {
            if foreign > 0 {
                sender.notice(format!(
                    "{foreign} machines and disks have this cluster.name, but another state folder \
                     made them, so they are left alone; give each server its own name, or if \
                     theirs has gone, stop this one and run `snugfit down`"
                ));
            }
            sender.send(Fact::Listed(Listing { asked_at, nodes, volumes }));
        }
        Err(CloudError::Throttled) => {}
        Err(error) => sender.notice(format!(
            "cannot list the cloud, so lost nodes and orphans go unnoticed: {error}"
        )),
    }
}

fn list_quotas(adapters: &Adapters, sender: &FactSender) {
    let listing = adapters.cloud.quotas().inspect_err(|error| {
        sender.notice(format!("cannot read the quotas, so only refusals will show them: {error}"));
    });
    sender.send(Fact::QuotasListed(listing.ok()));
}

fn make_call(call: CloudCall, adapters: &Adapters, sender: &FactSender) {
    let result = call_cloud(&call, adapters, sender);
    // The step repeats such a launch silently, and at the boot deadline knows only that no node
    // joined, so the cause is logged here.
    if let (CloudCall::Launch(launch), Err(CloudError::OutcomeUnknown(why))) = (&call, &result) {
        tracing::info!("the launch of {} is not confirmed yet: {why}", launch.node);
    }
    let admitted = match &call {
        CloudCall::Launch(launch) if result.is_ok() => admit(launch, adapters, sender),
        _ => result.map(|()| None),
    };
    sender.send(Fact::Replied { call, result: admitted.clone().map(drop) });
    if let Ok(Some(joined)) = admitted {
        sender.send(joined);
    }
}

fn call_cloud(
    call: &CloudCall,
    adapters: &Adapters,
    sender: &FactSender,
) -> Result<(), CloudError> {
    // A node must be deleted even if its engine cannot release it.
    if let CloudCall::DeleteNode(node) = *call
        && let Err(error) = adapters.engine.release(node)
    {
        sender.notice(format!("while removing node {node}: {error}"));
    }
    adapters.cloud.call(call)
}

/// A node that its engine cannot admit counts as a launch that was refused.
fn admit(
    launch: &Launch,
    adapters: &Adapters,
    sender: &FactSender,
) -> Result<Option<Fact>, CloudError> {
    match adapters.engine.admit(launch) {
        Ok(usable) => Ok(usable.map(|usable| Fact::Joined { node: launch.node, usable })),
        Err(error) => {
            call_cloud(&CloudCall::DeleteNode(launch.node), adapters, sender)?;
            Err(CloudError::Invalid(error.to_string()))
        }
    }
}
