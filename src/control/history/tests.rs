//! What the history learns, and what it forgets.

use super::History;
use crate::{
    control::fixtures::secs,
    model::{Measurements, Overhead, Usable},
    plan::OfferId,
    units::{Bytes, Millicores},
};

fn usable(cpus: u64, gib: u64) -> Usable {
    Usable { cpus: Millicores::cpus(cpus), memory: Bytes::gib(gib), local_disk: Bytes::ZERO }
}

#[test]
fn a_type_is_as_small_as_its_smallest_node_until_the_overhead_changes() {
    let mut history = History::default();
    history.note_capacity("m", usable(4, 15));
    assert_eq!(history.note_capacity("m", usable(3, 16)), usable(3, 15));
    assert!(!history.set_overhead(Overhead::default()));
    assert!(history.set_overhead(Overhead { memory: Bytes::mib(1), ..Overhead::default() }));
    assert_eq!(history.note_capacity("m", usable(4, 16)), usable(4, 16));
}

#[test]
fn the_first_boot_sets_the_boot_time_and_later_ones_move_it_a_little() {
    let mut history = History::default();
    history.note_boot(secs(100));
    history.note_boot(secs(180));
    assert_eq!(history.boot_time(), secs(110));
}

#[test]
fn a_disk_is_learned_from_three_peaks_and_is_never_less_than_the_default() {
    let mut history = History::default();
    let kind = history.kind_id("align".into());
    let learned = [10, 30, 20].map(|peak| {
        let measured = Measurements { peak_scratch: Some(Bytes::gib(peak)), ..Default::default() };
        history.note_completion(kind, secs(60), &measured, Default::default(), secs(0));
        history.learned_disk(kind, Bytes::gib(5), 0.5)
    });
    assert_eq!(learned, [None, None, Some(Bytes::gib(61))]);
    assert_eq!(history.learned_disk(kind, Bytes::gib(100), 0.5), None);
}

#[test]
fn a_first_completion_replaces_the_cached_run_time_at_once() {
    let mut history = History::default();
    let kind = history.kind_id("align".into());
    assert!(history.run_time(kind, secs(0)).whole.mean() > 3600.0);
    history.note_completion(kind, secs(10), &Default::default(), Default::default(), secs(0));
    assert!(history.run_time(kind, secs(0)).whole.mean() < 20.0);
}

#[test]
fn a_scatter_counts_as_one_demand_and_fades() {
    let (mut history, offer) = (History::default(), OfferId(0));
    (0..100).for_each(|_| history.note_demand(offer, secs(0)));
    assert_eq!(history.demand_within(offer, secs(180), secs(0)), 1.0);
    assert!(history.demand_within(offer, secs(180), secs(1800)) < 0.001);
}
