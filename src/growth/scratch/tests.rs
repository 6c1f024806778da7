use std::time::Duration;

use super::*;
use crate::{
    growth::{GrowthSettings, Reading, SpaceUpdate, SpaceUpdate::*, pool_reading, time_to_write},
    model::{Attempt, ScratchId, TaskId},
    units::Bytes,
};

const SECOND: Duration = Duration::from_secs(1);
const DELIVERY: Duration = Duration::from_secs(10);

fn attempt(task: u64) -> Attempt {
    Attempt { task: TaskId(task), number: 1 }
}

fn user(task: u64, asked_gib: u64) -> ScratchUser {
    ScratchUser::new(attempt(task), Some(Bytes::gib(asked_gib)), true, true)
}

fn reading(capacity: Bytes, used: Bytes) -> Reading {
    Reading { capacity, used, free: capacity - used, ..Reading::default() }
}

fn watcher(gib: u64, users: impl IntoIterator<Item = ScratchUser>) -> ScratchWatcher {
    let mut watcher = ScratchWatcher::new(ScratchId(1), Bytes::gib(gib), Bytes::mib(2), DELIVERY);
    users.into_iter().for_each(|user| watcher.enter(user));
    watcher
}

/// One round on a scratch of 10 GiB, whose tasks 1, 2… have written these amounts.
fn round(watcher: &mut ScratchWatcher, used_mib: &[u64], now: Duration) -> Vec<Effect> {
    let total = Bytes::mib(used_mib.iter().sum());
    watcher.set_sizes((1..).zip(used_mib).map(|(n, &it)| (attempt(n), Bytes::mib(it))), total, now);
    watcher.look(Some(&reading(Bytes::gib(10), total)), &GrowthSettings::default(), now);
    watcher.finish_round(now);
    watcher.take_effects()
}

fn reports<const N: usize>(updates: [SpaceUpdate; N]) -> Vec<Effect> {
    updates.map(Effect::Report).into()
}

#[test]
fn a_short_scratch_asks_holds_repeats_and_gives_up_but_goes_on_asking() {
    let (mut watcher, wanted) = (watcher(10, [user(1, 10)]), || Wanted(Bytes::gib(15)));
    let mut at = |seconds| round(&mut watcher, &[10_000], SECOND * seconds);
    assert_eq!(at(0), reports([wanted(), Held(true)]));
    assert_eq!(at(4), []);
    assert_eq!(at(5), reports([wanted()]));
    let timeout = Stuck("no more arrived within scratch.hold_limit (15m)".to_owned());
    assert_eq!(at(900), reports([wanted(), timeout, Held(false)]));
    assert_eq!(at(905), reports([wanted()]));
}

#[test]
fn new_space_is_reported_before_the_release_and_a_repeated_supply_changes_nothing() {
    let mut watcher = watcher(5, [user(1, 5)]);
    let settings = GrowthSettings::default();
    watcher.look(Some(&reading(Bytes::gib(5), Bytes::mib(5000))), &settings, Duration::ZERO);
    watcher.finish_round(Duration::ZERO);
    assert!(watcher.take_effects().contains(&Effect::Report(Held(true))));
    watcher.supplied(Bytes::gib(10), None, SECOND);
    assert_eq!(
        round(&mut watcher, &[5000], SECOND),
        reports([Usable(Bytes::gib(10)), Held(false)])
    );

    watcher.refused("no".to_owned());
    watcher.supplied(Bytes::gib(10), None, SECOND);
    assert_eq!(round(&mut watcher, &[10_000], SECOND * 2), reports([Usable(Bytes::gib(10))]));
}

#[test]
fn only_the_task_beyond_its_request_is_held_while_the_others_have_their_room() {
    let mut watcher = watcher(10, [user(1, 2), user(2, 6)]);
    let effects = round(&mut watcher, &[4000, 0], Duration::ZERO);
    assert_eq!(effects, reports([Wanted(Bytes::gib(15)), Held(true)]));
    assert_eq!([1, 2].map(|task| watcher.must_stop(attempt(task), SECOND)), [true, false]);
}

