//! A task as clients are shown it. Some clients refuse any key that TES lacks, and any null.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use super::{Document, ExecutorLog, FoundTypes, OutputLog, State};

/// The exit code shown for a process that was killed before its end could be recorded.
const KILLED: i32 = 128 + 9;

/// How much of a task is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema, strum::EnumString)]
#[serde(rename_all = "UPPERCASE")]
#[strum(ascii_case_insensitive)]
#[schema(as = tesView)]
pub(crate) enum View {
    /// The id and the state.
    #[default]
    Minimal,
    /// All but inline content, the executors' streams and the system logs.
    Basic,
    Full,
}

/// Who is reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Client {
    /// Cromwell fails the workflow on a `size_bytes` that does not fit in 32 bits.
    Cromwell,
    Other,
}

impl Client {
    /// Cromwell's user agent is the name of its HTTP library.
    pub(crate) fn of(user_agent: &str) -> Self {
        let user_agent = user_agent.to_ascii_lowercase();
        let names = ["akka-http", "pekko-http", "cromwell"];
        if names.iter().any(|name| user_agent.contains(name)) {
            Self::Cromwell
        } else {
            Self::Other
        }
    }
}

/// All that is known of a task.
#[derive(Clone, Debug)]
pub(crate) struct Record {
    pub state: State,
    pub document: Document,
    pub created_at: Timestamp,
    /// The start of its first attempt.
    pub started_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    /// This, the executors and the outputs are those of the last attempt.
    pub exit_code: Option<i32>,
    pub executors: Vec<ExecutorLog>,
    pub outputs: Vec<OutputLog>,
    pub types: FoundTypes,
    pub metadata: BTreeMap<&'static str, String>,
    pub system_logs: Vec<String>,
}

/// The MINIMAL view.
#[derive(Debug, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = tesTaskStatus)]
pub(crate) struct Status {
    pub id: String,
    pub state: State,
}

/// The BASIC and FULL views.
#[skip_serializing_none]
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = tesTask)]
pub(crate) struct Task {
    id: String,
    state: State,
    #[serde(flatten)]
    document: Document,
    /// One entry, however many attempts there were.
    logs: Option<Vec<TaskLog>>,
    #[schema(value_type = String, format = DateTime)]
    creation_time: Timestamp,
}

#[skip_serializing_none]
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = tesTaskLog)]
struct TaskLog {
    logs: Vec<ShownExecutor>,
    outputs: Vec<ShownOutput>,
    #[schema(value_type = Option<BTreeMap<String, String>>)]
    metadata: Option<BTreeMap<&'static str, String>>,
    #[schema(value_type = Option<String>, format = DateTime)]
    start_time: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    end_time: Option<Timestamp>,
    system_logs: Option<Vec<String>>,
}

#[skip_serializing_none]
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = tesExecutorLog)]
struct ShownExecutor {
    #[schema(value_type = Option<String>, format = DateTime)]
    start_time: Option<Timestamp>,
    #[schema(value_type = Option<String>, format = DateTime)]
    end_time: Option<Timestamp>,
    stdout: Option<String>,
    stderr: Option<String>,
    exit_code: i32,
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = tesOutputFileLog)]
struct ShownOutput {
    url: String,
    path: String,
    size_bytes: String,
}

impl Record {
    pub(crate) fn show(mut self, id: String, view: View, client: Client) -> Task {
        let is_full = view == View::Full;
        if !is_full {
            self.document.inputs.iter_mut().flatten().for_each(|input| input.content = None);
        }
        self.fill_in_types();
        let log = TaskLog {
            logs: self.show_executors(is_full),
            outputs: self.show_outputs(client),
            metadata: Some(self.metadata).filter(|metadata| !metadata.is_empty()),
            start_time: self.started_at,
            end_time: self.ended_at,
            system_logs: Some(self.system_logs).filter(|lines| is_full && !lines.is_empty()),
        };
        let has_log = log.start_time.or(log.end_time).is_some() || log.system_logs.is_some();
        Task {
            id,
            state: self.state,
            document: self.document,
            logs: has_log.then(|| vec![log]),
            creation_time: self.created_at,
        }
    }

    /// TES lets a client leave file types out, and requires the server to add them once it knows.
    fn fill_in_types(&mut self) {
        for (index, input) in self.document.inputs.iter_mut().flatten().enumerate() {
            input.file_type = input.file_type.or(self.types.inputs.get(&index).copied());
        }
        for (index, output) in self.document.outputs.iter_mut().flatten().enumerate() {
            output.file_type = output.file_type.or(self.types.outputs.get(&index).copied());
        }
    }

    /// TES requires an exit code, so an executor is listed once it has ended.
    fn show_executors(&mut self, is_full: bool) -> Vec<ShownExecutor> {
        let cut_short = self.state.has_ended().then(|| self.exit_code.unwrap_or(KILLED));
        let show = |log: ExecutorLog| {
            Some(ShownExecutor {
                exit_code: log.exit_code.or(cut_short)?,
                start_time: Some(log.start_time),
                end_time: log.end_time.or(self.ended_at),
                stdout: is_full.then_some(log.stdout),
                stderr: is_full.then_some(log.stderr),
            })
        };
        let mut shown: Vec<_> = self.executors.drain(..).filter_map(show).collect();
        // Clients look here for the exit code, even if the runner died before it could report.
        if let (State::ExecutorError, Some(exit_code), []) = (self.state, cut_short, &shown[..]) {
            let (start_time, end_time, stdout, stderr) = (None, self.ended_at, None, None);
            shown.push(ShownExecutor { start_time, end_time, stdout, stderr, exit_code });
        }
        shown
    }

    fn show_outputs(&mut self, client: Client) -> Vec<ShownOutput> {
        let is_readable =
            |log: &OutputLog| client != Client::Cromwell || i32::try_from(log.size.get()).is_ok();
        let (readable, hidden): (Vec<_>, Vec<_>) = self.outputs.drain(..).partition(is_readable);
        self.system_logs.extend(hidden.into_iter().map(|OutputLog { path, size, .. }| {
            format!("{path} ({size}) was stored, but is not listed: Cromwell fails on such a size")
        }));
        let show = |OutputLog { url, path, size }| ShownOutput {
            url,
            path,
            size_bytes: size.get().to_string(),
        };
        readable.into_iter().map(show).collect()
    }
}
