//! A task in a task file. It goes through the same parser as a request, with these differences:
//!
//! | | In a request | In a file |
//! |---|---|---|
//! | A fault that matters only to the runner | Refuses the task | Refuses it if it is run with an image |
//! | An amount | A number; cpus round up | Also a fraction of a cpu, or text with a unit |
//! | An unknown key in `resources`, or a misspelt `resources` | A warning | Refused |
//! | A number as an argument or a variable | Read as text | Refused |
//! | `description`, `tags`, `zones` | Read | Not checked, and not given to the runner |

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    json::{Field, Object},
    origin::{Invalid, Origin},
    parameters::{is_one_of, supported},
    read::{Accepted, read_object},
    resources::Asked,
};
use crate::{task::Program, units::excerpt};

const AMOUNT_KEYS: [&str; 3] = ["cpu_cores", "ram_gb", "disk_gb"];
/// The keys of a task that the runner needs.
const RUNNER_KEYS: [&str; 4] = ["executors", "inputs", "outputs", "volumes"];

/// The executors, files and volumes of a task in a file.
#[derive(Debug, PartialEq)]
pub(crate) struct FileTask {
    /// The document is incomplete if there is a fault.
    parsed: Accepted,
    fault: Option<Invalid>,
}

impl FileTask {
    /// Reads what a task asks for and what it runs.
    pub(crate) fn read(value: Value) -> Result<(Asked, Self), Invalid> {
        if !value.is_object() {
            return Err(Invalid("expected a TES task, which is a JSON object".to_owned()));
        }
        let origin = Origin::file();
        let mut task = Field::root(value, &origin).object()?;
        check_keys(&task)?;
        for key in ["id", "name"] {
            task.optional(key, Field::string)?;
        }
        // Some writers put an empty list for an empty object.
        let resources = task.take("resources").filter(|field| !field.is_empty_list());
        let asked = resources.map(asked).transpose()?.unwrap_or_default();
        task.keep_only(&RUNNER_KEYS);
        let parsed = read_object(task)?;
        Ok((asked, Self { parsed, fault: origin.into_deferred() }))
    }

    /// The document for the runner, or why the runner cannot have it.
    pub(crate) fn accepted(&self) -> Result<&Accepted, &Invalid> {
        self.fault.as_ref().map_or(Ok(&self.parsed), Err)
    }

    /// What the first executor runs, if it has a command.
    pub(crate) fn program(&self) -> Option<Program> {
        let executor = self.parsed.document.executors.first()?;
        (!executor.command.is_empty()).then(|| Program {
            argv: executor.command.clone(),
            image: Some(executor.image.clone()).filter(|image| !image.is_empty()),
            env: executor.env.clone().unwrap_or_default(),
        })
    }

    /// What the task has besides one command, such as `inputs`. Only the runner can provide that.
    pub(crate) fn needs_runner_for(&self) -> Option<&'static str> {
        let document = &self.parsed.document;
        let needs = [
            (document.inputs.as_ref().is_some_and(|files| !files.is_empty()), "inputs"),
            (document.outputs.as_ref().is_some_and(|files| !files.is_empty()), "outputs"),
            (document.executors.len() > 1, "several executors"),
            (document.executors.iter().any(|executor| executor.stdin.is_some()), "a file as stdin"),
        ];
        needs.into_iter().find_map(|(is_needed, need)| is_needed.then_some(need))
    }
}

/// Refuses a request that is misplaced or misspelt, which would quietly become the default.
fn check_keys(task: &Object<'_>) -> Result<(), Invalid> {
    const MAIN_KEYS: [&str; 2] = ["resources", "executors"];
    for key in task.keys().filter(|key| key.len() < 20 && !MAIN_KEYS.contains(key)) {
        if is_one_of(key, &AMOUNT_KEYS) || is_one_of(key, &["cpus", "memory", "disk"]) {
            let keys = "`cpu_cores`, `ram_gb` and `disk_gb`";
            let cure = format!("requests go in `resources`, as {keys}");
            return Err(Invalid(format!("unknown key `{key}`; {cure}")));
        }
        let lower = key.to_lowercase();
        let is_near = |known: &&str| strsim::osa_distance(&lower, known) <= 2;
        if let Some(known) = MAIN_KEYS.into_iter().find(is_near) {
            return Err(Invalid(format!("unknown key `{key}`; did you mean `{known}`?")));
        }
    }
    if !MAIN_KEYS.into_iter().any(|key| task.has(key)) {
        let fault = "this is neither a TES task, which has `executors` or `resources`, \
                     nor a WfFormat instance, which has `workflow`, \
                     nor Cromwell's metadata, which has `calls`";
        return Err(Invalid(fault.to_owned()));
    }
    Ok(())
}

