//! The requests and limits of the containers in a TES task's pod.
//!
//! The pod's request is the sum of its containers'. That is the attempt's reservation, or without
//! one what the task asked for. Each executor's memory limit is what the task asked for.

use serde_json::{Value, json};

use super::demand::{CPU, DISK, GPU, MEMORY};
use crate::{
    model::Start,
    task::Reservation,
    units::{Bytes, Gpus, Millicores},
};

/// The executors leave the runner this part of the pod's weight, for their streams and its signals.
const RUNNER_DIVISOR: u64 = 10;

pub(super) fn of_runner(start: &Start, executors: u64, disk: Bytes) -> Value {
    let pod = start.reserved.unwrap_or(Reservation::in_full(&start.request));
    let each = executor_request(start, executors);
    json!({"requests": {
        CPU: format!("{}m", pod.cpus.get() - each.cpus.get() * executors),
        MEMORY: (pod.memory.get() - each.memory.get() * executors).to_string(),
        DISK: disk.get().to_string(),
    }})
}

pub(super) fn of_executor(start: &Start, executors: u64) -> Value {
    let (request, own) = (&start.request, executor_request(start, executors));
    let mut limits = json!({MEMORY: request.memory.get().to_string()});
    if start.reserved.is_none() {
        limits[CPU] = json!(format!("{}m", request.cpus.get()));
    }
    if request.gpus > Gpus::ZERO {
        limits[GPU] = json!(request.gpus.as_f64().ceil().to_string());
    }
    let requests =
        json!({CPU: format!("{}m", own.cpus.get()), MEMORY: own.memory.get().to_string()});
    json!({"requests": requests, "limits": limits})
}

/// What each executor's container requests of the pod's total.
fn executor_request(start: &Start, executors: u64) -> Reservation {
    let each = |total: u64| total.checked_div(executors).unwrap_or(0);
    let (cpus, memory) = start.reserved.map_or((0, 0), |it| (it.cpus.get(), it.memory.get()));
    Reservation {
        // Without a quota, older JVMs count their container's weight as its cpus.
        cpus: Millicores::new(each(cpus - cpus / RUNNER_DIVISOR)),
        // The kubelet lowers a container's `oom_score_adj` by its request, so the kernel kills the
        // executors that request nothing first.
        memory: Bytes::new(if start.is_preemptible() { 0 } else { each(memory) }),
    }
}
