//! A live trial through a running server, as a client of its own.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use serde_json::json;
use signal_hook::iterator::Signals;

use super::{
    DISK, LiveOptions, MEMORY, TIME_LIMIT,
    evidence::{CleanUp, Evidence},
};
use crate::{
    cli::{output, question, signals},
    client::{Client, ClientError},
    model::{Buying, EventKind, NodeState},
    protocol::admin::{
        Cancel, Canceled, Event, EventPage, Fleet, Forget, Forgotten, Overview, Story,
    },
    report::Finding,
    tes,
    units::{Bytes, Elapsed},
};

const KIND: &str = "snugfit-doctor";
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_OUTAGE: Duration = Duration::from_mins(2);
/// Longer than an idle node is kept for a task that may yet come.
const CLEAN_UP_LIMIT: Duration = Duration::from_mins(10);

pub(in crate::cli::doctor) fn through_server(
    options: &LiveOptions,
    client: &Client,
) -> anyhow::Result<Vec<Finding>> {
    let overview: Overview = client.get(&["overview"], &())?;
    ensure!(!overview.dry_run, "the server is a dry run, which runs nothing");
    ensure!(overview.buying == Buying::On, "the server is not buying; run `snugfit resume` first");
    let question = "The server may buy one small node for a few minutes. Go on?";
    question::agree(question, "nothing was bought", options.yes || overview.free)?;

    // What an earlier trial taught would give this one a scratch that is large enough.
    let _ = client.post::<Forgotten>(&["history", "forget"], &Forget { kind: KIND.to_owned() });
    let signals = signals::requests_to_end()?;
    let gib = |size: Bytes| size.get() as f64 / Bytes::gib(1).get() as f64;
    let id = client.submit(&json!({
        "name": "doctor",
        "tags": {"workflow": "doctor", "kind": KIND},
        "resources": {"cpu_cores": 1, "ram_gb": gib(MEMORY), "disk_gb": gib(DISK)},
        "executors": [{"image": options.image, "command": options.command()}],
    }))?;
    let mut trial = Trial { client, id, signals, is_stopped: false, events: Vec::new() };
    let left = format!("the task may still wait or run; end it with `snugfit cancel {}`", trial.id);
    let story = trial.await_end().context(left)?;
    let clean_up = trial.await_clean_up(&story)?;
    let evidence = Evidence {
        events: trial
            .events
            .iter()
            .filter_map(|it| Some((kind_of(it)?, it.message.clone())))
            .collect(),
        outcome: match story.task.state {
            tes::State::Complete => Ok(options.written()),
            _ => Err(story.task.reason.unwrap_or_else(|| "it was stopped".to_owned())),
        },
        node: story.task.node,
        clean_up,
        cost: story.cost.map(|it| it.total.0),
    };
    Ok(evidence.findings())
}

fn kind_of(event: &Event) -> Option<EventKind> {
    event.kind.parse().ok()
}

struct Trial<'a> {
    client: &'a Client,
    id: String,
    signals: Signals,
    /// The user has asked to end.
    is_stopped: bool,
    events: Vec<Event>,
}

impl Trial<'_> {
    /// Cancels the task if it takes too long, or the user asks.
    fn await_end(&mut self) -> anyhow::Result<Story> {
        let (began, mut is_canceled) = (Instant::now(), false);
        loop {
            let story = self.follow()?;
            if story.task.ended_at.is_some() {
                return Ok(story);
            }
            if !is_canceled && (self.is_stopped || began.elapsed() > TIME_LIMIT) {
                output::notice(&format!("giving up after {}", Elapsed(began.elapsed())));
                let cancel = Cancel { tasks: vec![self.id.clone()], ..Cancel::default() };
                self.client.post::<Canceled>(&["cancel"], &cancel)?;
                (is_canceled, self.is_stopped) = (true, false);
            }
            ensure!(!self.is_stopped, "stopped before the cancel was confirmed");
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Waits for the nodes that were launched for the trial, or that ran it, to go by themselves.
    fn await_clean_up(&mut self, story: &Story) -> anyhow::Result<CleanUp> {
        let began = Instant::now();
        loop {
            let fleet: Fleet = self.get(&["nodes"])?;
            let Overview { nodes, volumes, .. } = self.get(&["overview"])?;
            self.follow()?;
            let is_ours = |id: &String| {
                story.task.node.as_ref() == Some(id)
                    || self.events.iter().any(|it| it.node.as_ref() == Some(id))
            };
            let left: Vec<_> = fleet.nodes.iter().filter(|it| is_ours(&it.id)).collect();
            let is_over = self.is_stopped || began.elapsed() > CLEAN_UP_LIMIT;
            // A volume that outlasts its node shows only while no other node has any.
            if left.is_empty() && (nodes > 0 || volumes == 0) {
                return Ok(CleanUp::Done);
            }
            let is_kept = |state| is_over && !self.is_stopped && state == NodeState::Ready;
            if !left.is_empty() && left.iter().all(|it| it.tasks > 0 || is_kept(it.state)) {
                return Ok(CleanUp::NodeIsWanted);
            }
            if is_over {
                return Ok(CleanUp::Unfinished);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Outlasts a restart of the server, or a lost connection.
    fn get<T: DeserializeOwned>(&mut self, path: &[&str]) -> Result<T, ClientError> {
        let began = Instant::now();
        loop {
            let reply = self.client.get(path, &());
            self.is_stopped |= self.signals.pending().next().is_some();
            if reply.is_ok() || self.is_stopped || began.elapsed() > LONGEST_OUTAGE {
                return reply;
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Shows the new events of the task, and of its node or any that it may be waiting for.
    fn follow(&mut self) -> anyhow::Result<Story> {
        let story: Story = self.get(&["tasks", &self.id.clone(), "why"])?;
        let page: EventPage = self.get(&["events"])?;
        let concerns_it = |event: &Event| match (&event.task, &story.task.node) {
            _ if event.at.0 < story.task.submitted_at.0 => false,
            (_, Some(node)) if event.node.as_ref() == Some(node) => true,
            (Some(task), _) => task.id == self.id,
            (None, node) => node.is_none(),
        };
        for event in page.events.into_iter().rev().filter(concerns_it) {
            if !self.events.contains(&event) {
                output::notice(&event.message);
                self.events.push(event);
            }
        }
        Ok(story)
    }
}
