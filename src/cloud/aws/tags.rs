//! The tags that snugfit puts on what it creates, and finds it by later.

use std::fmt::Display;

use sha2::{Digest, Sha256};

use super::{
    query::Query,
    replies::{Set, Tag, Volume},
};
use crate::{cloud::Ownership, model::VolumeId};

const PREFIX: &str = "snugfit-";

pub(super) type Tags = Vec<(String, String)>;

pub(super) struct Owner {
    key: &'static str,
    ownership: Ownership,
}

impl Owner {
    pub(super) fn cluster(ownership: Ownership) -> Self {
        Self { key: Ownership::CLUSTER_TAG, ownership }
    }

    pub(super) fn standalone(ownership: Ownership, instance_id: &str) -> Self {
        let ownership = Ownership { store_id: instance_id.to_owned(), ..ownership };
        Self { key: Ownership::STANDALONE_TAG, ownership }
    }

    pub(super) fn name(&self) -> &str {
        &self.ownership.cluster
    }

    pub(super) fn tags(&self, more: impl IntoIterator<Item = (String, String)>) -> Tags {
        let Ownership { cluster, store_id, tags, .. } = self.ownership.clone();
        let own = [(self.key.to_owned(), cluster), (Ownership::ISSUER_TAG.to_owned(), store_id)];
        own.into_iter().chain(more).chain(tags).collect()
    }

    /// A `Describe` call for everything that has this owner's tag.
    pub(super) fn all(&self, action: &'static str) -> Query {
        let filter = format!("tag:{}", self.key);
        Query::new(action).with("MaxResults", 500).filter(&filter, [self.name()])
    }

    pub(super) fn with_id(&self, action: &'static str, id: impl Display) -> Query {
        self.all(action).filter(&format!("tag:{}", Ownership::ID_TAG), [id])
    }

    /// Whether this state folder issued the resource's id. An earlier one may have used the same
    /// number.
    pub(super) fn has_issued(&self, tags: &Set<Tag>) -> bool {
        tags.get(Ownership::ISSUER_TAG) == Some(&self.ownership.store_id)
    }

    pub(super) fn is_foreign(&self, tags: &Set<Tag>) -> bool {
        self.ownership.ignores_foreign && !self.has_issued(tags)
    }

    /// Narrows the resources that share an id to this state folder's own. If it has none, those of
    /// earlier state folders are kept, unless `ignores_foreign` is set.
    pub(super) fn prefer_own<T>(&self, mut found: Vec<T>, tags: fn(&T) -> &Set<Tag>) -> Vec<T> {
        if self.ownership.ignores_foreign || found.iter().any(|one| self.has_issued(tags(one))) {
            found.retain(|one| self.has_issued(tags(one)));
        }
        found
    }

    /// An idempotency token that is the same in every process, and of the greatest length that EC2
    /// allows.
    pub(super) fn client_token(&self, subject: impl Display) -> String {
        let Ownership { cluster, store_id, .. } = &self.ownership;
        let digest = Sha256::digest(format!("{cluster}/{store_id}/{subject}"));
        digest.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

pub(super) fn id_tag(id: impl Display) -> (String, String) {
    (Ownership::ID_TAG.to_owned(), id.to_string())
}

/// The key of the tag whose value is a volume's device. A launch gives all its volumes the same
/// tags, so each is identified by its device until it has an id tag of its own.
pub(super) fn device_key(volume: VolumeId) -> String {
    format!("{PREFIX}{volume}")
}

/// None for a boot disk.
pub(super) fn volume_id(volume: &Volume) -> Option<VolumeId> {
    if let Some(id) = volume.tag_set.get(Ownership::ID_TAG) {
        return id.parse().ok();
    }
    let device = &volume.attachment()?.device;
    let mut tags = volume.tag_set.item.iter().filter(|tag| tag.value == *device);
    tags.find_map(|tag| tag.key.strip_prefix(PREFIX)?.parse().ok())
}
