//! CloudFormation's calls.

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::Duration,
};

use anyhow::bail;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::json;
use uuid::Uuid;

use crate::{
    cloud::aws::{
        failure::{Failure, ignoring},
        query::Query,
        service::{CALL_TIMEOUT, Service},
    },
    model::CloudError,
    rest::Deadline,
};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);

pub(super) struct Stacks(pub Service);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Stack {
    pub stack_id: String,
    pub stack_status: String,
    #[serde(default)]
    pub description: String,
    #[serde(default)]
    parameters: Members<Pair>,
    #[serde(default)]
    outputs: Members<Pair>,
}

/// What can be done with a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Changing,
    Usable,
    /// Its creation failed, so it holds no state, and can only be deleted.
    NeverCreated,
    PartlyDeleted,
    /// An update failed, and could not be rolled back.
    Stuck,
    Deleted,
}

impl Stack {
    pub(super) fn phase(&self) -> Phase {
        match self.stack_status.as_str() {
            "CREATE_FAILED" | "ROLLBACK_COMPLETE" | "ROLLBACK_FAILED" | "REVIEW_IN_PROGRESS" => {
                Phase::NeverCreated
            }
            "DELETE_COMPLETE" => Phase::Deleted,
            "DELETE_FAILED" => Phase::PartlyDeleted,
            status if status.ends_with("_IN_PROGRESS") => Phase::Changing,
            status if status.ends_with("_COMPLETE") => Phase::Usable,
            _ => Phase::Stuck,
        }
    }

    /// The parameters and outputs, by name.
    pub(super) fn values(&self) -> BTreeMap<String, String> {
        let pairs = self.parameters.member.iter().chain(&self.outputs.member);
        pairs.map(|pair| (pair.key.clone(), pair.value.clone())).collect()
    }
}

/// A template with the values of its parameters, and the tags for all that it makes.
pub(super) struct Definition<'a> {
    pub template: &'a str,
    pub parameters: &'a BTreeMap<&'static str, String>,
    pub tags: &'a [(String, String)],
}

#[derive(Deserialize)]
struct Pair {
    #[serde(rename = "ParameterKey", alias = "OutputKey")]
    key: String,
    #[serde(default, rename = "ParameterValue", alias = "OutputValue")]
    value: String,
}

/// An event, or the present state of a resource.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Entry {
    event_id: String,
    logical_resource_id: String,
    physical_resource_id: String,
    resource_status: String,
    resource_status_reason: String,
}

#[derive(Deserialize)]
struct Members<T> {
    #[serde(default = "Vec::new")]
    member: Vec<T>,
}

impl<T> Default for Members<T> {
    fn default() -> Self {
        Self { member: Vec::new() }
    }
}

#[derive(Deserialize)]
struct Listing<T> {
    #[serde(rename = "DescribeStacksResult", alias = "DescribeStackEventsResult")]
    #[serde(alias = "DescribeStackResourcesResult")]
    result: Listed<T>,
}

#[derive(Deserialize)]
struct Listed<T> {
    #[serde(default = "Members::default", rename = "Stacks")]
    #[serde(alias = "StackEvents", alias = "StackResources")]
    items: Members<T>,
}

impl Stacks {
    /// A deleted stack is found only by its id.
    pub(super) fn find(&self, name_or_id: &str) -> Result<Option<Stack>, CloudError> {
        match self.list("DescribeStacks", name_or_id) {
            Err(failure) if says(&failure, "does not exist") => Ok(None),
            stacks => Ok(stacks?.pop()),
        }
    }

    /// The id of each resource that has been made, by its name in the template.
    pub(super) fn resources(&self, id: &str) -> Result<BTreeMap<String, String>, CloudError> {
        let all: Vec<Entry> = self.list("DescribeStackResources", id)?;
        let made = all.into_iter().filter(|it| !it.physical_resource_id.is_empty());
        Ok(made.map(|it| (it.logical_resource_id, it.physical_resource_id)).collect())
    }

