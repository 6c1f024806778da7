//! What a TES server's listing says of how a task went.

use std::time::Duration;

use serde_json::Value;

use crate::{
    task::Ending,
    units::{Bytes, Rounding, parse_duration},
    workload::{
        Use,
        details::mean_cpus,
        json_values::{amount, instant},
        listing::ending,
        timeline::between,
    },
};

/// Empty for a task that was never sent to a server.
#[derive(Debug, Default)]
pub(super) struct Log {
    pub created: Option<i64>,
    pub ended: Option<i64>,
    pub duration: Option<Duration>,
    pub ending: Ending,
    pub used: Use,
    pub disk_used: Option<Bytes>,
}

impl Log {
    pub(super) fn of(task: &Value) -> Result<Self, String> {
        let Some(state) = task["state"].as_str() else { return Ok(Self::default()) };
        let log = entries(&task["logs"]).last().unwrap_or(&Value::Null);
        let (executors, metadata) = (entries(&log["logs"]), &log["metadata"]);
        let bytes = |key: &str| {
            let parse = |text: &str| Bytes::parse(text, Some(Bytes::new(1)), Rounding::Up);
            amount(key, &metadata[key], parse)
        };
        let seconds = |key: &str| {
            amount(key, &metadata[key], |text| parse_duration(text, Some(Duration::from_secs(1))))
        };

        // snugfit's log starts with the first attempt, and all else in it is of the last.
        let was_retried = amount("attempts", &metadata["attempts"], str::parse::<u64>)? > Some(1);
        let first = executors.first().filter(|_| was_retried).unwrap_or(log);
        let (started, ended) = (time(first, "start_time"), time(log, "end_time"));
        let held = seconds("held_seconds")?.unwrap_or_default();
        let duration = between(started, ended).map(|time| time.saturating_sub(held));
        let exit_code = executors.last().and_then(|executor| executor["exit_code"].as_i64());
        let said = entries(&log["system_logs"]).iter().filter_map(Value::as_str);
        Ok(Self {
            created: time(task, "creation_time"),
            ended,
            duration,
            ending: duration.map_or(Ending::Unfinished, |_| ending(state, exit_code, said)),
            used: Use {
                cpus: seconds("cpu_seconds")?.and_then(|time| mean_cpus(time, duration?)),
                memory: bytes("peak_memory_bytes")?.filter(|&peak| peak > Bytes::ZERO),
                bytes_read: bytes("read_bytes")?,
                bytes_written: bytes("written_bytes")?,
            },
            disk_used: bytes("peak_scratch_bytes")?,
        })
    }
}

fn entries(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Servers spell times in their own ways, and a task can be planned or run without them.
fn time(object: &Value, key: &str) -> Option<i64> {
    instant(key, &object[key]).ok().flatten()
}