fn asked(field: Field<'_>) -> Result<Asked, Invalid> {
    let mut object = field.object()?;
    let amounts =
        AMOUNT_KEYS.map(|key| object.take(key).map(Field::into_written).unwrap_or_default());
    let preemptible = object.optional("preemptible", Field::switch)?;
    let parameters = object.optional("backend_parameters", parameters)?.unwrap_or_default();
    let is_strict = object.optional("backend_parameters_strict", Field::switch)? == Some(true);
    object.take("zones");
    if let Some(key) = object.keys().next() {
        return Err(Invalid(format!(
            "resources: unknown field `{}`, expected one of `cpu_cores`, `ram_gb`, `disk_gb`, \
             `preemptible`, `backend_parameters`, `backend_parameters_strict`, `zones`",
            excerpt(key)
        )));
    }
    let mut warnings = Vec::new();
    let parameters =
        supported(parameters, "resources.backend_parameters", is_strict, &mut warnings)?;
    let asked = Asked::parse(amounts, preemptible, &parameters).map_err(Invalid)?;
    Ok(Asked { is_strict, warnings, ..asked })
}

/// A value can be of any type.
fn parameters(field: Field<'_>) -> Result<BTreeMap<String, String>, Invalid> {
    let entries = field.object()?.into_fields();
    Ok(entries.map(|(key, field)| (key, field.into_written())).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        tes::read::read,
        units::{Bytes, Millicores},
    };

    fn with(key: &str, value: Value) -> Value {
        let mut task = json!({"executors": [{"image": "alpine", "command": ["true"]}]});
        task[key] = value;
        task
    }

    fn as_request(task: &Value) -> Result<Accepted, Invalid> {
        read(task.to_string().as_bytes())
    }

    #[test]
    fn the_runner_gets_the_same_document_from_a_file_as_from_a_request() {
        let task = with("inputs", json!([{"url": "s3://b/k", "path": "/a", "size": 1}]));
        let expected = as_request(&task).unwrap();
        let (_, in_file) = FileTask::read(task).unwrap();
        let accepted = in_file.accepted().unwrap();
        assert_eq!((&accepted.document, accepted.warnings.len()), (&expected.document, 1));
        assert_eq!(accepted.warnings, expected.warnings);
    }

    #[test]
    fn a_fault_that_matters_only_to_the_runner_is_kept_until_the_task_is_run() {
        let executor = |executor| with("executors", json!([executor]));
        for task in [
            with("inputs", json!([{"path": "a"}, 7])),
            with("outputs", json!([{"path": "/a"}])),
            with("volumes", json!("/a")),
            executor(json!({"command": ["true"]})),
            executor(json!({"image": "a", "command": ["true"], "workdir": 7})),
            executor(json!({"image": "a", "command": ["true"], "stdin": "a"})),
            executor(json!({"image": "a", "command": ["true"], "env": {"A=B": ""}})),
            executor(json!({"image": "a", "command": ["true", "a".repeat(200_000)]})),
        ] {
            let fault = as_request(&task).unwrap_err();
            let (_, in_file) = FileTask::read(task).unwrap();
            assert_eq!(in_file.accepted().unwrap_err(), &fault);
            assert_eq!(in_file.program().unwrap().argv[0], "true");
        }
    }

    #[test]
    fn only_a_file_can_state_fractions_of_a_cpu_and_units() {
        let task = with("resources", json!({"cpu_cores": 0.5}));
        let requested = as_request(&task).unwrap().document.asked().unwrap();
        assert_eq!(requested.cpus, Some(Millicores::cpus(1)));
        assert_eq!(FileTask::read(task).unwrap().0.cpus, Some(Millicores::new(500)));

        let task = with("resources", json!({"ram_gb": "512MiB"}));
        assert!(as_request(&task).is_err());
        assert_eq!(FileTask::read(task).unwrap().0.memory, Some(Bytes::mib(512)));
    }

    #[test]
    fn only_a_file_is_refused_for_an_unknown_resource_or_a_number_as_an_argument() {
        for (task, place) in [
            (with("resources", json!({"memory_gb": 4})), "resources: unknown field `memory_gb`"),
            (
                with("executors", json!([{"image": "a", "command": ["sleep", 5]}])),
                "executors[0].command[1]: it is a number",
            ),
        ] {
            assert!(as_request(&task).is_ok());
            let fault = FileTask::read(task).unwrap_err().to_string();
            assert!(fault.starts_with(place), "{fault}");
        }
    }
}
