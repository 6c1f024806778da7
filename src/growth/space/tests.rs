use super::*;
use crate::{
    growth::{FilesystemMetadata, size_to_ask},
    model::ScratchId,
};

const DISK: Space = Space::Scratch(ScratchId(1));
const SECOND: Duration = Duration::from_secs(1);

/// A writer, a watcher and a cloud, under virtual time.
struct Race {
    watcher: SpaceWatcher,
    settings: GrowthSettings,
    now: Duration,
    size: Bytes,
    used: Bytes,
    /// How long the cloud takes. With none, it never answers.
    delivery: Option<Duration>,
    arrives_at: Option<Duration>,
    /// The use at which each growth was asked for.
    asked_at: Vec<Bytes>,
    held_for: Duration,
    last: Option<Decision>,
}

impl Race {
    fn new(size: Bytes, delivery: Option<Duration>) -> Self {
        Self {
            watcher: SpaceWatcher::new(DISK, delivery.unwrap_or(SECOND)),
            settings: GrowthSettings::default(),
            now: Duration::ZERO,
            size,
            used: Bytes::ZERO,
            delivery,
            arrives_at: None,
            asked_at: Vec::new(),
            held_for: Duration::ZERO,
            last: None,
        }
    }

    /// Writes until `total` is used, and returns false if the disk filled up first.
    fn write_to(&mut self, total: Bytes, per_second: Bytes) -> bool {
        while self.used < total && self.used <= self.size {
            let decision = self.look();
            let pause = decision.look_again_in;
            self.now += pause;
            if decision.hold {
                self.held_for += pause;
            } else {
                self.used = total.min(self.used + scaled(per_second, pause.as_secs_f64()));
            }
        }
        self.last = Some(self.look());
        self.used <= self.size
    }

    fn look(&mut self) -> Decision {
        if self.arrives_at.take_if(|at| *at <= self.now).is_some() {
            self.size = size_to_ask(DISK, self.size, self.size, &self.settings);
            self.watcher.supplied(self.now);
        }
        let decision = self.watcher.look(&reading(self.size, self.used), &self.settings, self.now);
        if decision.ask && self.arrives_at.is_none() {
            self.asked_at.push(self.used);
            self.arrives_at = Some(self.delivery.map_or(Duration::MAX, |delay| self.now + delay));
        }
        decision
    }

    fn cause(&self) -> String {
        self.last.clone().and_then(|decision| decision.full).unwrap().message(None)
    }
}

fn reading(capacity: Bytes, used: Bytes) -> Reading {
    Reading { capacity, used, free: capacity - used, ..Reading::default() }
}

fn first_look(reading: &Reading) -> Decision {
    SpaceWatcher::new(DISK, SECOND).look(reading, &GrowthSettings::default(), Duration::ZERO)
}

#[test]
fn a_steady_writer_gets_half_as_much_again_at_three_quarters_and_is_never_held() {
    let mut race = Race::new(Bytes::gib(100), Some(SECOND * 30));
    assert!(race.write_to(Bytes::gib(160), Bytes::mib(128)));
    assert_eq!(race.asked_at, [Bytes::gib(75), Bytes::mib(115_200)]);
    assert_eq!((race.size, race.held_for), (Bytes::gib(225), Duration::ZERO));
}

#[test]
fn a_threshold_of_point_eight_leaves_a_scratch_alone_until_eighty_percent() {
    let mut race = Race::new(Bytes::gib(100), Some(SECOND));
    race.settings.threshold = 0.8;
    assert!(race.write_to(Bytes::gib(81), Bytes::mib(128)));
    assert_eq!(race.asked_at, [Bytes::gib(80)]);
}

#[test]
fn a_small_scratch_that_is_a_third_full_stays_as_it_is() {
    for per_second in [Bytes::mib(10), Bytes::gib(1)] {
        let mut race = Race::new(Bytes::gib(1), Some(SECOND * 3));
        assert!(race.write_to(Bytes::mib(300), per_second));
        assert_eq!((race.asked_at.len(), race.held_for), (0, Duration::ZERO));
    }
}

#[test]
fn a_fast_writer_on_a_slow_cloud_is_grown_early_enough_not_to_be_held() {
    let mut race = Race::new(Bytes::gib(400), Some(SECOND * 120));
    assert!(race.write_to(Bytes::gib(420), Bytes::gib(1)));
    assert!(race.asked_at[0] < Bytes::gib(290), "{:?}", race.asked_at);
    assert_eq!(race.held_for, Duration::ZERO);
}

#[test]
fn the_fastest_writer_is_held_in_time() {
    let mut race = Race::new(Bytes::gib(1), Some(SECOND * 3));
    assert!(race.write_to(Bytes::gib(8), MAX_WRITE_RATE));
    assert!(race.held_for > SECOND * 10);
}

#[test]
fn one_large_allocation_below_the_threshold_is_not_taken_for_a_fast_writer() {
    let mut race = Race::new(Bytes::gib(100), Some(SECOND * 30));
    assert!(race.write_to(Bytes::gib(70), Bytes::tib(1)));
    assert_eq!(race.asked_at, []);
}

#[test]
fn while_the_cloud_keeps_failing_tasks_are_held_before_the_disk_fills_until_the_limit() {
    let mut race = Race::new(Bytes::gib(100), None);
    assert!(!race.write_to(Bytes::gib(101), Bytes::mib(136)));
    assert!(race.held_for.abs_diff(race.settings.hold_limit) < SECOND);
    assert_eq!(race.cause(), "no more arrived within scratch.hold_limit (15m)");
}

