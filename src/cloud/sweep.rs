//! Deleting everything that a cluster owns, using only the cloud's own listing.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, thread,
    time::Duration,
};

use super::{Cloud, Inventory};
use crate::model::{CloudCall, CloudError, NodeId, VolumeId};

const AT_ONCE: usize = 16;
/// Together with the time that the calls take, this many rounds far outlast the slowest cloud's
/// deletion.
const MAX_ROUNDS: usize = 200;
/// How many empty listings in a row end the sweep. One is not enough, since a listing can lag
/// behind a launch.
const EMPTY_LISTINGS: usize = 3;
/// How many failed listings in a row mean that the cloud is unreachable. Each includes several
/// tries.
const FAILED_LISTINGS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owned {
    Node(NodeId),
    Volume(VolumeId),
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Swept {
    pub deleted: BTreeSet<Owned>,
    /// The resources that could not be deleted and are still billed, each with the reason.
    pub left: BTreeMap<Owned, CloudError>,
    /// See [`Inventory::foreign`].
    pub foreign: usize,
}

/// Deletes all that the cloud lists, and continues past whatever cannot be deleted. Fails only if
/// the cloud cannot be listed.
pub(crate) fn sweep(
    cloud: &dyn Cloud,
    pause: Duration,
    mut on_found: impl FnMut(&[Owned]),
) -> Result<Swept, CloudError> {
    let (mut seen, mut errors) = (BTreeSet::new(), BTreeMap::new());
    let mut listed = Ok(Vec::new());
    let (mut empty_listings, mut failed_listings, mut foreign) = (0, 0, 0);
    for _ in 0..MAX_ROUNDS {
        listed = cloud.list().inspect(|inventory| foreign = inventory.foreign).map(resources);
        match &listed {
            Err(error) if is_final(error) => break,
            Err(CloudError::Throttled) => {}
            Err(_) => failed_listings += 1,
            Ok(listed) => {
                failed_listings = 0;
                let new: Vec<Owned> =
                    listed.iter().copied().filter(|&it| seen.insert(it)).collect();
                if !new.is_empty() {
                    on_found(&new);
                }
                let to_delete = to_delete(listed, &errors);
                empty_listings = if to_delete.is_empty() { empty_listings + 1 } else { 0 };
                errors.extend(to_delete.chunks(AT_ONCE).flat_map(|some| delete(cloud, some)));
            }
        }
        if empty_listings == EMPTY_LISTINGS || failed_listings == FAILED_LISTINGS {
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

fn resources(inventory: Inventory) -> Vec<Owned> {
    let volumes = inventory.volumes.into_iter().map(Owned::Volume);
    inventory.nodes.into_iter().map(Owned::Node).chain(volumes).collect()
}

/// The resources to delete next. Nodes come first, since deleting a node deletes its volumes too.
fn to_delete(listed: &[Owned], errors: &BTreeMap<Owned, CloudError>) -> Vec<Owned> {
    let open = listed.iter().copied().filter(|it| !errors.get(it).is_some_and(is_final));
    let (nodes, volumes): (Vec<_>, Vec<_>) = open.partition(|it| matches!(it, Owned::Node(_)));
    if nodes.is_empty() { volumes } else { nodes }
}

fn is_final(error: &CloudError) -> bool {
    matches!(error, CloudError::Denied(_) | CloudError::Invalid(_) | CloudError::Unsupported)
}

/// Deletes `resources` in parallel, and returns the errors.
fn delete(cloud: &dyn Cloud, resources: &[Owned]) -> Vec<(Owned, CloudError)> {
    let delete_one = |it| {
        let call = match it {
            Owned::Node(node) => CloudCall::DeleteNode(node),
            Owned::Volume(volume) => CloudCall::DeleteVolume(volume),
        };
        Some((it, cloud.call(&call).err()?))
    };
    thread::scope(|scope| {
        let calls: Vec<_> =
            resources.iter().map(|&it| scope.spawn(move || delete_one(it))).collect();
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

    /// A cloud that returns these listings in order, and then empty ones.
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

    fn inventory(nodes: &[u64], volumes: &[u64]) -> Inventory {
        let nodes = nodes.iter().copied().map(NodeId).collect();
        Inventory { nodes, volumes: volumes.iter().copied().map(VolumeId).collect(), foreign: 0 }
    }

    #[test]
    fn resources_listed_late_are_deleted_and_nodes_go_first() {
        let listings = [
            inventory(&[], &[]),
            inventory(&[], &[]),
            inventory(&[1], &[1, 2]),
            inventory(&[], &[2]),
        ];
        let (swept, calls) = run(listings.map(Ok).into());
        assert_eq!(calls, [CloudCall::DeleteNode(NodeId(1)), CloudCall::DeleteVolume(VolumeId(2))]);
        assert_eq!(swept.map(|it| (it.deleted.len(), it.left.len())), Ok((3, 0)));
    }

    #[test]
    fn a_resource_that_stays_listed_is_not_reported_as_deleted() {
        let (swept, _) = run(vec![Ok(inventory(&[1], &[])); MAX_ROUNDS]);
        assert_eq!(swept.map(|it| (it.deleted.len(), it.left.len())), Ok((0, 1)));
    }

    #[test]
    fn throttling_is_retried_but_an_unreachable_cloud_is_an_error() {
        assert_eq!(run(vec![Err(CloudError::Throttled); 50]).0, Ok(Swept::default()));
        let no_answer = CloudError::OutcomeUnknown("no answer".to_owned());
        assert_eq!(run(vec![Err(no_answer.clone()); FAILED_LISTINGS]).0, Err(no_answer));
    }
}
