//! How a node, an event or a reply refers to a task.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub(crate) struct TaskName {
    pub id: String,
    pub name: String,
}
