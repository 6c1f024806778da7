//! Deleting all that a cluster owns, by the cloud's own listing and with no record of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, thread,
    time::Duration,
};

use super::{Cloud, Inventory};
use crate::model::{CloudCall, CloudError, NodeId, VolumeId};

const AT_ONCE: usize = 16;
/// With the calls themselves, this outlasts the slowest cloud's deletion many times over.
const MOST_ROUNDS: usize = 200;
/// A listing can lag behind a launch, so one that is empty is not believed.
const CLEAN_LISTINGS: usize = 3;
/// In a row. Each has been tried several times already, so the cloud is then out of reach.
const FAILED_LISTINGS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owned {
    Node(NodeId),
    Volume(VolumeId),
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Swept {
    pub deleted: BTreeSet<Owned>,
    /// What still bills, and why.
    pub left: BTreeMap<Owned, CloudError>,
    /// See [`Inventory::foreign`].
    pub foreign: usize,
}

/// Carries on past whatever cannot be deleted. It fails only if the cloud cannot be listed.
pub(crate) fn sweep(
    cloud: &dyn Cloud,
    pause: Duration,
    mut on_finding: impl FnMut(&[Owned]),
) -> Result<Swept, CloudError> {
    let (mut seen, mut errors) = (BTreeSet::new(), BTreeMap::new());
    let mut listed = Ok(Vec::new());
    let (mut clean_listings, mut failed_listings, mut foreign) = (0, 0, 0);
    for _ in 0..MOST_ROUNDS {
        listed = cloud.list().inspect(|held| foreign = held.foreign).map(things);
        match &listed {
            Err(error) if is_final(error) => break,
            Err(CloudError::Throttled) => {}
            Err(_) => failed_listings += 1,
            Ok(listed) => {
                failed_listings = 0;
                let new: Vec<Owned> =
                    listed.iter().copied().filter(|&it| seen.insert(it)).collect();
                if !new.is_empty() {
                    on_finding(&new);
                }
                let due = due(listed, &errors);
                clean_listings = if due.is_empty() { clean_listings + 1 } else { 0 };
                errors.extend(due.chunks(AT_ONCE).flat_map(|some| delete(cloud, some)));
            }
        }
        if clean_listings == CLEAN_LISTINGS || failed_listings == FAILED_LISTINGS {
            break;
        }
        thread::sleep(pause);
    }
    let still_listed = || CloudError::OutcomeUnknown("the cloud still lists it".to_owned());
    let why = |it| (it, errors.remove(&it).unwrap_or_else(still_listed));
    let left: BTreeMap<_, _> = listed?.into_iter().map(why).collect();
    seen.retain(|it| !left.contains_key(it));
    Ok(Swept { deleted: seen, left, foreign })
}

fn things(held: Inventory) -> Vec<Owned> {
    let volumes = held.volumes.into_iter().map(Owned::Volume);
    held.nodes.into_iter().map(Owned::Node).chain(volumes).collect()
}

/// Nodes come first, since they take their volumes with them.
fn due(listed: &[Owned], errors: &BTreeMap<Owned, CloudError>) -> Vec<Owned> {
    let open = listed.iter().copied().filter(|it| !errors.get(it).is_some_and(is_final));
    let (nodes, volumes): (Vec<_>, Vec<_>) = open.partition(|it| matches!(it, Owned::Node(_)));
    if nodes.is_empty() { volumes } else { nodes }
}

fn is_final(error: &CloudError) -> bool {
    matches!(error, CloudError::Denied(_) | CloudError::Invalid(_) | CloudError::Unsupported)
}

/// Gives the errors.
fn delete(cloud: &dyn Cloud, things: &[Owned]) -> Vec<(Owned, CloudError)> {
    let delete_one = |it| {
        let call = match it {
            Owned::Node(node) => CloudCall::DeleteNode(node),
            Owned::Volume(volume) => CloudCall::DeleteVolume(volume),
        };
        Some((it, cloud.call(&call).err()?))
    };
    thread::scope(|scope| {
        let calls: Vec<_> = things.iter().map(|&it| scope.spawn(move || delete_one(it))).collect();
        calls.into_iter().filter_map(|call| call.join().expect("a call does not panic")).collect()
    })
}

impl fmt::Display for Owned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Node(node) => write!(f, "node {node}"),
            Self::Volume(volume) => write!(f, "volume {volume}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    /// Gives these listings in turn, and then empty ones.
    struct Scripted {
        listings: Mutex<std::vec::IntoIter<Result<Inventory, CloudError>>>,
        calls: Mutex<Vec<CloudCall>>,
    }

    impl Cloud for Scripted {
        fn call(&self, call: &CloudCall) -> Result<(), CloudError> {
            self.calls.lock().unwrap().push(call.clone());
            Ok(())
        }

        fn list(&self) -> Result<Inventory, CloudError> {
            self.listings.lock().unwrap().next().unwrap_or(Ok(Inventory::default()))
        }

        fn skip_waits(&self) {}
    }

    fn run(
        listings: Vec<Result<Inventory, CloudError>>,
    ) -> (Result<Swept, CloudError>, Vec<CloudCall>) {
        let cloud = Scripted { listings: listings.into_iter().into(), calls: Mutex::default() };
        (sweep(&cloud, Duration::ZERO, |_| {}), cloud.calls.into_inner().unwrap())
    }

    fn held(nodes: &[u64], volumes: &[u64]) -> Inventory {
        let nodes = nodes.iter().copied().map(NodeId).collect();
        Inventory { nodes, volumes: volumes.iter().copied().map(VolumeId).collect(), foreign: 0 }
    }

    #[test]
    fn what_shows_late_is_deleted_and_nodes_go_first() {
        let listings = [held(&[], &[]), held(&[], &[]), held(&[1], &[1, 2]), held(&[], &[2])];
        let (swept, calls) = run(listings.map(Ok).into());
        assert_eq!(calls, [CloudCall::DeleteNode(NodeId(1)), CloudCall::DeleteVolume(VolumeId(2))]);
        assert_eq!(swept.map(|it| (it.deleted.len(), it.left.len())), Ok((3, 0)));
    }

    #[test]
    fn what_never_goes_is_not_called_deleted() {
        let (swept, _) = run(vec![Ok(held(&[1], &[])); MOST_ROUNDS]);
        assert_eq!(swept.map(|it| (it.deleted.len(), it.left.len())), Ok((0, 1)));
    }

    #[test]
    fn throttling_is_outlasted_but_a_cloud_out_of_reach_is_not() {
        assert_eq!(run(vec![Err(CloudError::Throttled); 50]).0, Ok(Swept::default()));
        let silence = CloudError::OutcomeUnknown("no answer".to_owned());
        assert_eq!(run(vec![Err(silence.clone()); FAILED_LISTINGS]).0, Err(silence));
    }
}
