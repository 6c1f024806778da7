//! Batch as a cloud. A launch is over when its machine is ready, since only then is it told apart.

use std::{
    sync::{MutexGuard, PoisonError},
    time::Duration,
};

use uuid::Uuid;

use super::{
    AzureBatch, Shared,
    bodies::denied,
    books::{Books, Home, Lease},
    leftovers,
    settings::PoolId,
};
use crate::{
    cloud::{Cloud, Inventory},
    host::Locked,
    model::{CloudCall, CloudError, Launch, NodeId},
};

/// The step repeats what is unanswered after a minute.
const CALL_TIME: Duration = Duration::from_secs(50);

impl Cloud for AzureBatch {
    fn call(&self, call: &CloudCall) -> Result<(), CloudError> {
        match call {
            CloudCall::Launch(launch) => self.0.launch(launch),
            CloudCall::DeleteNode(node) => self.0.delete_node(*node),
            CloudCall::Attach { .. } | CloudCall::Enlarge(_) => Err(CloudError::Unsupported),
            CloudCall::DeleteVolume(_) => Ok(()),
        }
    }

    /// A node whose machine has gone is still listed, since Batch may be running its tasks
    /// elsewhere. It is closed instead, and deleted when they have ended.
    fn list(&self) -> Result<Inventory, CloudError> {
        let foreign = leftovers::delete_idle(&self.0).unwrap_or_else(|error| {
            tracing::warn!("cannot look for pools that are not in use: {error}");
            0
        });
        let nodes = self.0.books.locked().leases.keys().copied().collect();
        Ok(Inventory { nodes, volumes: Vec::new(), foreign })
    }

    fn skip_waits(&self) {
        let mut books = self.0.books.locked();
        books.is_over = true;
        self.0.stir(&mut books);
    }
}

impl Shared {
    fn launch(&self, launch: &Launch) -> Result<(), CloudError> {
        let (node, new) = (launch.node, self.new_home(launch)?);
        let mut books = self.books.locked();
        if !books.leases.contains_key(&node) && !books.refusals.contains_key(&node) {
            let suits = |it: &&Home| (&it.recipe, it.market) == (&new.recipe, new.market);
            let wanted = books.leases.values().filter(|lease| !lease.is_leaving);
            let home = wanted.map(|lease| &lease.home).find(suits).cloned().unwrap_or(new);
            books.leases.insert(node, Lease::new(home));
            books.save().inspect_err(|_| drop(books.leases.remove(&node)))?;
            self.stir(&mut books);
        }
        let has_joined =
            |books: &Books| books.leases.get(&node).is_some_and(|it| it.usable.is_some());
        let mut books = self.wait(books, node, has_joined);
        match books.refusals.remove(&node) {
            Some(refusal) => Err(refusal),
            None if has_joined(&books) => Ok(()),
            None => Err(unfinished(&books, node)),
        }
    }

    fn delete_node(&self, node: NodeId) -> Result<(), CloudError> {
        let mut books = self.books.locked();
        books.refusals.remove(&node);
        let Some(lease) = books.leases.get_mut(&node) else { return Ok(()) };
        (lease.is_leaving, lease.refusal) = (true, None);
        self.stir(&mut books);
        // The step repeats the call after a crash, so a full disk need not keep a machine billing.
        let _ = books.save();
        let books = self.wait(books, node, |_| false);
        if books.leases.contains_key(&node) { Err(unfinished(&books, node)) } else { Ok(()) }
    }

    /// Until `is_done`, or the node has gone, or waiting is of no use.
    fn wait<'a>(
        &self,
        books: MutexGuard<'a, Books>,
        node: NodeId,
        is_done: impl Fn(&Books) -> bool,
    ) -> MutexGuard<'a, Books> {
        let is_pending = |books: &mut Books| {
            let is_denied = matches!(unfinished(books, node), CloudError::Denied(_));
            books.leases.contains_key(&node) && !is_done(books) && !is_denied && !books.is_over
        };
        let waited = self.changed.wait_timeout_while(books, CALL_TIME, is_pending);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn new_home(&self, launch: &Launch) -> Result<Home, CloudError> {
        let node_type = self.setup.node_type(&launch.node_type)?;
        let mut job = format!("snugfit-{:.8}-", Uuid::new_v4().simple().to_string());
        let room = PoolId::LONGEST - job.len();
        job.extend(node_type.name.chars().filter(|&it| PoolId::allows(it)).take(room));
        let (pool, recipe) = match &self.users_pool {
            Some(pool) => (pool.id.clone(), pool.id.clone()),
            None => {
                let recipe = self.setup.pool_recipe(node_type).map_err(denied)?.to_string();
                (job.clone(), Uuid::new_v5(&Uuid::NAMESPACE_OID, recipe.as_bytes()).to_string())
            }
        };
        Ok(Home { job, pool, node_type: node_type.name.clone(), market: launch.market, recipe })
    }
}

fn unfinished(books: &Books, node: NodeId) -> CloudError {
    match books.leases.get(&node).and_then(|lease| books.faults.get(&lease.home.job)) {
        Some(fault @ (CloudError::Denied(_) | CloudError::OutcomeUnknown(_))) => fault.clone(),
        Some(fault) => CloudError::OutcomeUnknown(fault.to_string()),
        None => CloudError::OutcomeUnknown("Azure Batch is still resizing the pool".to_owned()),
    }
}
