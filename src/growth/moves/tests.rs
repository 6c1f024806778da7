use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::model::ScratchId;

const DAY: Duration = Duration::from_hours(24);

fn scratch(sizes_gib: &[u64]) -> Growable<'static> {
    let volume = |(&size, id)| GrowableVolume {
        id: VolumeId(id),
        size: Bytes::gib(size),
        enlarged_at: &[],
        may_enlarge: true,
    };
    Growable {
        space: Space::Scratch(ScratchId(1)),
        local_disk: Bytes::ZERO,
        volumes: sizes_gib.iter().zip(1..).map(volume).collect(),
        free_attachments: 20,
        dollars_left: Dollars::new(u64::MAX),
    }
}

fn fixed_size(sizes_gib: &[u64]) -> Growable<'static> {
    let mut growable = scratch(sizes_gib);
    growable.volumes.iter_mut().for_each(|volume| volume.may_enlarge = false);
    growable
}

fn grow(growable: &Growable<'_>, gib: u64, settings: &GrowthSettings) -> Result<Move, Bound> {
    next_move(growable, Bytes::gib(gib), &VolumeType::gp3(), settings, DAY)
}

fn enlarge(volume: u64, gib: u64) -> Result<Move, Bound> {
    Ok(Move::Enlarge { volume: VolumeId(volume), to: Bytes::gib(gib) })
}

fn attach(gib: u64) -> Result<Move, Bound> {
    Ok(Move::Attach { size: Bytes::gib(gib) })
}

#[test]
fn a_volume_is_enlarged_where_the_cloud_allows_it_and_joined_by_another_where_not() {
    let settings = GrowthSettings::default();
    assert_eq!(grow(&scratch(&[100]), 150, &settings), enlarge(1, 150));
    assert_eq!(grow(&fixed_size(&[100]), 150, &settings), attach(50));
    let never = VolumeType { enlarging: Enlarging::Never, ..VolumeType::gp3() };
    assert_eq!(next_move(&scratch(&[100]), Bytes::gib(150), &never, &settings, DAY), attach(50));
}

#[test]
fn a_spent_allowance_means_attaching_until_its_window_has_passed() {
    let (recent, one_lapsed) = ([1, 2, 3, 4], [0, 2, 3, 4]);
    for (hours, expected) in [(recent, attach(50)), (one_lapsed, enlarge(1, 150))] {
        let times = hours.map(Duration::from_hours);
        let mut growable = scratch(&[100]);
        growable.volumes[0].enlarged_at = &times;
        assert_eq!(grow(&growable, 150, &GrowthSettings::default()), expected);
    }
}

#[test]
fn a_volume_is_not_enlarged_across_azures_size_boundary() {
    let bounded =
        VolumeType { enlarging: Enlarging::NotAcross(Bytes::tib(4)), ..VolumeType::gp3() };
    let grow = |growable, gib| {
        next_move(&growable, Bytes::gib(gib), &bounded, &GrowthSettings::default(), DAY)
    };
    assert_eq!(grow(scratch(&[3000]), 4096), enlarge(1, 4096));
    assert_eq!(grow(scratch(&[3000]), 4500), attach(1500));
    assert_eq!(grow(Growable { free_attachments: 0, ..scratch(&[3000]) }, 4500), enlarge(1, 4096));
    assert_eq!(grow(scratch(&[4096, 5000]), 10_096), enlarge(2, 6000));
}

#[test]
fn steps_get_larger_as_slots_run_short() {
    let step = |free_attachments| {
        let growable = Growable { free_attachments, ..fixed_size(&[120]) };
        grow(&growable, 180, &GrowthSettings::default())
    };
    let expected = [attach(60), attach(80), attach(120), attach(240), Err(Bound::Attachments)];
    assert_eq!([4, 3, 2, 1, 0].map(step), expected);
}

#[test]
fn the_smallest_step_never_passes_the_largest_size() {
    let settings = GrowthSettings {
        min_volume: Some(Bytes::gib(10)),
        max_size: Bytes::gib(25),
        ..GrowthSettings::default()
    };
    assert_eq!(grow(&fixed_size(&[10]), 15, &settings), attach(10));
    assert_eq!(grow(&fixed_size(&[10, 10]), 30, &settings), attach(5));
    assert_eq!(grow(&scratch(&[25]), 38, &settings), Err(Bound::Size(Bytes::gib(25))));
}

