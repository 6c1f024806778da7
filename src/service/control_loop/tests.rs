//! The loop with the real step and store, and with a mode and an executor that the tests script.

use std::{
    cell::RefCell,
    ops::ControlFlow,
    sync::mpsc::TryRecvError,
    time::{Duration, Instant},
};

use tempfile::TempDir;

use super::{ActionExecutor, Clock, ControlLoop, Inbox, Mode, Recorder, SharedState};
use crate::{
    catalog::{Catalog, NodeType},
    control,
    control::{ControlSettings, State},
    model::{Action, CloudCall, Fact, Submission, TaskId},
    plan::Policy,
    store::{Round, Store},
    task::Request,
    units::{Bytes, Dollars, Millicores},
};

struct Rig {
    store: Store,
    state: SharedState,
    /// For each launch that was executed, how many nodes the store held at that moment.
    launches: RefCell<Vec<usize>>,
    _folder: TempDir,
}

fn recover(store: &Store) -> State {
    let node_type = NodeType::new("a", Millicores::cpus(4), Bytes::gib(16), Dollars::new(100_000));
    let settings = ControlSettings { batch_window: Duration::ZERO, ..ControlSettings::default() };
    let (catalog, ledger) = (Catalog::new(vec![node_type]), store.rounds().ledger().unwrap());
    State::recover(&catalog, &Policy::default(), settings, ledger, store.now()).unwrap()
}

fn submitted(task: u64) -> Fact {
    let request = Request::new(Millicores::cpus(1), Bytes::gib(1), Bytes::gib(1));
    Fact::Submitted(Submission {
        task: TaskId(task),
        kind: "a".into(),
        request,
        declares_disk: true,
    })
}

impl Rig {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let state = SharedState::new(recover(&store));
        Self { store, state, launches: RefCell::default(), _folder: folder }
    }

    /// Submits one task, and runs the loop until `is_over` says so.
    fn run(&self, inbox: Inbox, is_over: impl FnMut() -> bool) {
        let mut mode =
            Script { due: vec![submitted(1)], is_over, steps: Vec::new(), is_unrecorded: false };
        let (state, store) = (&self.state, &self.store);
        let recorder = Some(Recorder { store, engine: None, registry: None });
        let clock = Clock::Stored(store);
        ControlLoop { state, inbox, clock, recorder, executor: self, mode: &mut mode }.run();
    }
}

impl ActionExecutor for Rig {
    fn execute(&self, action: Action, _now: Duration) {
        if let Action::Call(CloudCall::Launch(_)) = action {
            self.launches.borrow_mut().push(recover(&self.store).totals().nodes);
        }
    }
}

struct Script<F> {
    due: Vec<Fact>,
    is_over: F,
    steps: Vec<Vec<Fact>>,
    /// The latest step has not been recorded yet.
    is_unrecorded: bool,
}

impl<F: FnMut() -> bool> Mode for Script<F> {
    fn on_notice(&mut self, _message: &str) {}

    fn on_interrupt(&mut self) {}

    fn due_facts(&mut self, _now: Duration) -> Vec<Fact> {
        std::mem::take(&mut self.due)
    }

    fn before_step(&mut self, facts: &[Fact]) {
        self.steps.push(facts.to_vec());
        self.is_unrecorded = true;
    }

    fn on_round(&mut self, _round: Round, _actions: &[Action]) {
        self.is_unrecorded = false;
    }

    fn review(&mut self, now: Duration) -> ControlFlow<()> {
        assert!(!self.is_unrecorded, "the mode was asked to review a state that is not stored");
        self.review_unrecorded(now)
    }

    fn review_unrecorded(&mut self, _now: Duration) -> ControlFlow<()> {
        if (self.is_over)() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

#[test]
fn a_launch_is_stored_before_it_is_executed_and_a_receipt_says_so() {
    let (rig, inbox) = (Rig::new(), Inbox::new());
    let receipt = inbox.sender().request_receipt();
    rig.run(inbox, || true);
    assert_eq!(*rig.launches.borrow(), [1]);
    assert_eq!(receipt.try_recv(), Ok(()));
}

#[test]
fn a_round_that_cannot_be_stored_is_not_executed_and_gets_no_receipt() {
    let (rig, inbox) = (Rig::new(), Inbox::new());
    let receipt = inbox.sender().request_receipt();
    rig.store.refuse_writes(true);
    rig.run(inbox, || true);
    assert!(rig.launches.borrow().is_empty() && rig.state.store_failure().is_some());
    assert_eq!(receipt.try_recv(), Err(TryRecvError::Disconnected));
}

#[test]
fn once_the_store_recovers_the_round_is_executed_and_the_facts_that_waited_get_their_step() {
    let (rig, inbox) = (Rig::new(), Inbox::new());
    let (sender, mut reviews) = (inbox.sender(), 0);
    rig.store.refuse_writes(true);
    rig.run(inbox, || {
        reviews += 1;
        match reviews {
            1 => sender.send(submitted(2)),
            2 => rig.store.refuse_writes(false),
            _ => {}
        }
        reviews > 2
    });
    assert_eq!(rig.launches.borrow().first(), Some(&1));
    assert_eq!((rig.state.store_failure(), recover(&rig.store).totals().waiting), (None, 2));
}

#[test]
fn a_modes_facts_follow_all_that_were_sent_even_past_the_limit_of_a_step() {
    let (rig, inbox) = (Rig::new(), Inbox::new());
    let sent = control::REPORTS_IN_A_STEP + 1;
    (0..sent).for_each(|_| inbox.sender().send(Fact::Canceled(TaskId(9))));
    let mut mode = Script {
        due: vec![Fact::AllSubmitted],
        is_over: || true,
        steps: Vec::new(),
        is_unrecorded: false,
    };
    let (state, clock) = (&rig.state, Clock::Since(Instant::now()));
    ControlLoop { state, inbox, clock, recorder: None, executor: &rig, mode: &mut mode }.run();
    let [facts] = mode.steps.try_into().unwrap();
    assert_eq!(facts[sent..], [Fact::AllSubmitted]);
}
