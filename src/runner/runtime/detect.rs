//! Finding a runtime that works.

mod trial;

pub(crate) use trial::try_container;

use std::{fmt, time::Duration};

use super::tool::Tool;
use crate::protocol::{RunnerSettings, Runtime};

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const CONTAINER_RUNTIMES: [Runtime; 3] = [Runtime::Podman, Runtime::Docker, Runtime::Apptainer];

/// A runtime that works. It is displayed as a phrase for the start-up message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Detected {
    pub runtime: Runtime,
    pub version: String,
}

impl fmt::Display for Detected {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let version = &self.version;
        match self.runtime {
            Runtime::Host => write!(formatter, "host (bubblewrap {version}; images are not used)"),
            runtime => write!(formatter, "{} {version}", runtime.name()),
        }
    }
}

/// The runtime that the settings name, or else the first container runtime that works.
/// This starts programs, so call it once and put the result in the settings.
pub(crate) fn detect(settings: &RunnerSettings) -> Result<Detected, String> {
    if let Some(runtime) = settings.runtime {
        let cure = "install or mend it, or choose another with --runtime";
        let name = runtime.name();
        return probe(runtime).map_err(|why| format!("the runtime {name} fails: {why}; {cure}"));
    }
    let mut faults = Vec::new();
    for runtime in CONTAINER_RUNTIMES {
        match probe(runtime) {
            Ok(detected) => return Ok(detected),
            Err(fault) => faults.push(fault),
        }
    }
    Err(format!(
        "no container runtime works here ({}); install podman, docker or apptainer, or use \
         `--runtime host` (the setting runner.runtime) to run on this machine's own programs",
        faults.join("; ")
    ))
}

fn probe(runtime: Runtime) -> Result<Detected, String> {
    let tool = Tool::find(runtime)?;
    let output = |arguments: &[&str]| {
        let answer = tool.output(tool.command().args(arguments), PROBE_TIMEOUT);
        answer.map_err(|fault| format!("{}: {fault}", tool.name()))
    };
    let version = match runtime {
        // Unlike `--version`, these commands fail unless the image store and the engine work.
        Runtime::Podman => output(&["version", "--format", "{{.Client.Version}}"])?,
        Runtime::Docker => output(&["version", "--format", "{{.Server.Version}}"])?,
        Runtime::Apptainer => output(&["--version"])?,
        Runtime::Host => {
            let trial = ["--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc", "/bin/sh"];
            output(&[&trial[..], &["-c", ":"]].concat())?;
            output(&["--version"])?
        }
    };
    let version = version.split_whitespace().next_back().unwrap_or_default().to_owned();
    Ok(Detected { runtime, version })
}
