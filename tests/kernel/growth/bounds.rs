//! When no more space is available, the task fails with the reason.

use super::{BY_ATTACHING, load};
use crate::{
    common::wait::shell_until,
    support::{Outcome, Rig},
};

fn fails_naming(options: &str, reason: &str) {
    let rig = Rig::new();
    let outcome = rig.run(&format!("--json --disk 512MiB {options}"), &load("writers 1 3072"));
    let outcome = outcome.exits(1);
    for kind in ["growth-failed", "task-failed"] {
        let events = outcome.events(kind);
        assert!(events.len() == 1 && events[0].contains(reason), "{kind}: {events:?}");
    }
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn the_largest_size_is_named() {
    fails_naming("--set cluster.instance.hdd.scale.max.size=1", "scale.max.size (1 GiB)");
}

#[test]
#[ignore = "needs root"]
fn the_most_devices_are_named() {
    let options = format!("{BY_ATTACHING} --set cluster.instance.hdd.scale.max.devices=2");
    fails_naming(&options, "scale.max.devices (2)");
}

#[test]
#[ignore = "needs root"]
fn a_hold_ends_at_its_time_limit() {
    let options = "--set scratch.hold_limit=1s --set cloud.local.disk_delay=10s";
    fails_naming(options, "scratch.hold_limit (1s)");
}

#[test]
#[ignore = "needs root"]
fn a_volume_that_arrives_with_a_filesystem_on_it_is_left_untouched() {
    let rig = Rig::new();
    // The local cloud uses an existing file as the next volume.
    let plant = "mkfs.ext4 -q v2.img 256M; cp v2.img copy; ln v2.img tmp/*/volumes/";
    let script = format!("{plant}; {}", load("writers 1 1024"));
    let outcome = rig.run(&format!("--disk 256MiB {BY_ATTACHING}"), &script);
    outcome.exits(1).says(&["holds data (ext4)", "left untouched", "out of disk"]);
    Outcome::of(&mut rig.program("cmp", "v2.img copy")).exits(0);
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn a_neighbours_later_failure_is_not_blamed_on_the_disk() {
    let rig = Rig::new();
    // The bystander waits until the hog's space, counted in blocks of 4 KiB, has come back.
    let space_is_back = shell_until("[ -e done ] && [ $(stat -fc %a $TMPDIR) -gt 50000 ]");
    // Time is the input here: for two seconds after that, a failure is still blamed on the disk.
    let table = format!(
        "name,cpus,memory,disk,command\n\
         bystander,0.5,128MiB,256MiB,{space_is_back}; sleep 4; exit 3\n\
         hog,0.5,128MiB,256MiB,\
         dd if=/dev/zero of=$TMPDIR/a bs=1M count=2048 || {{ touch done; exit 1; }}\n"
    );
    let mut command = rig.table("--set cluster.instance.hdd.scale.enabled=false", &table);
    let failures = Outcome::of(&mut command).exits(1).events("task-failed");
    assert!(failures[0].starts_with("hog: ran out of disk"), "{failures:?}");
    assert_eq!(failures[1], "bystander: exited with status 3");
    rig.assert_nothing_is_left();
}
