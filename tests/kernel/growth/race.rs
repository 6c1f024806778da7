//! Tasks that write at full speed while the cloud is slow, and tasks that need no growth.

use super::{BY_ATTACHING, GROWTH_OFF, SLOW_CLOUD, load};
use crate::{
    common::{programs::write_script, wait::shell_until},
    support::{Outcome, Rig},
};

/// Runs `load` once, or `SNUGFIT_TEST_REPEATS` times, and expects only growth events of the kind
/// `grown`.
fn survives(arguments: &str, options: &str, [grown, other]: [&str; 2]) {
    let repeats =
        std::env::var("SNUGFIT_TEST_REPEATS").map_or(1, |it| it.parse().expect("a count"));
    for _ in 0..repeats {
        let rig = Rig::new();
        let options = format!("--json --disk 1GiB {SLOW_CLOUD} {options}");
        let outcome = rig.run(&options, &load(arguments)).keeps_its_data();
        assert!(outcome.events(grown).len() >= 2 && outcome.events(other).is_empty());
        assert_eq!(outcome.events("task-held").len(), outcome.events("task-released").len());
        rig.assert_nothing_is_left();
    }
}

macro_rules! race {
    ($name:ident, $load:literal) => {
        mod $name {
            use super::*;

            #[test]
            #[ignore = "needs root"]
            fn finishes_by_enlarging() {
                survives($load, "", ["disk-grown", "disk-attached"]);
            }

            #[test]
            #[ignore = "needs root"]
            fn finishes_by_attaching() {
                survives($load, BY_ATTACHING, ["disk-attached", "disk-grown"]);
            }

            #[test]
            #[ignore = "needs root"]
            fn fails_with_growth_off_and_names_the_setting() {
                let outcome = Rig::new().run(&format!("--disk 1GiB {GROWTH_OFF}"), &load($load));
                outcome.exits(1).says(&["out of disk", "cluster.instance.hdd.scale.enabled"]);
            }
        }
    };
}

race!(one_writer, "writers 1 3072");
race!(four_writers, "writers 4 768");
race!(small_files, "small-files");

#[test]
#[ignore = "needs root"]
fn the_smallest_scratch_grows_by_enlarging_or_attaching() {
    for options in ["", BY_ATTACHING] {
        let options = format!("--json --disk 10MiB {options}");
        Rig::new().run(&options, &load("writers 1 400")).keeps_its_data();
    }
}

#[test]
#[ignore = "needs root"]
fn a_btrfs_that_at_first_has_no_room_to_grow_is_asked_again() {
    let refuse_once = r#"#!/bin/sh
        if [ "$2" != show ] && mkdir "$0.refused"; then echo No space left >&2; exit 1; fi
        PATH=${PATH#*:} exec btrfs "$@""#;
    for (options, grown) in [("", "disk-grown"), (BY_ATTACHING, "disk-attached")] {
        let rig = Rig::new();
        write_script(&rig.path().join("btrfs"), refuse_once);
        let script = load("writers 1 1200");
        let mut run = rig.script(&format!("--json --disk 1GiB {options}"), &script);
        run.env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", rig.path().display()));
        let outcome = Outcome::of(&mut run).exits(0);
        assert!(rig.path().join("btrfs.refused").exists());
        assert!(!outcome.events(grown).is_empty() && outcome.events("growth-failed").is_empty());
    }
}

#[test]
#[ignore = "needs root"]
fn a_task_can_write_all_that_it_asked_for_with_growth_off() {
    // The files' metadata must not come out of the request.
    for mib in [10, 200, 1024, 2300, 40_000] {
        let script = format!(
            "cd $TMPDIR; seq 20000 | xargs touch; sync -f .
            head -c {}M /dev/zero > written; fallocate -l {}M allocated",
            mib.min(1024) - 1,
            mib - mib.min(1024) + 1
        );
        Rig::new().run(&format!("--disk {mib}MiB {GROWTH_OFF}"), &script).exits(0);
    }
}

#[test]
#[ignore = "needs root"]
fn data_cannot_take_the_room_that_new_files_need() {
    let script = "cd $TMPDIR; head -c $(($(stat -fc '%a * %S' .) - (4 << 20))) /dev/zero > data
        sync -f .; seq 30000 | xargs touch";
    Rig::new().run(&format!("--disk 200MiB {GROWTH_OFF}"), script).exits(0);
}

/// Fills the scratch to each of `steps`, in percent of its first size. At a step that ends in `+`,
/// the task waits for the scratch to grow.
///
/// Time is the input here: the task stays at each step for three of the agent's longest intervals,
/// because use that passes a level between two readings need not cause growth.
fn fill_in_steps(options: &str, steps: &str) -> Vec<String> {
    let grown = shell_until("[ $step = $share ] || [ $(stat -fc %b .) != $blocks ]");
    let script = format!(
        "cd $TMPDIR; percent=$(($(stat -f -c '%b * %S' .) / 100)); reached=0
        for step in {steps}; do
            blocks=$(stat -fc %b .); share=${{step%+}}
            fallocate -l $(((share - reached) * percent)) $share; reached=$share
            {grown}
            sleep 1.5
        done"
    );
    let outcome = Rig::new().run(&format!("--json {options}"), &script).exits(0);
    outcome.events("disk-grown")
}

#[test]
#[ignore = "needs root"]
fn a_scratch_grows_by_half_each_time_it_is_three_quarters_full() {
    assert_eq!(fill_in_steps("--node-storage 100", "73"), [""; 0]);
    let grown = fill_in_steps("--node-storage 100", "76+ 110 114+");
    assert!(grown.len() == 2 && grown[0].contains("100 GiB to 150 GiB"), "{grown:?}");
    assert!(grown[1].contains("150 GiB to 225 GiB"), "{grown:?}");
}

#[test]
#[ignore = "needs root"]
fn a_threshold_of_point_eight_means_eighty_percent() {
    let options = "--node-storage 100 --set cluster.instance.hdd.scale.threshold.ratio=0.8";
    assert_eq!(fill_in_steps(options, "9 78").len(), 0);
    assert_eq!(fill_in_steps(options, "81+").len(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_small_scratch_that_is_slowly_filled_to_a_third_is_left_alone() {
    // Time is the input here: the sleep sets the rate of writing.
    let script = "for file in $(seq 30); do head -c 10M /dev/zero > $TMPDIR/$file; sleep 0.1; done";
    let outcome = Rig::new().run(&format!("--json --disk 1GiB {SLOW_CLOUD}"), script).exits(0);
    assert_eq!([outcome.events("disk-grown"), outcome.events("task-held")], [[""; 0]; 2]);
}
