//! Decisions on a state that is built by hand. The simulator tests them together.

use super::{
    buy::{NextGroup, Splitter, can_buy_freely},
    minimum::missing_nodes,
    retry::larger_requests,
    under_limits::{Buyer, plan_first_band, wait_reasons},
};
use crate::{
    control::{
        fixtures::{catalog, request, secs},
        keys::QueueId,
        reason::{Resource, WaitReason},
        state::State,
    },
    model::{Buying, TaskId},
    plan::{NodeCount, Policy},
    units::Bytes,
};

/// A queue of two-cpu tasks, of a kind that is known to take ten minutes.
fn with_queue(tasks: u64, policy: &Policy) -> (State, QueueId) {
    let mut state = State::new(&catalog(), policy, Default::default()).unwrap();
    let kind = state.history.kind_id("align".into());
    for _ in 0..50 {
        state.history.note_completion(
            kind,
            secs(600),
            &Default::default(),
            Default::default(),
            secs(0),
        );
    }
    (1..=tasks).for_each(|id| state.tasks.submit(TaskId(id), kind, request(2), None, secs(0)));
    let queue = state.tasks.queues().next().unwrap().0;
    (state, queue)
}

fn limited_to(nodes: u64) -> Policy {
    Policy { max_nodes: Some(nodes), ..Policy::default() }
}

#[test]
fn a_scatter_fills_the_node_that_is_cheapest_for_each_task_and_the_last_group_stays_open() {
    let (state, queue) = with_queue(8, &Policy::default());
    let mut splitter = Splitter::new(&state, queue).unwrap();
    let Some(NextGroup::Full(first)) = splitter.next_group(&state) else { panic!("no full node") };
    let (quote, _) = &first.nodes[0];
    assert_eq!(state.market.offer(quote.offer).node_type.name, "m.large");
    assert_eq!(quote.placed[0].count, 4);
    assert!(matches!(splitter.next_group(&state), Some(NextGroup::Open(_))));
    assert!(splitter.next_group(&state).is_none());
}

#[test]
fn a_limit_binds_only_when_the_chosen_nodes_would_pass_it() {
    let is_free = |nodes| {
        let (state, queue) = with_queue(8, &limited_to(nodes));
        can_buy_freely(&state, &[queue])
    };
    assert_eq!([1, 2].map(is_free), [false, true]);
}

#[test]
fn under_a_limit_the_plan_stays_within_it() {
    let (state, queue) = with_queue(100, &limited_to(3));
    let plan = plan_first_band(&state, &[queue], Buyer::Others).unwrap();
    assert_eq!(plan.purchase.nodes.iter().map(|(_, count)| count).sum::<u64>(), 3);
}

#[test]
fn a_pause_is_the_reason_for_waiting_whatever_the_limits() {
    let (mut state, queue) = with_queue(1, &limited_to(0));
    assert!(matches!(wait_reasons(&state, &[queue])[0].1, WaitReason::CannotBuy(_)));
    state.market.set_buying(Buying::Paused);
    assert_eq!(wait_reasons(&state, &[queue]), [(queue, WaitReason::BuyingPaused)]);
}

#[test]
fn a_minimum_is_made_up_and_no_further_however_many_tasks_wait() {
    let count = NodeCount { types: "m.small".parse().unwrap(), min: 2, max: None };
    let (state, _) = with_queue(100, &Policy { counts: vec![count], ..Policy::default() });
    let nodes = missing_nodes(&state).unwrap().nodes;
    assert_eq!(nodes.iter().map(|(_, count)| count).sum::<u64>(), 2);
}

#[test]
fn a_retry_tries_twice_the_memory_first() {
    let (state, _) = with_queue(1, &Policy::default());
    let larger = larger_requests(&state, TaskId(1), Resource::Memory);
    let memory: Vec<Bytes> = larger.iter().map(|request| request.memory).collect();
    assert_eq!(memory, [2048, 1536, 1280, 1127].map(Bytes::mib));
}
