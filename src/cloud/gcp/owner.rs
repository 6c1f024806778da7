//! The names and labels of what a cluster makes.

use std::fmt::Display;

use uuid::Uuid;

use super::resources::Labels;
use crate::{cloud::Ownership, model::VolumeId};

/// How much of the cluster's name is used. This leaves room for the longest id in a name of 63
/// characters.
const CLUSTER_LETTERS: usize = 22;

pub(super) struct Owner {
    ownership: Ownership,
    prefix: String,
}

impl Owner {
    pub(super) fn new(ownership: Ownership) -> Self {
        let Ownership { cluster, store_id, .. } = &ownership;
        let readable: String = cluster.replace('_', "-").chars().take(CLUSTER_LETTERS).collect();
        let unique = Uuid::new_v5(&Uuid::NAMESPACE_URL, format!("{cluster} {store_id}").as_bytes());
        Self { prefix: format!("snugfit-{readable}-{:08x}", unique.as_fields().0), ownership }
    }

    /// The name of a volume, or of a node and its boot disk. Each state folder gets different
    /// names.
    pub(super) fn name(&self, id: impl Display) -> String {
        format!("{}-{id}", self.prefix)
    }

    pub(super) fn labels(&self, id: impl Display) -> Labels {
        self.ownership.tags_for(id)
    }

    pub(super) fn filter(&self) -> String {
        format!("labels.{} = \"{}\"", Ownership::CLUSTER_TAG, self.ownership.cluster)
    }

    /// The snugfit id in `labels`, if they mark the resource as this cluster's.
    pub(super) fn id_in<'a>(&self, labels: &'a Labels) -> Option<&'a str> {
        let is_ours = labels.get(Ownership::CLUSTER_TAG) == Some(&self.ownership.cluster);
        labels.get(Ownership::ID_TAG).filter(|_| is_ours).map(String::as_str)
    }

    pub(super) fn is_foreign(&self, name: &str) -> bool {
        self.ownership.ignores_foreign && !name.starts_with(&self.prefix)
    }

    pub(super) fn owns(&self, labels: &Labels) -> bool {
        self.id_in(labels).is_some()
    }
}

/// The guest finds the volume at `/dev/disk/by-id/google-NAME`.
pub(super) fn device_name(volume: VolumeId) -> String {
    format!("snugfit-{volume}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::settings::gcp::Name;

    #[test]
    fn names_are_valid_and_tell_clusters_and_state_folders_apart() {
        let name = |cluster: &str, store_id: &str| {
            let (cluster, store_id) = (cluster.to_owned(), store_id.to_owned());
            Owner::new(Ownership { cluster, store_id, tags: Labels::new(), ignores_foreign: false })
                .name(VolumeId(u64::MAX))
        };
        let long = "_".repeat(63);
        let names = [name("a_b", "1"), name("a-b", "1"), name("a-b", "2"), name(&long, "É")];
        assert!(names.iter().all(|name| name.parse::<Name>().is_ok()), "{names:?}");
        assert!(names[0] != names[1] && names[1] != names[2]);
    }
}