#[test]
fn without_growth_a_task_that_has_the_room_of_others_is_ended_while_they_are_paused() {
    let mut watcher = watcher(10, [user(1, 2), user(2, 6)]);
    watcher.refused("no".to_owned());
    assert_eq!(round(&mut watcher, &[5000, 0], Duration::ZERO), []);
    assert_eq!([1, 2].map(|task| watcher.must_stop(attempt(task), SECOND)), [false, true]);
    assert_eq!(round(&mut watcher, &[5000, 0], TIME_TO_FAIL), [Effect::End(attempt(1))]);
    let usage = watcher.leave(attempt(1), None, &GrowthSettings::default(), TIME_TO_FAIL).unwrap();
    assert_eq!(usage.out_of_disk.unwrap(), "no, and other tasks have asked for the rest");
    round(&mut watcher, &[0, 0], TIME_TO_FAIL);
    assert!(!watcher.must_stop(attempt(2), TIME_TO_FAIL));
}

#[test]
fn a_full_scratch_is_checked_for_the_tasks_that_were_running() {
    let mut watcher = watcher(10, [user(1, 5), user(2, 5)]);
    watcher.refused("no".to_owned());
    watcher.set_frozen(attempt(2), true);
    let effects = round(&mut watcher, &[5120, 5120], Duration::ZERO);
    assert_eq!(effects, [Effect::CheckFull(vec![attempt(1)])]);
    assert!(watcher.must_stop(attempt(1), SECOND));
    watcher.checked(&[attempt(1)], &GrowthSettings::default(), SECOND);
    assert_eq!(round(&mut watcher, &[5120, 5120], SECOND), [Effect::End(attempt(1))]);
    assert!(
        watcher.usage(attempt(1)).unwrap().was_denied && !watcher.must_stop(attempt(1), SECOND)
    );
}

#[test]
fn a_new_task_that_may_lack_room_waits_until_its_neighbours_are_measured() {
    let mut watcher = watcher(10, [user(1, 2), user(2, 6)]);
    let half_full = reading(Bytes::gib(10), Bytes::gib(5));
    watcher.look(Some(&half_full), &GrowthSettings::default(), SECOND);
    assert_eq!(watcher.take_effects(), [Effect::Measure(vec![attempt(1), attempt(2)])]);
    assert!(watcher.must_stop(attempt(2), SECOND));
    watcher.measured([(attempt(1), Bytes::gib(2)), (attempt(2), Bytes::gib(3))], SECOND);
    assert!(watcher.is_due(SECOND) && !watcher.must_stop(attempt(2), SECOND));
}

#[test]
fn a_successor_reports_that_nothing_is_held_and_a_closed_watcher_releases() {
    let mut watcher = watcher(10, [user(1, 10).resumed(DiskUsage::default())]);
    watcher.forget_reported_hold();
    assert_eq!(round(&mut watcher, &[0], Duration::ZERO), reports([Held(false)]));
    assert!(round(&mut watcher, &[10_000], SECOND).contains(&Effect::Report(Held(true))));
    watcher.close();
    assert_eq!(round(&mut watcher, &[10_000], SECOND), reports([Held(false)]));
}

