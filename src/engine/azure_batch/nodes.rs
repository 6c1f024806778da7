//! A round's work on nodes: giving them machines, closing them, and sizing their pool.

use std::collections::BTreeSet;

use serde_json::json;

use super::{
    api::unless_gone,
    bodies,
    bodies::{MEASURES_FILE, START_ERRORS_FILE},
    books::{Books, Lease},
    model::{Machine, MachineState, Pool},
    round::{Round, at_once},
    sizing::{Move, Standing},
    tasks::last_lines,
};
use crate::{
    catalog::EngineKind,
    host::{Locked, keyed_number},
    model::{CloudError, Fact, NodeId, Usable},
    units::Bytes,
};

/// A filesystem is a little smaller than its disk. One that is less than this share is another disk.
const SAME_DISK_PERCENT: u64 = 90;

impl Round<'_> {
    pub(super) fn notice_shut_machines(&self) {
        let mut books = self.shared.books.locked();
        for (node, lease) in books.leases_in(self.home).filter(|(_, it)| !it.is_leaving) {
            let Some(machine) = lease.machine.as_deref().map(|id| self.machine(id)) else {
                continue;
            };
            if machine.is_some_and(|it| !it.is_shut()) || lease.is_shut {
                continue;
            }
            lease.is_shut = true;
            if machine.is_some_and(|it| it.state == MachineState::Preempted) {
                (self.shared.report)(Fact::Interrupted(node));
            } else if lease.closing.is_none() {
                let plight = machine.map_or("its machine has gone".to_owned(), Machine::plight);
                tracing::warn!(%node, "it takes no more tasks: {plight}");
                (self.shared.report)(Fact::Unusable(node));
            }
        }
    }

    /// Gives each machine that has finished starting, well or badly, to a node that lacks one.
    pub(super) fn seat_nodes(&self) -> Result<(), CloudError> {
        let standing = self.standing(&mut self.shared.books.locked());
        if self.home.is_users() {
            let seats = if self.tasks.is_some() { standing.lacking } else { 0 };
            return (0..seats).try_for_each(|_| self.seat(None, self.estimate()));
        }
        let ready =
            standing.unclaimed().filter(|it| it.state == MachineState::Ready && !it.is_shut());
        let dead = standing.unclaimed().filter(|it| it.is_dead());
        let started: Vec<&Machine> = ready.chain(dead).take(standing.lacking).collect();
        at_once(&started, |machine| {
            let verdict = if machine.is_dead() {
                Err(self.post_mortem(machine)?)
            } else {
                Ok(self.measure(machine)?)
            };
            self.seat(Some(&machine.id), verdict)
        })
    }

    fn seat(
        &self,
        machine: Option<&str>,
        verdict: Result<Usable, CloudError>,
    ) -> Result<(), CloudError> {
        let mut books = self.shared.books.locked();
        let Some((node, lease)) = books.leases_in(self.home).find(|(_, it)| it.lacks_machine())
        else {
            return Ok(());
        };
        let before = lease.clone();
        lease.machine = machine.map(str::to_owned);
        match &verdict {
            Ok(usable) => lease.usable = Some(*usable),
            Err(error) => lease.refuse(error.clone()),
        }
        books.save().inspect_err(|_| drop(books.leases.insert(node, before)))?;
        verdict.into_iter().for_each(|usable| (self.shared.report)(Fact::Joined { node, usable }));
        Ok(())
    }

    fn estimate(&self) -> Result<Usable, CloudError> {
        let setup = &self.shared.setup;
        Ok(setup.catalog.usable(setup.node_type(&self.home.node_type)?, EngineKind::AzureBatch))
    }

    fn measure(&self, machine: &Machine) -> Result<Usable, CloudError> {
        let (text, estimate) = (self.machines_file(machine, MEASURES_FILE)?, self.estimate()?);
        let measured = |key| keyed_number(&text, key).map(Bytes::new);
        let is_another =
            |disk: &Bytes| disk.get() < estimate.local_disk.get() / 100 * SAME_DISK_PERCENT;
        Ok(Usable {
            memory: measured("memory").map_or(estimate.memory, |it| it.min(estimate.memory)),
            local_disk: measured("disk").filter(is_another).unwrap_or(estimate.local_disk),
            ..estimate
        })
    }

    /// Why a new machine is of no use.
    fn post_mortem(&self, machine: &Machine) -> Result<CloudError, CloudError> {
        if machine.state != MachineState::StartTaskFailed {
            return Ok(CloudError::Capacity(machine.plight()));
        }
        let said = last_lines(&self.machines_file(machine, START_ERRORS_FILE)?);
        Ok(CloudError::Invalid(format!(
            "{}; see to node.setup_script and engine.batch.program{}{said}",
            machine.plight(),
            if said.is_empty() { "" } else { ". It said: " }
        )))
    }

    fn machines_file(&self, machine: &Machine, name: &str) -> Result<String, CloudError> {
        let bytes =
            self.shared.api.file(&["pools", &self.home.pool, "nodes", &machine.id], name)?;
        Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
    }

    /// A node is empty only once its machine has been seen both shut and idle, since Batch may put
    /// another node's task there.
    pub(super) fn close_nodes(&self) -> Result<(), CloudError> {
        let mut books = self.shared.books.locked();
        let busy = self.busy_machines(&books);
        let closing =
            books.leases_in(self.home).filter(|(_, it)| it.closing.is_some() && !it.is_leaving);
        let closing: Vec<(NodeId, Option<String>)> =
            closing.map(|(node, lease)| (node, lease.machine.clone())).collect();
        let mut to_shut = Vec::new();
        for (node, machine) in closing {
            let machine = machine.and_then(|id| self.machine(&id));
            // A task that has yet to start there would never do so.
            let has_work = books.has_work_for(node);
            to_shut.extend(machine.filter(|it| !has_work && !it.is_shut()));
            let is_empty = !has_work
                && machine.is_none_or(|it| it.is_shut() && !busy.contains(it.id.as_str()));
            let closing = books.leases.get_mut(&node).and_then(|lease| lease.closing.as_mut());
            if closing.is_some_and(|it| it.answer.replace(is_empty) != Some(is_empty)) {
                (self.shared.report)(Fact::Closed { node, is_empty });
            }
        }
        drop(books);
        let body = json!({ "nodeDisableSchedulingOption": "taskcompletion" });
        at_once(&to_shut, |machine| {
            let path = ["pools", &self.home.pool, "nodes", &machine.id, "disablescheduling"];
            unless_gone(self.shared.api.post(&path, Some(&body))).map(drop)
        })
    }

    pub(super) fn size_pool(&self) -> Result<(), CloudError> {
        let mut books = self.shared.books.locked();
        if !self.home.is_users()
            && let Some((count, error)) = self.standing(&mut books).shortfall()
        {
            self.refuse(&mut books, count, &error)?;
        }
        let standing = self.standing(&mut books);
        let next = if self.home.is_users() { None } else { standing.next_move() };
        let gone = books
            .leases_in(self.home)
            .filter(|(_, it)| self.has_gone(it, &standing, next.as_ref()));
        let gone: Vec<NodeId> = gone.map(|(node, _)| node).collect();
        drop(books);

        let is_unchanged = next.is_none();
        let made = self.keep_job(&standing).and_then(|()| next.map_or(Ok(()), |it| self.make(it)));
        let renewed = if is_unchanged { self.renew_formula() } else { Ok(()) };
        let mut books = self.shared.books.locked();
        match made {
            Err(error) if error.is_definite() && standing.lacking > 0 => {
                self.refuse(&mut books, standing.lacking, &error)
            }
            Ok(()) if !gone.is_empty() => {
                for node in gone {
                    let refusal = books.leases.remove(&node).and_then(|lease| lease.refusal);
                    books.refusals.extend(refusal.map(|refusal| (node, refusal)));
                }
                books.save()
            }
            made => made,
        }
        .and(renewed)
    }

    /// The latest nodes are the first to go without.
    fn refuse(
        &self,
        books: &mut Books,
        count: usize,
        error: &CloudError,
    ) -> Result<(), CloudError> {
        let lacking = books.leases_in(self.home).rev().filter(|(_, lease)| lease.lacks_machine());
        let refused = lacking.take(count).map(|(_, lease)| lease.refuse(error.clone())).count();
        books.has_news |= refused > 0;
        if refused > 0 { books.save() } else { Ok(()) }
    }

    /// Whether nothing that bills is left of a node, or will be once `next` is made.
    fn has_gone(&self, lease: &Lease, standing: &Standing<'_>, next: Option<&Move>) -> bool {
        lease.is_leaving
            && match &lease.machine {
                _ if self.pool.is_none() => true,
                None if lease.refusal.is_some() => true,
                _ if !standing.is_wanted() => false,
                Some(id) => self.machine(id).is_none(),
                None => {
                    self.pool.as_ref().is_some_and(Pool::is_steady)
                        && !matches!(next, Some(Move::Remove(_)))
                }
            }
    }

    /// It comes before the pool, so that a quota on jobs is met before any machine is bought.
    fn keep_job(&self, standing: &Standing<'_>) -> Result<(), CloudError> {
        let (api, home) = (&self.shared.api, self.home);
        match (self.tasks.is_some(), standing.is_wanted()) {
            (false, true) => api.post(&["jobs"], Some(&self.shared.setup.job(home))).map(drop),
            (true, false) if standing.busy.is_empty() => api.delete(&["jobs", &home.job]),
            _ => Ok(()),
        }
    }

    fn make(&self, next: Move) -> Result<(), CloudError> {
        let (api, home) = (&self.shared.api, self.home);
        let change = |action, body| {
            self.remove_formula()?;
            api.post(&["pools", &home.pool, action], Some(&body)).map(drop)
        };
        match next {
            Move::Create(size) => {
                api.post(&["pools"], Some(&self.shared.setup.pool(home, size)?)).map(drop)
            }
            Move::Resize(size) => change("resize", bodies::resize(home.market, size)),
            Move::Remove(machines) => change("removenodes", bodies::removal(&machines)),
            Move::Delete => api.delete(&["pools", &home.pool]),
        }
    }

    fn standing(&self, books: &mut Books) -> Standing<'_> {
        let (pool, busy) = (self.pool.as_ref(), self.busy_machines(books));
        let mut standing = Standing { pool, machines: &self.machines, busy, ..Standing::default() };
        for (node, lease) in books.leases_in(self.home) {
            if lease.is_leaving {
                standing.spent.extend(lease.machine.clone());
            } else if lease.lacks_machine() {
                standing.lacking += 1;
            } else {
                // In the user's pool, a node stands for any one machine.
                standing.held.insert(lease.machine.clone().unwrap_or_else(|| node.to_string()));
            }
        }
        standing
    }

    fn busy_machines(&self, books: &Books) -> BTreeSet<&str> {
        let running = self.machines.iter().filter(|it| it.running_tasks_count > 0 && !it.is_dead());
        let awaited = self.tasks().iter().filter(|task| books.awaits(task));
        running.map(|it| it.id.as_str()).chain(awaited.filter_map(|task| task.machine())).collect()
    }
}
