//! Making a change exactly once, and waiting for its operation.
//!
//! Every call first reads the current state, and asks only for what is missing. A request id
//! prevents duplicates while a change is under way and not yet visible.

use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use super::{
    api::{Api, Service, read},
    failure::{ErrorBody, Failure},
    resources::Zone,
};
use crate::{
    model::CloudError,
    rest::{Deadline, Request},
};

/// A request that Compute Engine answers with an operation.
pub(super) struct Change {
    zone: Zone,
    method: Method,
    path: String,
    query: Option<(&'static str, String)>,
    body: Option<Value>,
}

impl Change {
    pub(super) fn post(zone: &Zone, path: String, body: Option<Value>) -> Self {
        Self { zone: zone.clone(), method: Method::POST, path, query: None, body }
    }

    pub(super) fn delete(zone: &Zone, path: String) -> Self {
        Self { method: Method::DELETE, ..Self::post(zone, path, None) }
    }

    pub(super) fn with(self, parameter: &'static str, value: &str) -> Self {
        Self { query: Some((parameter, value.to_owned())), ..self }
    }

    /// The request id. It is the same for the same change in any process, which is safe since names
    /// are never reused. The body's other fields are left out: they may depend on a setting that a
    /// restart has changed.
    pub(super) fn id(&self) -> Uuid {
        let body = self.body.as_ref().unwrap_or(&Value::Null);
        let [name, source, size] = ["name", "source", "sizeGb"].map(|field| &body[field]);
        let query = self.query.as_ref().map_or("", |(_, value)| value);
        let text = format!("{} {} {query} {name} {source} {size}", self.method, self.path);
        Uuid::new_v5(&Uuid::NAMESPACE_URL, text.as_bytes())
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Operation {
    name: String,
    status: String,
    error: Option<ErrorBody>,
    http_error_status_code: Option<u16>,
}

impl Operation {
    /// `None` until the operation is done.
    pub(super) fn outcome(&self) -> Option<Result<(), Failure>> {
        let failure = |report| Failure::of(self.http_error_status_code.unwrap_or(400), report);
        (self.status == "DONE").then(|| self.error.as_ref().map(failure).map_or(Ok(()), Err))
    }
}

/// The next step from the resources' current state to the wanted one.
pub(super) enum Step {
    Nothing,
    /// Something is under way.
    Wait,
    Make(Change),
}

impl Api {
    /// Sends a change. For an `id` that Google has seen, the reply is the earlier operation,
    /// whatever its outcome.
    pub(super) fn begin(
        &self,
        change: &Change,
        id: Uuid,
        deadline: Deadline,
    ) -> Result<Operation, Failure> {
        let id = id.to_string();
        let mut query = vec![("requestId", id.as_str())];
        query.extend(change.query.as_ref().map(|(name, value)| (*name, value.as_str())));
        let url = self.url(Service::Compute, &change.path, &query);
        let mut request = Request::new(change.method.clone(), url);
        if let Some(body) = &change.body {
            request = request.json(body);
        }
        let reply = self.send(&request, deadline)?;
        read(&reply).map_err(|failure| match failure {
            Failure::Other(error) if reply.may_have_acted => unknown(&error).into(),
            failure => failure,
        })
    }

    /// Sends a change that is known to be needed. If its usual id returns a finished operation,
    /// that is an earlier try's, so the change is sent again with a new id.
    pub(super) fn begin_new(
        &self,
        change: &Change,
        deadline: Deadline,
    ) -> Result<Operation, Failure> {
        match self.begin(change, change.id(), deadline)? {
            earlier if earlier.outcome().is_some() => self.begin(change, Uuid::new_v4(), deadline),
            operation => Ok(operation),
        }
    }

    /// Waits for the operation by polling, because `operations.wait` blocks for longer than a call
    /// may take.
    pub(super) fn finish(
        &self,
        change: &Change,
        operation: &Operation,
        deadline: Deadline,
    ) -> Result<(), Failure> {
        if let Some(outcome) = operation.outcome() {
            return outcome;
        }
        let path = change.zone.path(&format!("operations/{}", operation.name));
        let outcome = deadline.poll(|| match self.get::<Operation>(&path, deadline) {
            Ok(operation) => Ok(operation.outcome()),
            Err(Failure::Other(CloudError::Throttled)) => Ok(None),
            // A failed poll says nothing about the change itself.
            Err(failure) => Err(unknown(&failure.into())),
        })?;
        let unfinished = || CloudError::OutcomeUnknown(format!("{} goes on", operation.name));
        outcome.ok_or_else(unfinished)?
    }

    /// Makes the changes that `next_step` asks for, until it asks for none.
    pub(super) fn converge(
        &self,
        deadline: Deadline,
        next_step: impl Fn() -> Result<Step, CloudError>,
    ) -> Result<(), CloudError> {
        let mut last: Option<(Uuid, Result<(), CloudError>)> = None;
        let mut blocker = "an earlier change goes on".to_owned();
        let done = deadline.poll(|| {
            loop {
                let change = match next_step()? {
                    Step::Nothing => return Ok(Some(())),
                    Step::Wait => return Ok(None),
                    Step::Make(change) => change,
                };
                if let Some((_, outcome)) = last.as_ref().filter(|(id, _)| *id == change.id()) {
                    // This change was just tried. Either it was refused, or its effect is not
                    // visible yet.
                    return outcome.clone().map(|()| None);
                }
                let begun = self.begin_new(&change, deadline);
                let outcome = match begun.and_then(|it| self.finish(&change, &it, deadline)) {
                    Ok(()) => Ok(()),
                    Err(Failure::Busy(text)) => {
                        blocker = text;
                        return Ok(None);
                    }
                    // A repeat of this call may have made the change first, so read the state
                    // again.
                    Err(
                        failure @ (Failure::Missing(_) | Failure::Other(CloudError::Invalid(_))),
                    ) => Err(failure.into()),
                    Err(failure) => return Err(failure.into()),
                };
                last = Some((change.id(), outcome));
            }
        })?;
        done.ok_or(CloudError::OutcomeUnknown(blocker))
    }
}

fn unknown(error: &CloudError) -> CloudError {
    match error {
        CloudError::OutcomeUnknown(_) => error.clone(),
        _ => CloudError::OutcomeUnknown(error.to_string()),
    }
}
