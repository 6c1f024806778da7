//! The few plain lines in which `snugfit why` explains what happened to a task.

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::{
    model::{
        EventKind,
        EventKind::{
            DiskAttached, DiskGrown, GrowthFailed, SwapAdded, TaskHeld, TaskReleased, TaskRetried,
        },
        Site,
    },
    protocol::admin::{AttemptStory, Event, Seconds, Story, TaskRequest},
    report::parts_of_sum,
    server::restart,
    tes::State,
    units::{Bytes, Elapsed, listed},
};

/// A shorter part of a wait needs no explaining.
const NOTABLE_WAIT: Duration = Duration::from_secs(1);
/// If an attempt has more growths than this, only the first and last are shown.
const SHOWN_GROWTHS: usize = 4;

/// The kinds of event that say what became of a task's space.
pub(super) const GROWTH: [EventKind; 4] = [DiskGrown, DiskAttached, SwapAdded, GrowthFailed];

/// A kind goes to clients as text, so that an older one can show a newer kind.
fn is(event: &Event, kind: EventKind) -> bool {
    event.kind == <&str>::from(kind)
}

/// The text for `story.lines`, made from its other fields.
pub(super) fn lines(story: &Story) -> Vec<String> {
    let Story { task, now, .. } = story;
    let age = Elapsed(now.since(task.submitted_at));
    let mut lines = vec![format!("Submitted {age} ago, asking for {}.", amounts(&task.request))];
    let mut events = story.events.iter().peekable();
    let mut waiting_since = task.submitted_at;
    for (position, attempt) in story.history.iter().enumerate() {
        lines.push(wait(attempt, waiting_since));
        lines.push(run(attempt, story));
        if position == 0 && attempt.request.memory_bytes > task.request.memory_bytes {
            lines.push(
                "It got more memory than it asked for, because its kind has needed that.".into(),
            );
        }
        lines.extend(reservation(attempt));
        let next = story.history.get(position + 1).map(|next| next.started_at.0);
        let is_its_own = |event: &&Event| next.is_none_or(|next| event.at.0 < next);
        let own: Vec<&Event> = std::iter::from_fn(|| events.next_if(is_its_own)).collect();
        lines.extend(growths(&own, attempt));
        lines.extend(hold(attempt, &own));
        lines.extend(peaks(attempt));
        lines.extend(consumption(attempt));
        let retries = own.iter().filter(|event| is(event, TaskRetried));
        lines.extend(retries.map(|event| format!("It {}.", event.message)));
        if let Some(cause) = attempt.preemption {
            lines.push(format!("It {}.", restart::describe(cause, &attempt.node)));
            lines.push(format!("That is {}.", restart::CONSEQUENCE));
        }
        waiting_since = attempt.ended_at.unwrap_or(*now);
    }
    lines
        .extend(outcome(story, waiting_since).iter().flat_map(|text| text.lines()).map(From::from));
    lines.extend((!story.history.is_empty()).then(|| cost(story)));
    lines
}

fn plural(count: f64) -> &'static str {
    if count == 1.0 { "" } else { "s" }
}

fn amounts(request: &TaskRequest) -> String {
    let TaskRequest {
        cpus,
        memory_bytes,
        disk_bytes,
        gpus,
        gpu_model,
        gpu_memory_bytes,
        node_type,
    } = request;
    let model = gpu_model.as_ref().map_or_else(String::new, |model| format!("{model} "));
    let size = gpu_memory_bytes.map_or_else(String::new, |size| format!(" of at least {size}"));
    let place = node_type.as_ref().map_or_else(String::new, |name| format!(" on {name}"));
    let gpus = match *gpus > 0.0 {
        true => format!(", {gpus} {model}GPU{}{size}", plural(*gpus)),
        false => String::new(),
    };
    format!(
        "{cpus} cpu{}{gpus}, {memory_bytes} of memory and {disk_bytes} of disk{place}",
        plural(*cpus)
    )
}