/// Runs tasks, each with a request in GiB and a rate in MiB a second, on 10 GiB that never grow.
/// Returns each effect with its time, up to a full scratch or the end of a task, and the rounds.
fn replay(tasks: &[(u64, f64)], skips_rounds: bool) -> (Vec<(Duration, Effect)>, usize) {
    let settings = GrowthSettings { hold_limit: SECOND * 22, ..GrowthSettings::default() };
    let mut watcher = watcher(10, (1..).zip(tasks).map(|(task, &(asked, _))| user(task, asked)));
    let (mut written, mut now) = (vec![0.0_f64; tasks.len()], Duration::ZERO);
    let (mut effects, mut rounds) = (Vec::<(Duration, Effect)>::new(), 0);
    loop {
        let sizes = (1..).zip(&written).map(|(task, &it)| (attempt(task), Bytes::new(it as u64)));
        let reading = reading(Bytes::gib(10), sizes.clone().map(|(_, size)| size).sum());
        let has_ended = effects.iter().any(|(_, effect)| matches!(effect, Effect::End(_)));
        if reading.free < Bytes::mib(2) || has_ended {
            return (effects, rounds);
        }
        watcher.set_sizes(sizes, reading.used, now);
        watcher.look(Some(&reading), &settings, now);
        watcher.finish_round(now);
        effects.extend(watcher.take_effects().into_iter().map(|effect| (now, effect)));
        let rate = |(task, &(_, mib)): (u64, &(u64, f64))| {
            let is_stopped = watcher.must_stop(attempt(task), now);
            (attempt(task), if is_stopped { 0.0 } else { mib * f64::from(1 << 20) })
        };
        let rates: Vec<_> = (1..).zip(tasks).map(rate).collect();
        let pause = if skips_rounds {
            let to_full = time_to_write(reading.free, rates.iter().map(|(_, rate)| rate).sum());
            let to_change = watcher.next_change(rates.iter().copied(), &settings, now);
            to_change.into_iter().chain(to_full).min().unwrap()
        } else {
            watcher.next_look() - now
        };
        for (written, (_, rate)) in written.iter_mut().zip(rates) {
            *written += rate * pause.as_secs_f64();
        }
        (now, rounds) = (now + pause, rounds + 1);
    }
}

#[test]
fn skipping_to_the_next_change_has_the_effects_of_looking_whenever_it_is_due() {
    for tasks in [
        &[(10, 50.0)][..],
        &[(10, 900.0)],
        &[(2, 100.0), (6, 10.0)],
        &[(1, 300.0), (1, 40.0), (7, 0.0)],
    ] {
        let [(polled, all_rounds), (skipped, rounds)] = [false, true].map(|it| replay(tasks, it));
        // Polling notices each repeat a little late, so their number can differ.
        let [polled, skipped] = [polled, skipped].map(|mut effects| {
            let mut requests = 0;
            effects.retain(|(_, effect)| {
                let is_request = matches!(effect, Effect::Report(Wanted(_)));
                requests += usize::from(is_request);
                !is_request || requests == 1
            });
            effects
        });
        assert!(polled.len() >= 4 && polled.len() == skipped.len(), "{polled:?} {skipped:?}");
        for ((at, effect), (skipped_at, skipped_effect)) in polled.iter().zip(&skipped) {
            let is_same = effect == skipped_effect && at.abs_diff(*skipped_at) < SECOND;
            assert!(is_same, "{tasks:?}: {polled:?} {skipped:?}");
        }
        assert!(rounds * 10 < all_rounds, "{tasks:?}: {rounds} of {all_rounds}");
    }
}

#[test]
fn a_watcher_could_act_near_the_threshold_or_under_a_fast_writer() {
    let could_act = |gib, rate| {
        let (writes, settings) = ((Bytes::gib(gib), rate), GrowthSettings::default());
        ScratchWatcher::could_act(ScratchId(1), Bytes::gib(100), writes, DELIVERY, &settings)
    };
    assert_eq!([could_act(74, 1e6), could_act(75, 1e6), could_act(74, 5e9)], [false, true, true]);
}

#[test]
fn no_files_at_the_end_are_a_peak_of_nothing_only_for_a_task_without_a_runner() {
    let plain = ScratchUser::new(attempt(2), Some(Bytes::gib(1)), false, true);
    let mut watcher = watcher(10, [user(1, 1), plain]);
    let peaks = [1, 2].map(|task| {
        watcher.note_last_size(attempt(task), Bytes::ZERO);
        watcher.usage(attempt(task)).unwrap().shared_peak
    });
    assert_eq!(peaks, [None, Some(Bytes::ZERO)]);
}

/// A pool of 10 GiB that has been refused growth, with tasks that have asked for 4 GiB each.
fn refused_pool(tasks: u64) -> ScratchWatcher {
    let mut watcher = ScratchWatcher::of_pool(ScratchId(1), Bytes::gib(10), DELIVERY);
    (1..=tasks).for_each(|task| watcher.enter(user(task, 4)));
    watcher.refused("no".to_owned());
    watcher
}