    /// The stack's policy makes any update fail that would lose the state or a bucket.
    pub(super) fn create(&self, name: &str, definition: &Definition<'_>) -> Result<(), CloudError> {
        let kept =
            ["StateDisk", "WorkBucket", "SetupBucket"].map(|it| format!("LogicalResourceId/{it}"));
        let policy = json!({"Statement": [
            {"Effect": "Allow", "Principal": "*", "Action": "Update:*", "Resource": "*"},
            {"Effect": "Deny", "Principal": "*", "Action": ["Update:Replace", "Update:Delete"], "Resource": kept},
        ]});
        let query = defining("CreateStack", name, definition).with("StackPolicyBody", policy);
        // A try whose reply was lost may have made it.
        Ok(ignoring(&["AlreadyExistsException"], self.change(query)).map(drop)?)
    }

    /// Returns whether there was anything to change.
    pub(super) fn update(&self, id: &str, definition: &Definition<'_>) -> Result<bool, CloudError> {
        match self.change(defining("UpdateStack", id, definition)) {
            Err(failure) if says(&failure, "No updates are to be performed") => Ok(false),
            outcome => Ok(outcome.map(|()| true)?),
        }
    }

    pub(super) fn delete(&self, id: &str) -> Result<(), CloudError> {
        Ok(self.change(Query::new("DeleteStack").with("StackName", id))?)
    }

    /// Waits until the stack has stopped changing, and reports the events of its latest operation.
    /// Also returns why resources failed in that operation, the first cause first.
    pub(super) fn settle(
        &self,
        id: &str,
        report: &dyn Fn(&str),
    ) -> anyhow::Result<(Stack, Vec<String>)> {
        let (mut seen, mut failures) = (BTreeSet::new(), Vec::new());
        let mut pause = FIRST_PAUSE;
        loop {
            let Some(stack) = self.find(id)? else { bail!("the stack {id} has vanished") };
            let events = of_latest_operation(
                self.list("DescribeStackEvents", id).map_err(CloudError::from)?,
            );
            for event in events.into_iter().filter(|it| seen.insert(it.event_id.clone())) {
                let Entry { logical_resource_id: resource, resource_status: status, .. } = event;
                if status.ends_with("_FAILED") {
                    failures.push(format!("{resource}: {}", event.resource_status_reason));
                }
                if !status.ends_with("_IN_PROGRESS") || event.physical_resource_id == id {
                    report(&format!("{resource}: {}", status.to_lowercase().replace('_', " ")));
                }
            }
            if stack.phase() != Phase::Changing {
                failures.retain(|it| !it.ends_with("cancelled"));
                return Ok((stack, failures));
            }
            thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn list<T: DeserializeOwned>(&self, action: &'static str, id: &str) -> Result<Vec<T>, Failure> {
        let query = Query::new(action).with("StackName", id);
        let listing: Listing<T> = self.0.call(&query, Deadline::after(CALL_TIMEOUT))?;
        Ok(listing.result.items.member)
    }

    /// The token keeps a retry from starting a second operation.
    fn change(&self, query: Query) -> Result<(), Failure> {
        let query = query.with("ClientRequestToken", format!("snugfit-{}", Uuid::new_v4()));
        let reply = self.0.call::<IgnoredAny>(&query, Deadline::after(CALL_TIMEOUT));
        ignoring(&["TokenAlreadyExistsException"], reply).map(drop)
    }
}

/// CloudFormation has one code for most refusals, so only the message tells them apart.
fn says(failure: &Failure, words: &str) -> bool {
    failure.is(&["ValidationError"]) && failure.message.contains(words)
}

fn defining(action: &'static str, stack: &str, definition: &Definition<'_>) -> Query {
    let query = Query::new(action)
        .with("StackName", stack)
        .with("TemplateBody", definition.template)
        .list("Capabilities.member", ["CAPABILITY_IAM"])
        .tags("Tags.member", definition.tags);
    definition.parameters.iter().zip(1..).fold(query, |query, ((key, value), n)| {
        let prefix = format!("Parameters.member.{n}.Parameter");
        query.with(format!("{prefix}Key"), key).with(format!("{prefix}Value"), value)
    })
}

/// Takes events with the newest first, and returns them with the oldest first.
fn of_latest_operation(mut events: Vec<Entry>) -> Vec<Entry> {
    let start = events.iter().position(|it| it.resource_status_reason == "User Initiated");
    events.truncate(start.map_or(usize::MAX, |at| at + 1));
    events.reverse();
    events
}