fn wait(attempt: &AttemptStory, since: Seconds) -> String {
    let AttemptStory { node, started_at, .. } = attempt;
    let whole = started_at.since(since);
    let within = |at: Option<Seconds>| at.map_or(Duration::ZERO, |at| at.since(since).min(whole));
    let (launched, ready) = (within(attempt.node_launched_at), within(attempt.node_ready_at));
    let boot = ready.saturating_sub(launched);
    let (before, after) = (launched, whole.saturating_sub(ready));
    let booting = (boot, format!("for {node} to boot"));
    let parts = match &attempt.waited_for {
        // What follows a semicolon is advice, which is of no use once the wait is over.
        Some(reason) => {
            let reason = reason.split(';').next().unwrap_or_default();
            vec![(before + after, format!("(\"{reason}\")")), booting]
        }
        None => vec![
            (before, "for tasks to share a node with".to_owned()),
            booting,
            (after, format!("for its place and scratch on {node}")),
        ],
    };
    let notable: Vec<_> = parts.iter().filter(|(time, _)| *time >= NOTABLE_WAIT).collect();
    let part = |(time, cause): &&(Duration, String)| format!("{} {cause}", Elapsed(*time));
    match notable.as_slice() {
        [] => format!("Waited {} to start.", Elapsed(whole)),
        [(_, cause)] => format!("Waited {} {cause}.", Elapsed(whole)),
        all => {
            let parts: Vec<_> = all.iter().map(part).collect();
            format!("Waited {}: {}.", Elapsed(whole), parts.join("; then "))
        }
    }
}

fn run(attempt: &AttemptStory, story: &Story) -> String {
    let time = Elapsed(attempt.ended_at.unwrap_or(story.now).since(attempt.started_at));
    let subject = match (story.history.len(), attempt.ended_at) {
        (1, Some(_)) => "Ran".to_owned(),
        (1, None) => "Has been running".to_owned(),
        (_, Some(_)) => format!("Attempt {} ran", attempt.number),
        (_, None) => format!("Attempt {} has been running", attempt.number),
    };
    let offer = attempt.market.zip(attempt.node_type.as_ref());
    let offer = offer.map_or_else(String::new, |(market, name)| format!(" ({name}, {market})"));
    let with = match attempt.request == story.task.request {
        true => String::new(),
        false => format!(", with {}", amounts(&attempt.request)),
    };
    format!("{subject} for {time} on {}{offer}{with}.", Site::in_words(&attempt.node))
}

/// An attempt that was reserved in full needs no such line.
fn reservation(attempt: &AttemptStory) -> Option<String> {
    let (cpus, memory) = attempt.reserved_cpus.zip(attempt.reserved_memory_bytes)?;
    let TaskRequest { cpus: asked_cpus, memory_bytes: asked_memory, .. } = attempt.request;
    (cpus < asked_cpus || memory < asked_memory).then(|| {
        format!(
            "It had {cpus} cpu{} and {memory} of memory reserved, and could use all that it asked for.",
            plural(cpus)
        )
    })
}

fn growths(events: &[&Event], attempt: &AttemptStory) -> Vec<String> {
    let line = |event: &&Event| {
        let after = Elapsed(event.at.since(attempt.started_at));
        let shared = if event.task.is_none() { ", for the tasks that share it" } else { "" };
        format!("After {after}: {}{shared}.", event.message)
    };
    let growths = events.iter().filter(|event| GROWTH.iter().any(|&kind| is(event, kind)));
    let mut lines: Vec<String> = growths.map(line).collect();
    if lines.len() > SHOWN_GROWTHS {
        let between = 1..lines.len() - 1;
        let summary =
            format!("Then {} more changes of its space, which --json lists.", between.len());
        lines.splice(between, [summary]);
    }
    lines
}

fn hold(attempt: &AttemptStory, events: &[&Event]) -> Option<String> {
    let time = attempt.held_seconds.0;
    let times = match events.iter().filter(|event| is(event, TaskHeld)).count() {
        0 | 1 => String::new(),
        holds => format!(" over {holds} holds"),
    };
    (!time.is_zero())
        .then(|| format!("It was held for {}{times} while space arrived.", Elapsed(time)))
}

fn peaks(attempt: &AttemptStory) -> Option<String> {
    let known = |peak: Option<Bytes>| peak.filter(|&peak| peak > Bytes::ZERO);
    let memory = match (known(attempt.peak_memory_bytes), known(attempt.peak_swap_bytes)) {
        (Some(all), Some(swap)) => Some(format!("{all} of memory (up to {swap} of it in swap)")),
        (Some(all), None) => Some(format!("{all} of memory")),
        (None, swap) => swap.map(|swap| format!("{swap} of swap")),
    };
    let scratch = known(attempt.peak_scratch_bytes).map(|peak| format!("{peak} of scratch"));
    let peaks = listed(memory.into_iter().chain(scratch), "and");
    (!peaks.is_empty()).then(|| format!("It used at most {peaks}."))
}