#[test]
fn a_volume_near_its_largest_size_is_filled_up_only_when_none_can_be_attached() {
    let settings = GrowthSettings { max_volume: Bytes::gib(110), ..GrowthSettings::default() };
    assert_eq!(grow(&scratch(&[100]), 150, &settings), attach(50));
    let no_slots = Growable { free_attachments: 0, ..scratch(&[100]) };
    assert_eq!(grow(&no_slots, 150, &settings), enlarge(1, 110));
}

#[test]
fn a_step_shrinks_to_what_the_hourly_limit_leaves() {
    let settings = GrowthSettings::default();
    let dollars_left = VolumeType::gp3().hourly_price(Bytes::gib(20));
    assert_eq!(grow(&Growable { dollars_left, ..fixed_size(&[100]) }, 150, &settings), attach(20));
    assert_eq!(
        grow(&Growable { dollars_left, ..scratch(&[100]) }, 150, &settings),
        enlarge(1, 120)
    );
    let spent = Growable { dollars_left: Dollars::ZERO, ..scratch(&[100]) };
    assert_eq!(grow(&spent, 150, &settings), Err(Bound::Cost));
}

#[test]
fn a_tiny_volume_is_enlarged_to_a_size_that_btrfs_accepts_or_not_at_all() {
    let mut tiny = scratch(&[1]);
    tiny.volumes[0].size = Bytes::mib(128);
    let grow = |max_size| {
        let settings = GrowthSettings { max_size, ..GrowthSettings::default() };
        next_move(&tiny, Bytes::mib(192), &VolumeType::sparse_file(), &settings, DAY)
    };
    assert_eq!(grow(Bytes::gib(1)), Ok(Move::Enlarge { volume: VolumeId(1), to: Bytes::mib(256) }));
    assert_eq!(grow(Bytes::mib(200)), Err(Bound::Size(Bytes::mib(200))));
}

#[test]
fn a_bound_names_its_setting() {
    let default = GrowthSettings::default;
    for (settings, key) in [
        (GrowthSettings { enabled: false, ..default() }, "scale.enabled"),
        (GrowthSettings { max_size: Bytes::gib(150), ..default() }, "scale.max.size (150 GiB)"),
        (GrowthSettings { max_devices: 2, ..default() }, "scale.max.devices (2)"),
        (GrowthSettings { max_volume: Bytes::mib(10), ..default() }, "disk.max.size (10 MiB)"),
    ] {
        let message = grow(&fixed_size(&[100, 50]), 225, &settings).unwrap_err().to_string();
        assert!(message.contains(key), "{message}");
    }
}

#[test]
fn swap_gets_a_volume_the_size_of_the_first_whatever_the_disk_settings() {
    let swap = Growable { space: Space::Swap, ..scratch(&[8, 8]) };
    let settings = GrowthSettings { enabled: false, max_devices: 1, ..GrowthSettings::default() };
    assert_eq!(grow(&swap, 100, &settings), attach(8));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_move_adds_space_within_every_bound(
        sizes in prop::collection::vec(1..300_u64, 1..5),
        may_enlarge: bool,
        more in 1..500_u64,
        (free_attachments, max_devices) in (0..6_u64, 1..8_usize),
        (max_size_mib, max_volume_mib) in (1..1_500_000_u64, 1..400_000_u64),
        min_volume_mib in prop::option::of(1..50_000_u64),
        microdollars in 0..50_000_u64,
    ) {
        let base = if may_enlarge { scratch(&sizes) } else { fixed_size(&sizes) };
        let growable = Growable { free_attachments, dollars_left: Dollars::new(microdollars), ..base };
        let settings = GrowthSettings {
            max_devices,
            max_size: Bytes::mib(max_size_mib),
            max_volume: Bytes::mib(max_volume_mib),
            min_volume: min_volume_mib.map(Bytes::mib),
            ..GrowthSettings::default()
        };
        let (before, after) = match grow(&growable, sizes.iter().sum::<u64>() + more, &settings) {
            Err(_) => return Ok(()),
            Ok(Move::Enlarge { volume, to }) => {
                prop_assert!(may_enlarge);
                (Bytes::gib(sizes[volume.0 as usize - 1]), to)
            }
            Ok(Move::Attach { size }) => {
                prop_assert!(free_attachments > 0 && sizes.len() < max_devices);
                (Bytes::ZERO, size)
            }
        };
        let gp3 = VolumeType::gp3();
        prop_assert!(before < after && after <= settings.max_volume);
        prop_assert_eq!(gp3.round_up(after), Some(after));
        prop_assert!(growable.size() + after - before <= settings.max_size);
        prop_assert!(gp3.hourly_price(after) - gp3.hourly_price(before) <= growable.dollars_left);
    }
}
