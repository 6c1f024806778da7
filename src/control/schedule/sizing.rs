//! What a task reserves: before it starts by what its class has used, and then by its own use too.

use crate::{
    control::{
        fleet::Node,
        history::{Estimate, Reading, doubt},
        keys::Class,
        state::State,
        tasks::{Queue, TaskRecord},
    },
    model::TaskId,
    plan::{Room, pooled_memory},
    task::{Request, Reservation},
    units::{Bytes, Gpus, Millicores},
};

/// A task may spend about this share of its kind's run time on staging and starting up, during
/// which its own use of cpus says little.
const STARTING_SHARE: f64 = 0.1;
/// A running task reserves this multiple of the cpus that it has used.
const CPU_MARGIN: f64 = 1.03;
/// A running task reserves at least this multiple of its peak so far.
const MEMORY_MARGIN: f64 = 1.05;
/// A reservation that would change by less than this share stays as it is.
const LEAST_CHANGE: f64 = 0.03;
/// Tasks that together use this share of their node's cpus may want more than it has.
const SATURATED: f64 = 0.98;
/// A task on such a node is taken to want this multiple of what it got.
const WANTED_WHEN_SATURATED: f64 = 1.1;

/// A restart would cost a GPU's time, and the GPUs decide what node such a task needs anyway.
fn can_lower(request: &Request) -> bool {
    request.direct.is_none() && !request.forbids_restart && request.gpus == Gpus::ZERO
}

/// A task that is slowed for lack of cpus could miss a time limit that it would have met.
fn lowers_cpus(state: &State, request: &Request) -> bool {
    state.settings.sizing.lowers_cpus && request.time_limit.is_none()
}

/// What buying and placing should count for each of a queue's tasks.
pub(in crate::control) fn request_for(state: &State, queue: &Queue) -> Request {
    match state.settings.sizing.lowers() && queue.preemption.is_none() && can_lower(&queue.asked) {
        true => lowered(state, queue.class, &queue.asked, queue.has_run_out_of_memory),
        false => queue.asked.clone(),
    }
}

/// A task that `has_run_out` of memory has shown that its class's use says little of its own.
pub(in crate::control) fn lowered(
    state: &State,
    class: Class,
    asked: &Request,
    has_run_out: bool,
) -> Request {
    let Estimate { cpus, memory, highest } = state.history.estimate(class, state.now());
    let (memory, highest) = match state.settings.sizing.lowers_memory && !has_run_out {
        true => (memory, highest.min(asked.memory)),
        false => (asked.memory, asked.memory),
    };
    let cpus = if lowers_cpus(state, asked) { cpus } else { asked.cpus };
    let mut request = Request { cpus, memory: memory.min(highest), ..asked.clone() };
    state.market.policy().round(&mut request);
    let (cpus, memory) = (if state.shares_cpus { cpus } else { request.cpus }, request.memory);
    let memory = memory.min(asked.memory);
    Request { cpus: cpus.min(asked.cpus), memory, headroom: highest - memory, ..request }
}

/// The memory that a task should start with, if its class has needed more than it asks for.
pub(in crate::control) fn raised_memory(state: &State, record: &TaskRecord) -> Option<Bytes> {
    let is_open = state.settings.sizing.raises && record.request.direct.is_none();
    let raised = state.history.raised_memory(record.class()).filter(|_| is_open);
    raised.filter(|&raised| raised > record.unlearned_request().memory)
}

/// The cpus that a task wants, given that it `got` so many. A full node hides what it would use.
pub(in crate::control) fn cpus_wanted(state: &State, task: TaskId, got: f64) -> f64 {
    let placed = state.tasks.placement(task).and_then(|it| Some((it, state.fleet.node(it.node)?)));
    let Some((placement, node)) = placed else { return got };
    let (enough, reserved) =
        (node.room.cpus.as_cpus() * SATURATED, node.room.cpus - node.free.cpus);
    let of_reservation = got / placement.takes.cpus.as_cpus().max(f64::MIN_POSITIVE);
    // Cpus go by weight, so a task that got less than its share of the node was not held back.
    if of_reservation * reserved.as_cpus() < enough {
        return got;
    }
    let used_by = |&other: &TaskId| {
        let record = &state.tasks[other];
        let reading = state.history.reading(record.class(), other).filter(|_| other != task);
        let takes = record.placement().map_or(0.0, |it| it.takes.cpus.as_cpus());
        reading.and_then(|it| it.cpus_got).unwrap_or(takes * of_reservation)
    };
    let is_saturated = node.tasks.iter().map(used_by).sum::<f64>() >= enough;
    let asked = state.tasks[task].request.cpus.as_cpus();
    if is_saturated { (got * WANTED_WHEN_SATURATED).min(asked).max(got) } else { got }
}

/// What a running task should take of its node now, if that is a change.
pub(in crate::control) fn revised_takes(state: &State, task: TaskId) -> Option<Room> {
    let record = &state.tasks[task];
    let placement = record.placement()?;
    let at_start =
        placement.reserved.filter(|_| record.is_preemptible() && can_lower(&record.request))?;
    let node = state.fleet.node(placement.node)?;
    let mut wanted = wanted_on(state, node, record, state.history.reading(record.class(), task)?);
    if !state.market.policy().engine.capabilities().can_lower_running {
        wanted.cpus = wanted.cpus.max(at_start.cpus);
        wanted.memory = wanted.memory.max(at_start.memory);
    }
    // The agent spares a task that started with all of its memory, so no other may count on it.
    if at_start.memory >= record.request.memory {
        wanted.memory = at_start.memory;
    }
    let (takes, most) = (placement.takes, placement.takes.plus(&node.free));
    let revised = Room { cpus: wanted.cpus, memory: wanted.memory, ..takes }.at_most(&most);
    let differs = |new: u64, old: u64| new.abs_diff(old) as f64 > old as f64 * LEAST_CHANGE;
    let is_cut_short =
        revised != takes && (revised.cpus < wanted.cpus || revised.memory < wanted.memory);
    (is_cut_short
        || differs(revised.cpus.get(), takes.cpus.get())
        || differs(revised.memory.get(), takes.memory.get()))
    .then_some(revised)
}

fn wanted_on(state: &State, node: &Node, record: &TaskRecord, own: Reading) -> Reservation {
    let (asked, of_class) = (
        &record.request,
        lowered(state, record.class(), &record.request, record.has_run_out_of_memory()),
    );
    let used = own
        .cpus
        .filter(|_| lowers_cpus(state, asked))
        .map(|cpus| Millicores::new((cpus * CPU_MARGIN * 1e3).ceil() as u64));
    let run_time = state.history.run_time(record.kind, state.now()).whole.mean();
    let kept = if used.is_some() { doubt(own.seconds, run_time * STARTING_SHARE) } else { 1.0 };
    let least =
        Millicores::new((of_class.cpus.get() as f64 * kept) as u64).max(Estimate::LEAST_CPUS);
    let cpus = used.unwrap_or_default().max(least);
    let peak = Bytes::new((own.peak.unwrap_or_default().get() as f64 * MEMORY_MARGIN) as u64);
    let memory = pooled_memory(&of_class, node.room.memory).max(peak);
    Reservation { cpus: cpus.min(asked.cpus), memory: memory.min(asked.memory) }
}
