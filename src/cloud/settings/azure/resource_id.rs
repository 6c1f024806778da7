//! The id of an Azure resource.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// A resource's path, from `/subscriptions`. Azure changes its case from reply to reply, so
/// comparison ignores case.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub(crate) struct ResourceId(String);

impl ResourceId {
    pub(in crate::cloud) fn subscription(id: Uuid) -> Self {
        Self(format!("/subscriptions/{id}"))
    }

    pub(in crate::cloud) fn child(&self, path: &str) -> Self {
        Self(format!("{self}/{path}"))
    }

    pub(in crate::cloud) fn compute(&self, kind: &str) -> Self {
        self.child("providers/Microsoft.Compute").child(kind)
    }

    pub(in crate::cloud) fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }
}

impl PartialEq for ResourceId {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_lowercase() == other.0.to_lowercase()
    }
}

impl From<String> for ResourceId {
    fn from(path: String) -> Self {
        Self(path)
    }
}

impl fmt::Display for ResourceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
