//! Removing an installation. Each step may be repeated, so an interrupted `destroy` resumes.

use std::time::Duration;

use anyhow::{Context, bail, ensure};

use super::{
    account::{Installation, Progress, SETUP_BUCKET, WORK_BUCKET, indented},
    stacks::{Phase, Stack},
};
use crate::{
    cloud::{Cloud, Inventory, Swept, sweep},
    model::CloudError,
    rest::Deadline,
};

const AGAIN: &str = "mend the cause, and run `snugfit destroy` again";
const LISTING_PAUSE: Duration = Duration::from_secs(1);
const SERVER_TIMEOUT: Duration = Duration::from_mins(15);

/// What an installation has in the account.
pub(crate) struct Holdings {
    pub fleet: Inventory,
    stack: Option<Stack>,
    has_state_disk: bool,
}

impl Holdings {
    pub(crate) fn has_server(&self) -> bool {
        self.stack.is_some() || self.has_state_disk
    }

    /// The account in a stack's id, which is an ARN.
    pub(crate) fn account(&self) -> Option<&str> {
        self.stack.as_ref()?.stack_id.split(':').nth(4)
    }
}

pub(crate) struct Destroyed {
    pub swept: Swept,
    /// The work bucket, if it has data.
    pub kept_bucket: Option<String>,
}

impl Installation {
    /// `fleet` is the adapter for the installation's cluster.
    pub(crate) fn holdings(&self, fleet: &dyn Cloud) -> anyhow::Result<Holdings> {
        Ok(Holdings {
            stack: self.stack()?,
            fleet: fleet.list().context("cannot list the nodes")?,
            has_state_disk: !self.machines.state_disks()?.is_empty(),
        })
    }

    /// The server goes before its nodes, since it would replace them. The stack's deletion then
    /// waits for the nodes, which use its security group.
    pub(crate) fn destroy(
        &self,
        fleet: &dyn Cloud,
        progress: Progress<'_>,
    ) -> anyhow::Result<Destroyed> {
        let stack = match self.stack()? {
            Some(stack) if stack.stack_status == "DELETE_IN_PROGRESS" => Some(stack),
            _ => self.settled_stack(progress)?,
        };
        let id = stack.as_ref().map(|stack| stack.stack_id.as_str());
        let mut made = id.map(|id| self.stacks.resources(id)).transpose()?.unwrap_or_default();
        let (setup_bucket, work_bucket) = (made.remove(SETUP_BUCKET), made.remove(WORK_BUCKET));
        // Once the stack has gone, a `destroy` that resumes can no longer find the bucket.
        work_bucket.iter().for_each(|it| progress(&format!("s3://{it} goes last, if it is empty")));
        let delete_stack = |id| {
            setup_bucket.iter().try_for_each(|bucket| self.buckets.empty(bucket))?;
            self.stacks.delete(id).context("cannot delete the stack")
        };
        if let Some(id) = id {
            progress("deleting the stack, and waiting for the server's machine to end");
            delete_stack(id)?;
            self.await_no_server(id)?;
        }
        self.machines.terminate_servers()?;
        progress("deleting the nodes and their volumes");
        let swept = sweep(fleet, LISTING_PAUSE, |_| {}).context("cannot list the nodes")?;
        let left: Vec<_> = swept.left.iter().map(|(it, why)| format!("{it}: {why}")).collect();
        ensure!(left.is_empty(), "these still bill; {AGAIN}{}", indented(&left));

        if let Some(id) = id {
            // A node, or a last status from the server, can make the first deletion fail.
            if self.stacks.settle(id, progress)?.0.phase() != Phase::Deleted {
                delete_stack(id)?;
                let (stack, failures) = self.stacks.settle(id, progress)?;
                if stack.phase() != Phase::Deleted {
                    bail!("the stack is {}; {AGAIN}{}", stack.stack_status, indented(&failures));
                }
            }
        }
        self.machines.delete_state_disks()?;
        let kept_bucket = match work_bucket {
            Some(bucket) if !self.buckets.delete_if_empty(&bucket)? => Some(bucket),
            _ => None,
        };
        Ok(Destroyed { swept, kept_bucket })
    }

    /// Until the stack has deleted the machine's group, a machine that was ended would be replaced.
    fn await_no_server(&self, id: &str) -> Result<(), CloudError> {
        let is_over = || -> Result<bool, CloudError> {
            let is_changing = self.stacks.find(id)?.is_some_and(|it| it.phase() == Phase::Changing);
            Ok(!is_changing || self.machines.server()?.is_none())
        };
        Deadline::after(SERVER_TIMEOUT).poll(|| is_over().map(|it| it.then_some(()))).map(drop)
    }
}
