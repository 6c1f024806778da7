//! Wall clocks that jump, and times at which no step runs.

use super::*;

const DAY: i64 = 86_400;

fn one_task(duration: Duration) -> Scenario {
    let rows = [tasks("call", 1, 4, 4, duration)];
    Scenario { faults: scripted(), ..scenario(vec![node_type("only", 4, 8, 20)], rows) }
}

#[test]
fn a_wall_clock_that_jumps_changes_nothing_even_across_a_restart() {
    let scenario = one_task(minutes(30));
    let [true_clock, slow, fast] = [0, -DAY, DAY].map(|error| {
        let mut trial = Trial::new(&scenario);
        trial.run_until(minutes(5));
        trial.run.host.wall_error = error;
        trial.run_until(minutes(10));
        trial.run.host.wall_error = -error;
        trial.run.restart(minutes(2)).unwrap();
        trial.finish()
    });
    assert_eq!([&slow, &fast], [&true_clock; 2]);
}

#[test]
fn a_run_time_is_learned_truly_although_a_reboot_hid_the_time_that_passed() {
    let scenario = one_task(minutes(30));
    let mut trial = Trial::new(&scenario);
    trial.run_until(minutes(5));
    trial.run.host.wall_error = -DAY;
    trial.run.reboot(minutes(60)).unwrap();
    assert_eq!(count(&trial.finish(), TaskState::Complete), 1);
}

#[test]
fn a_new_node_stays_recorded_although_a_reboot_makes_it_seem_a_day_old() {
    let mut scenario = one_task(minutes(30));
    (scenario.faults.listing_lag, scenario.boot_time) = (seconds(100), minutes(5));
    let mut trial = Trial::new(&scenario);
    trial.step();
    trial.step();
    trial.cancel_at(seconds(10), 1);
    trial.run.host.wall_error = DAY;
    trial.run.reboot(seconds(1)).unwrap();
    trial.finish();
    assert_eq!(trial.messages(EventKind::OrphanDeleted), [""; 0]);
}

#[test]
fn a_node_that_joined_while_the_server_slept_is_heard_before_it_is_deleted() {
    let scenario = one_task(minutes(30));
    let mut trial = Trial::new(&scenario);
    // The engine needs a moment to catch up.
    trial.on_facts = Box::new(|facts, now| {
        facts.retain(|fact| now != minutes(60) || !matches!(fact, Fact::Joined { .. }));
    });
    trial.step();
    trial.step();
    trial.run.down_until = minutes(60);
    trial.schedule_at(minutes(60) + seconds(5), SimEvent::Join(crate::model::NodeId(1)));
    assert_eq!(trial.finish().nodes.len(), 1);
}
