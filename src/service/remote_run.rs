//! A batch on other machines than this one: a service that lasts as long as its tasks do.

use std::{
    collections::BTreeMap,
    iter,
    iter::Peekable,
    sync::{mpsc, mpsc::Receiver},
    time::{Duration, Instant},
};

use super::{Service, ServiceError};
use crate::{
    model::{Buying, Event, Fact, NodeSummary, Submission, Summary, Tally, TaskId, TaskSummary},
    service::{Message, Post, RunObserver, TEARDOWN_PATIENCE, TaskList, holds_any},
    store::Round,
};

/// It bounds the documents that are in memory at once.
const MOST_IN_ONE_WRITE: usize = 1000;

pub(crate) struct RemoteRun {
    post: Post,
    inbox: Receiver<Message>,
    /// In the service's time.
    start: Duration,
    /// The batch's id for each of the store's.
    ids: BTreeMap<TaskId, TaskId>,
    /// The latest word on each, by the batch's id.
    tasks: BTreeMap<TaskId, TaskSummary>,
    nodes: Vec<NodeSummary>,
    interrupts: u32,
}

impl RemoteRun {
    pub(crate) fn new() -> Self {
        let (post, inbox) = mpsc::channel();
        let (ids, tasks, nodes, interrupts) = Default::default();
        Self { post: Post(post), inbox, start: Duration::ZERO, ids, tasks, nodes, interrupts }
    }

    /// For interrupts, and for the service's `onlooker`.
    pub(crate) fn post(&self) -> Post {
        self.post.clone()
    }

    /// Runs the batch, deletes the fleet whatever came of that, and stops the service.
    pub(crate) fn run(
        mut self,
        service: &Service,
        batch: &TaskList,
        audience: &mut dyn RunObserver,
    ) -> Result<Summary, ServiceError> {
        self.start = service.store().now();
        let mut arrivals = batch.arrivals().peekable();
        let ran = self.run_tasks(service, batch, &mut arrivals, audience);
        let post = &service.shared.post;
        post.fact(Fact::Buying(Buying::Down));
        // Those that were not due yet are reported as canceled.
        let ran = ran.and_then(|()| self.submit(service, batch, arrivals));
        post.fact(Fact::ShutDown);
        // Should this fail, the wait below still sees whether the fleet has gone.
        let _ = service.await_storing();
        self.await_empty_fleet(service, audience);
        service.stop();
        self.hear(Duration::ZERO, audience);
        ran.map(|()| self.summary(service))
    }

    fn run_tasks(
        &mut self,
        service: &Service,
        batch: &TaskList,
        arrivals: &mut Peekable<impl Iterator<Item = (Duration, Submission)>>,
        audience: &mut dyn RunObserver,
    ) -> Result<(), ServiceError> {
        while self.interrupts == 0 {
            let elapsed = service.store().now().saturating_sub(self.start);
            if arrivals.peek().is_some_and(|&(at, _)| at <= elapsed) {
                let due = iter::from_fn(|| arrivals.next_if(|&(at, _)| at <= elapsed));
                self.submit(service, batch, due)?;
                if arrivals.peek().is_none() {
                    service.shared.post.fact(Fact::AllSubmitted);
                }
                // The tally counts them only from then on.
                service.await_storing()?;
            }
            let tally = self.tally(service);
            audience.progress(tally);
            let next = arrivals.peek().map(|&(at, _)| at.saturating_sub(elapsed));
            if next.is_none() && tally.waiting + tally.running == 0 {
                break;
            }
            self.hear(next.unwrap_or(Duration::MAX), audience);
        }
        Ok(())
    }

    fn submit(
        &mut self,
        service: &Service,
        batch: &TaskList,
        mut due: impl Iterator<Item = (Duration, Submission)>,
    ) -> Result<(), ServiceError> {
        loop {
            let group = due.by_ref().take(MOST_IN_ONE_WRITE).map(|(_, it)| it.task);
            let group: Vec<TaskId> = group.collect();
            if group.is_empty() {
                return Ok(());
            }
            let tasks = group.iter().map(|&task| batch.new_task(task));
            let tasks = tasks.collect::<Result<_, _>>().map_err(ServiceError::Invalid)?;
            self.ids.extend(service.submit_all(tasks)?.into_iter().zip(group));
        }
    }

    fn await_empty_fleet(&mut self, service: &Service, audience: &mut dyn RunObserver) {
        let give_up_at = Instant::now() + TEARDOWN_PATIENCE;
        while self.interrupts < 2 && Instant::now() < give_up_at && holds_any(self.tally(service)) {
            self.hear(give_up_at.saturating_duration_since(Instant::now()), audience);
            audience.progress(self.tally(service));
        }
    }

    /// The service forgets the tasks that have ended.
    fn tally(&self, service: &Service) -> Tally {
        let tally = service.inspect(|state, _| state.tally());
        Tally { ended: self.ids.len().saturating_sub(tally.waiting + tally.running), ..tally }
    }

    /// Sleeps until there is a message or the time is up, and takes all that there are.
    fn hear(&mut self, timeout: Duration, audience: &mut dyn RunObserver) {
        let first = self.inbox.recv_timeout(timeout);
        let messages: Vec<_> = first.into_iter().chain(self.inbox.try_iter()).collect();
        for message in messages {
            match message {
                Message::Round(round) => self.take_in(*round, audience),
                Message::Interrupt => {
                    self.interrupts += 1;
                    if self.interrupts == 1 {
                        audience.notice(
                            "interrupted: deleting the nodes; Ctrl-C again leaves them billing",
                        );
                    }
                }
                Message::Fact(_) | Message::Notice(_) | Message::Receipt(_) => {}
            }
        }
    }

    fn take_in(&mut self, round: Round, audience: &mut dyn RunObserver) {
        round.logs.into_iter().for_each(|(_, log)| audience.output(log.report));
        for event in round.events {
            let task = event.task.and_then(|task| self.ids.get(&task).copied());
            audience.event(Event { at: event.at.saturating_sub(self.start), task, ..event });
        }
        self.note(round.progress.tasks, round.progress.nodes);
    }

    /// Keeps them in the batch's terms: its ids, and times since its start.
    fn note(&mut self, tasks: Vec<TaskSummary>, nodes: Vec<NodeSummary>) {
        let start = self.start;
        let rebase = move |time: &mut Duration| *time = time.saturating_sub(start);
        for mut task in tasks {
            let Some(&id) = self.ids.get(&task.id) else { continue };
            rebase(&mut task.submitted_at);
            for attempt in &mut task.attempts {
                iter::once(&mut attempt.started_at).chain(&mut attempt.ended_at).for_each(rebase);
            }
            self.tasks.insert(id, TaskSummary { id, ..task });
        }
        for mut node in nodes {
            let times = iter::once(&mut node.launched_at).chain(&mut node.ready_at);
            times.chain(&mut node.ended_at).for_each(rebase);
            self.nodes.push(node);
        }
    }

    fn summary(mut self, service: &Service) -> Summary {
        let left = service.inspect(|state, now| state.summary(now));
        self.note(left.tasks, left.nodes);
        self.nodes.sort_by_key(|node| node.id);
        let until = left.until.saturating_sub(self.start);
        Summary { until, nodes: self.nodes, tasks: self.tasks.into_values().collect() }
    }
}