/// One round on that pool while writes wait, with these sizes of its tasks' volumes.
fn blocked_round(watcher: &mut ScratchWatcher, used_gib: &[u64], seconds: u32) -> Vec<Effect> {
    let (full, now) = (Bytes::gib(10), SECOND * seconds);
    watcher.set_sizes((1..).zip(used_gib).map(|(n, &it)| (attempt(n), Bytes::gib(it))), full, now);
    let reading = Reading { is_blocked: true, ..reading(full, full) };
    watcher.look(Some(&reading), &GrowthSettings::default(), now);
    watcher.finish_round(now);
    watcher.take_effects()
}

#[test]
fn a_blocked_pool_ends_only_the_task_that_is_furthest_beyond_its_request() {
    let mut watcher = refused_pool(2);
    assert_eq!(blocked_round(&mut watcher, &[4, 6], 0), []);
    assert_eq!(blocked_round(&mut watcher, &[4, 6], 3), [Effect::End(attempt(2))]);
    // Its space is not back yet, which is no reason to end another.
    for seconds in [4, 30] {
        assert_eq!(blocked_round(&mut watcher, &[4, 6], seconds), []);
    }
    assert!(!watcher.usage(attempt(1)).unwrap().was_denied);
    assert_eq!(watcher.usage(attempt(2)).unwrap().shared_peak, Some(Bytes::gib(6)));
}

#[test]
fn a_blocked_pool_with_no_task_to_blame_is_given_up_after_a_minute() {
    let mut watcher = refused_pool(1);
    for seconds in [0, 59] {
        assert_eq!(blocked_round(&mut watcher, &[1], seconds), []);
    }
    let all = [Effect::Report(Failed), Effect::Fail, Effect::End(attempt(1))];
    assert_eq!(blocked_round(&mut watcher, &[1], 60), all);
    assert_eq!(blocked_round(&mut watcher, &[1], 61), []);
}

#[test]
fn a_blocked_pool_with_no_task_asks_and_reports_a_hold_and_is_limited_only_once_refused() {
    let mut watcher = ScratchWatcher::of_pool(ScratchId(1), Bytes::gib(10), DELIVERY);
    assert_eq!(blocked_round(&mut watcher, &[], 0), reports([Wanted(Bytes::gib(15)), Held(true)]));
    assert_eq!(blocked_round(&mut watcher, &[], 600), reports([Wanted(Bytes::gib(15))]));
    assert_eq!(watcher.shared_limit(&GrowthSettings::default()), None);
    watcher.refused("no".to_owned());
    assert_eq!(watcher.shared_limit(&GrowthSettings::default()), Some(Bytes::ZERO));
}

#[test]
fn a_pool_at_its_largest_is_limited_before_it_asks() {
    let settings = GrowthSettings { max_size: Bytes::gib(10), ..GrowthSettings::default() };
    let is_limited = [9, 10].map(|gib| {
        let mut watcher = ScratchWatcher::of_pool(ScratchId(1), Bytes::gib(gib), DELIVERY);
        watcher.look(Some(&pool_reading(Bytes::gib(gib), Bytes::ZERO, false)), &settings, SECOND);
        assert_eq!(watcher.take_effects(), []);
        watcher.shared_limit(&settings).is_some()
    });
    assert_eq!(is_limited, [false, true]);
}

#[test]
fn a_pool_grows_below_its_threshold_before_its_shared_volume_takes_what_a_task_asked_for() {
    let asks = |shared_mib| {
        let mut watcher = ScratchWatcher::of_pool(ScratchId(1), Bytes::gib(10), DELIVERY);
        watcher.enter(user(1, 6));
        let shared = Bytes::mib(shared_mib);
        watcher.set_shared_size(shared);
        watcher.set_sizes([(attempt(1), Bytes::ZERO)], shared, SECOND);
        watcher.look(Some(&reading(Bytes::gib(10), shared)), &GrowthSettings::default(), SECOND);
        watcher.take_effects().contains(&Effect::Report(Wanted(Bytes::gib(15))))
    };
    assert_eq!([3500, 3900].map(asks), [false, true]);
}
