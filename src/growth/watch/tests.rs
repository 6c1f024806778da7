use super::*;
use crate::{growth::size_to_ask, model::ScratchId};

const DISK: Space = Space::Scratch(ScratchId(1));
const SECOND: Duration = Duration::from_secs(1);

/// A writer, a watch and a cloud, under virtual time.
struct Race {
    watch: Watch,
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
    last: Option<Verdict>,
}

impl Race {
    fn new(size: Bytes, delivery: Option<Duration>) -> Self {
        Self {
            watch: Watch::new(DISK, delivery.unwrap_or(SECOND)),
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
            let verdict = self.look();
            let pause = verdict.look_again_in;
            self.now += pause;
            if verdict.hold {
                self.held_for += pause;
            } else {
                self.used = total.min(self.used + scaled(per_second, pause.as_secs_f64()));
            }
        }
        self.last = Some(self.look());
        self.used <= self.size
    }

    fn look(&mut self) -> Verdict {
        if self.arrives_at.take_if(|at| *at <= self.now).is_some() {
            self.size = size_to_ask(DISK, self.size, self.size, &self.settings);
            self.watch.supplied(self.now);
        }
        let verdict = self.watch.look(&reading(self.size, self.used), &self.settings, self.now);
        if verdict.ask && self.arrives_at.is_none() {
            self.asked_at.push(self.used);
            self.arrives_at = Some(self.delivery.map_or(Duration::MAX, |delay| self.now + delay));
        }
        verdict
    }

    fn cause(&self) -> String {
        self.last.clone().and_then(|verdict| verdict.full).unwrap().cause(None)
    }
}

fn reading(capacity: Bytes, used: Bytes) -> Reading {
    Reading { capacity, used, free: capacity - used, ..Reading::default() }
}

fn first_look(reading: &Reading) -> Verdict {
    Watch::new(DISK, SECOND).look(reading, &GrowthSettings::default(), Duration::ZERO)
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
    assert!(race.write_to(Bytes::gib(8), FASTEST));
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
fn a_watch_that_takes_over_a_full_disk_keeps_the_cause_that_its_predecessor_found() {
    let mut race = Race::new(Bytes::gib(1), None);
    assert!(!race.write_to(Bytes::gib(2), Bytes::mib(136)));
    let full = first_look(&reading(race.size, race.size)).full.unwrap();
    assert!(full.cause(Some(race.cause())).contains("scratch.hold_limit"));
    assert!(full.cause(None).contains("before a hold could stop it"));
}

#[test]
fn a_refusal_ends_the_hold_is_not_asked_again_and_is_the_cause_of_a_full_disk() {
    let (settings, nearly_full) = (GrowthSettings::default(), Bytes::mib(1020));
    let mut watch = Watch::new(DISK, SECOND);
    let look = |watch: &mut Watch, seconds| {
        let verdict = watch.look(&reading(Bytes::gib(1), nearly_full), &settings, SECOND * seconds);
        (verdict.ask, verdict.hold, verdict.full.unwrap().cause(None))
    };
    assert!(matches!(look(&mut watch, 0), (true, true, _)));
    assert!(matches!(look(&mut watch, 1), (false, true, _)));
    assert!(matches!(look(&mut watch, 6), (true, true, _)), "an unanswered wish is repeated");
    watch.refused("a malformed tag".to_owned());
    assert_eq!(look(&mut watch, 600), (false, false, "a malformed tag".to_owned()));
    watch.reconsider();
    assert!(matches!(look(&mut watch, 601), (true, true, _)));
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
    for books in [inodes, metadata] {
        let roomy = reading(Bytes::gib(100), Bytes::gib(15));
        let verdict = first_look(&Reading { metadata: Some(books), ..roomy });
        assert!(verdict.ask && verdict.hold && verdict.full.is_some(), "{verdict:?}");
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
    let mut watch = Watch::new(Space::Swap, SECOND);
    let verdict = watch.look(&spent, &GrowthSettings::default(), Duration::ZERO);
    assert_eq!((verdict.ask, verdict.hold, verdict.full), (true, false, None));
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
fn room_that_is_reserved_grows_a_scratch_and_holds_only_those_that_overdraw() {
    let look = |reserved_mib| {
        let half_full = reading(Bytes::gib(4), Bytes::gib(2));
        let verdict = first_look(&Reading { reserved: Bytes::mib(reserved_mib), ..half_full });
        (verdict.ask, verdict.hold, verdict.spares_modest)
    };
    assert_eq!(look(1200), (false, false, true));
    assert_eq!(look(2000), (true, true, true));
    assert_eq!(look(2100), (true, true, false));
}