fn consumption(attempt: &AttemptStory) -> Option<String> {
    let mean = attempt.cpus_used.map(|cpus| format!(" ({cpus:.2} cpus on average)"));
    let mean = mean.unwrap_or_default();
    let parts = [
        attempt.cpu_seconds.map(|time| format!("took {} of cpu time{mean}", Elapsed(time.0))),
        attempt.read_bytes.map(|size| format!("read {size}")),
        attempt.written_bytes.map(|size| format!("wrote {size}")),
    ];
    let parts = listed(parts.into_iter().flatten(), "and");
    (!parts.is_empty()).then(|| format!("It {parts}."))
}

/// The time for which a running attempt has been held, which its agent reports only at its end.
pub(super) fn held_so_far(events: &[Event], started_at: Seconds, now: Seconds) -> Seconds {
    let (mut holds, mut counted_until, mut sum) = (0_u32, started_at, Duration::ZERO);
    for event in events.iter().filter(|event| event.at.0 >= started_at.0) {
        if holds > 0 {
            sum += event.at.since(counted_until);
        }
        counted_until = event.at;
        holds += u32::from(is(event, TaskHeld));
        holds = holds.saturating_sub(u32::from(is(event, TaskReleased)));
    }
    Seconds(if holds > 0 { sum + now.since(counted_until) } else { sum })
}

fn outcome(story: &Story, waiting_since: Seconds) -> Option<String> {
    let Story { task, now, history, .. } = story;
    let is_running = history.last().is_some_and(|attempt| attempt.ended_at.is_none());
    let ago = Elapsed(now.since(task.ended_at.unwrap_or(*now)));
    let waited = Elapsed(task.ended_at.unwrap_or(*now).since(waiting_since));
    let because =
        task.reason.as_ref().map_or(".".to_owned(), |reason| match reason.contains('\n') {
            true => format!(": {reason}"),
            false => format!(": {}.", reason.trim_end_matches('.')),
        });
    Some(match task.state {
        State::Complete if task.exit_code.is_some_and(|code| code != 0) => {
            format!("Failed {ago} ago{because}")
        }
        State::Complete => format!("Completed {ago} ago, {}.", exit_codes(history.last())),
        State::Canceled if history.is_empty() => {
            format!("Was canceled {ago} ago, after waiting for {waited}.")
        }
        State::Canceled => format!("Was canceled {ago} ago."),
        State::SystemError if history.is_empty() => format!("Could not run{because}"),
        State::ExecutorError | State::SystemError => format!("Failed {ago} ago{because}"),
        _ if is_running => task.reason.as_ref().map(|_| format!("Just now{because}"))?,
        _ => format!("Has not started after {waited}{because}"),
    })
}

/// With `ignore_error`, a task completes whatever its executors say.
fn exit_codes(attempt: Option<&AttemptStory>) -> String {
    let codes = attempt.into_iter().flat_map(|attempt| &attempt.exit_codes);
    let ignored = |(code, position): (&i32, u32)| {
        (*code != 0).then(|| format!("executor {position} exited with {code}"))
    };
    match codes.zip(1..).filter_map(ignored).collect::<Vec<_>>().join(" and ") {
        none if none.is_empty() => "with exit code 0".to_owned(),
        all => format!("but {all}, which `ignore_error` lets pass"),
    }
}

fn cost(Story { cost, task, history, .. }: &Story) -> String {
    if history.iter().all(|attempt| attempt.node == Site::CLUSTER_NAME) {
        return "Nothing was bought for it.".to_owned();
    }
    let Some(spend) = cost else { return "It cost nothing: this machine is free.".to_owned() };
    let [compute, disk, idle] = parts_of_sum(spend.parts());
    let so_far = if task.state.has_ended() { "" } else { " so far" };
    format!("It cost {}{so_far}: {compute} compute, {disk} disk and {idle} idle.", spend.total.0)
}
