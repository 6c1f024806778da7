//! What a task means to the autoscaler: its kind, its workflow, and whether it may be restarted.

use std::borrow::Cow;

use super::Document;
use crate::{
    task::{kind_of, shard_name},
    units::excerpt,
};

/// Tags that name the workflow, in any letter case. The first that a task has wins. After the one
/// for users come Cromwell's two, and Sprocket's.
const WORKFLOW_TAGS: [&str; 4] =
    ["workflow", "root_workflow_id", "workflow_id", "crankshaft-task-group"];
/// Tags with which a user names the kind.
const KIND_TAGS: [&str; 2] = ["kind", "process"];

impl Document {
    fn tag(&self, wanted: &str) -> Option<&str> {
        let mut tags = self.tags.iter().flatten();
        let tag = tags.find(|(key, value)| key.eq_ignore_ascii_case(wanted) && !value.is_empty());
        tag.map(|(_, value)| value.as_str())
    }

    pub(crate) fn workflow(&self) -> Option<&str> {
        WORKFLOW_TAGS.into_iter().find_map(|key| self.tag(key))
    }

    /// Whether the tag `restart` forbids a second start. An unknown value gives a warning instead.
    pub(crate) fn forbids_restart(&self) -> Result<bool, String> {
        let Some(value) = self.tag("restart") else { return Ok(false) };
        match value.trim().to_ascii_lowercase().as_str() {
            "never" | "false" | "no" => Ok(true),
            "allowed" | "true" | "yes" => Ok(false),
            _ => Err(format!(
                "tags.restart: `{}` is ignored, so the task may be restarted; write `never` or \
                 `allowed`",
                excerpt(value)
            )),
        }
    }

    /// The task's name in snugfit's own commands. Cromwell's shards differ only in their
    /// descriptions, which end with `:INDEX:ATTEMPT`. A call that is not scattered has the index
    /// -1.
    pub(crate) fn listed_name(&self) -> Cow<'_, str> {
        let name = self.name.as_deref().unwrap_or_default();
        let key = self.description.as_deref().filter(|it| it.contains(":BackendJobDescriptorKey_"));
        let index = key.and_then(|key| key.rsplit(':').nth(1)?.parse().ok());
        index.map_or(name.into(), |index| shard_name(name, index).into())
    }

    /// The engine's own label, or else the kind in the name. A task with no name uses its image.
    pub(crate) fn kind(&self) -> Cow<'_, str> {
        let name = self.name.as_deref().filter(|name| !name.trim().is_empty());
        let tagged = KIND_TAGS.into_iter().find_map(|key| self.tag(key));
        // Cromwell names every shard for its call, whose `_2` is no index.
        let call = name.filter(|_| self.tag("root_workflow_id").is_some());
        let label = tagged.or(call).or_else(|| self.cwl_tool());
        let image = || self.executors.first().map_or("", |executor| &executor.image).into();
        label.map(Cow::from).or_else(|| name.map(kind_of)).unwrap_or_else(image)
    }

    /// The `count` of `file:///project/count.cwl`. A tool written inside a workflow has no file.
    fn cwl_tool(&self) -> Option<&str> {
        let tool = self.tag("CWLDocumentId")?.strip_suffix(".cwl")?.rsplit('/').next();
        tool.filter(|tool| !tool.is_empty())
    }
}