#[test]
fn a_watcher_that_takes_over_a_full_disk_keeps_the_cause_that_its_predecessor_found() {
    let mut race = Race::new(Bytes::gib(1), None);
    assert!(!race.write_to(Bytes::gib(2), Bytes::mib(136)));
    let full = first_look(&reading(race.size, race.size)).full.unwrap();
    assert!(full.message(Some(race.cause())).contains("scratch.hold_limit"));
    assert!(full.message(None).contains("before a hold could stop it"));
}

#[test]
fn a_refusal_ends_the_hold_is_not_asked_again_and_is_the_cause_of_a_full_disk() {
    let (settings, nearly_full) = (GrowthSettings::default(), Bytes::mib(1020));
    let mut watcher = SpaceWatcher::new(DISK, SECOND);
    let look = |watcher: &mut SpaceWatcher, seconds| {
        let decision =
            watcher.look(&reading(Bytes::gib(1), nearly_full), &settings, SECOND * seconds);
        (decision.ask, decision.hold, decision.full.unwrap().message(None))
    };
    assert!(matches!(look(&mut watcher, 0), (true, true, _)));
    assert!(matches!(look(&mut watcher, 1), (false, true, _)));
    assert!(matches!(look(&mut watcher, 6), (true, true, _)), "an unanswered request is repeated");
    watcher.refused("a malformed tag".to_owned());
    assert_eq!(look(&mut watcher, 600), (false, false, "a malformed tag".to_owned()));
    watcher.forget_refusal();
    assert!(matches!(look(&mut watcher, 601), (true, true, _)));
}

#[test]
fn with_growth_off_nothing_is_asked_or_held_and_the_setting_is_named() {
    let mut race = Race::new(Bytes::gib(1), Some(SECOND));
    race.settings.enabled = false;
    assert!(!race.write_to(Bytes::gib(2), Bytes::mib(500)));
    assert_eq!((race.asked_at.len(), race.held_for), (0, Duration::ZERO));
    assert!(race.cause().contains("cluster.instance.hdd.scale.enabled"));
}

#[test]
fn inodes_and_metadata_that_run_out_count_as_full_with_most_bytes_free() {
    let inodes = FilesystemMetadata::Inodes { used: 163_704, free: 0 };
    let metadata = FilesystemMetadata::Metadata { used: Bytes::gib(3), free: Bytes::mib(2) };
    for metadata in [inodes, metadata] {
        let roomy = reading(Bytes::gib(100), Bytes::gib(15));
        let decision = first_look(&Reading { metadata: Some(metadata), ..roomy });
        assert!(decision.ask && decision.hold && decision.full.is_some(), "{decision:?}");
    }
}

#[test]
fn inodes_have_the_same_threshold_as_bytes() {
    let asks = |used| {
        let metadata = Some(FilesystemMetadata::Inodes { used, free: 1_000_000 - used });
        first_look(&Reading { metadata, ..reading(Bytes::gib(100), Bytes::gib(1)) }).ask
    };
    assert_eq!([asks(749_000), asks(750_000)], [false, true]);
}

#[test]
fn other_swap_on_the_machine_spares_a_hold_but_not_the_growth() {
    let spent = Reading { elsewhere: Bytes::gib(8), ..reading(Bytes::gib(1), Bytes::gib(1)) };
    let mut watcher = SpaceWatcher::new(Space::Swap, SECOND);
    let decision = watcher.look(&spent, &GrowthSettings::default(), Duration::ZERO);
    assert_eq!((decision.ask, decision.hold, decision.full), (true, false, None));
}

#[test]
fn looks_are_frequent_only_when_space_is_near() {
    let pause = |used| first_look(&reading(Bytes::gib(100), used)).look_again_in;
    assert_eq!(
        [pause(Bytes::gib(90)), pause(Bytes::mib(101_880))],
        [LONGEST_PAUSE, SHORTEST_PAUSE]
    );
}

#[test]
fn room_that_is_reserved_grows_a_scratch_and_holds_only_tasks_beyond_their_requests() {
    let look = |reserved_mib| {
        let half_full = reading(Bytes::gib(4), Bytes::gib(2));
        let decision = first_look(&Reading { reserved: Bytes::mib(reserved_mib), ..half_full });
        (decision.ask, decision.hold, decision.exempts_within_request)
    };
    assert_eq!(look(1200), (false, false, true));
    assert_eq!(look(2000), (true, true, true));
    assert_eq!(look(2100), (true, true, false));
}

#[test]
fn a_watcher_that_is_told_of_a_fast_writer_asks_at_its_first_look() {
    let asks = |per_second| {
        let mut watcher = SpaceWatcher::new(Space::Scratch(ScratchId(1)), Duration::from_secs(10));
        watcher.assume_rate(per_second, Duration::from_secs(60));
        let (capacity, used) = (Bytes::gib(100), Bytes::gib(70));
        let reading = Reading { capacity, used, free: capacity - used, ..Reading::default() };
        watcher.look(&reading, &GrowthSettings::default(), Duration::from_secs(60)).ask
    };
    assert_eq!([Bytes::mib(1), Bytes::gib(5)].map(asks), [false, true]);
}
