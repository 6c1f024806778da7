//! How sacct writes ids, states, times and resources.

use std::time::Duration;

use crate::{
    task::Ending,
    units::{Bytes, Gpus, Rounding::Up, excerpt, parse_count, parse_duration},
};

/// The job and the step of `12`, `12_3.batch`, `12+1.0` or `12_[4-9]`.
pub(super) fn job_id(text: &str) -> Result<(&str, Option<&str>), String> {
    if !text.starts_with(|first: char| first.is_ascii_digit()) {
        return Err(format!("`{}` is not a job's id, such as 12 or 12_3.batch", excerpt(text)));
    }
    Ok(text.split_once('.').map_or((text, None), |(job, step)| (job, Some(step))))
}

/// A job that waits has no ending.
pub(super) fn ending(state: &str) -> Result<Option<Ending>, String> {
    // A state may go on, as in `CANCELLED by 1000`.
    let word = state.split([' ', '+']).next().unwrap_or(state).to_ascii_uppercase();
    Ok(Some(match word.as_str() {
        "PENDING" => return Ok(None),
        "COMPLETED" => Ending::Complete,
        "OUT_OF_MEMORY" | "OUT_OF_ME" => Ending::OutOfMemory,
        "FAILED" | "CANCELLED" | "TIMEOUT" | "NODE_FAIL" | "PREEMPTED" | "BOOT_FAIL"
        | "DEADLINE" | "REQUEUED" | "RESIZING" | "REVOKED" | "SPECIAL_EXIT" => Ending::Failed,
        "RUNNING" | "SUSPENDED" | "COMPLETING" | "CONFIGURING" => Ending::Unfinished,
        _ => return Err(format!("`{}` is not a job's state, such as COMPLETED", excerpt(state))),
    }))
}

/// `D-HH:MM:SS`, `HH:MM:SS`, or `MM:SS.mmm` for a cpu time under an hour.
pub(super) fn time(text: &str) -> Result<Duration, String> {
    let hours = if text.matches(':').count() == 1 { "0:" } else { "" };
    parse_duration(&format!("{hours}{text}"), None)
        .map_err(|_| format!("`{}` is not a time such as 1-02:03:04 or 03:04.500", excerpt(text)))
}

/// `ReqMem`. Before Slurm 21.08 it ends in `n` or `c`, and since then it is the job's whole.
#[derive(Clone, Copy)]
pub(super) enum Memory {
    InAll(Bytes),
    PerNode(Bytes),
    PerCpu(Bytes),
}

impl Memory {
    /// Slurm puts `?` after an amount that it does not know.
    pub(super) fn parse(text: &str) -> Result<Option<Self>, String> {
        Ok(Some(match (text.strip_suffix('n'), text.strip_suffix('c')) {
            _ if text.contains('?') => return Ok(None),
            (Some(size), _) => Self::PerNode(mebibytes(size)?),
            (_, Some(size)) => Self::PerCpu(mebibytes(size)?),
            _ => Self::InAll(mebibytes(text)?),
        }))
    }

    pub(super) fn in_all(self, cpus: Option<u64>, nodes: u64) -> Option<Bytes> {
        match self {
            Self::InAll(size) => Some(size),
            Self::PerNode(size) => Some(size * nodes),
            Self::PerCpu(size) => Some(size * cpus?),
        }
    }
}

fn mebibytes(text: &str) -> Result<Bytes, String> {
    Bytes::parse(text, Some(Bytes::mib(1)), Up).map_err(|error| error.to_string())
}

/// A list of trackable resources, such as `billing=4,cpu=4,gres/gpu=1,mem=16G,node=1`.
#[derive(Clone, Copy, Default)]
pub(super) struct Resources {
    pub cpus: Option<u64>,
    pub memory: Option<Bytes>,
    pub nodes: Option<u64>,
    pub gpus: Option<Gpus>,
}

impl Resources {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (mut resources, mut of_models) = (Self::default(), None);
        for pair in text.split(',') {
            let not_one = || format!("`{}` is not a resource such as cpu=4", excerpt(pair));
            let (key, value) = pair.trim().split_once('=').ok_or_else(not_one)?;
            let count = || parse_count(value).map_err(|_| not_one());
            match key.to_ascii_lowercase().as_str() {
                "cpu" => resources.cpus = Some(count()?),
                "mem" => resources.memory = Some(mebibytes(value)?),
                "node" => resources.nodes = Some(count()?),
                "gres/gpu" => resources.gpus = Some(Gpus::whole(count()?)),
                model if model.starts_with("gres/gpu:") => {
                    *of_models.get_or_insert(Gpus::ZERO) += Gpus::whole(count()?);
                }
                _ => {}
            }
        }
        Ok(Self { gpus: resources.gpus.or(of_models), ..resources })
    }
}
