//! What a task gets as root: its cpus, its memory and its scratch.

use std::fs;

use crate::{
    common::programs::copy_snugfit,
    support::{Outcome, Rig, SNUGFIT},
};

const NO_GROWTH: &str = "--set cluster.instance.hdd.scale.enabled=false";
const PRINT_MOUNT: &str = "findmnt --noheadings --output FSTYPE,SOURCE --target $TMPDIR";

#[test]
#[ignore = "needs root"]
fn scratch_is_btrfs_on_a_loop_device_and_nothing_is_off() {
    let rig = Rig::new();
    let outcome = rig.run("", PRINT_MOUNT).exits(0);
    let words: Vec<&str> = outcome.stdout.split_whitespace().collect();
    assert!(words[0] == "btrfs" && words[1].starts_with("/dev/loop"), "{words:?}");
    assert!(!outcome.stderr.contains("note:"), "{}", outcome.stderr);
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn a_task_over_its_memory_is_killed_and_its_neighbour_is_not() {
    let rig = Rig::new();
    let table = "name,cpus,memory,command\n\
        greedy,0.5,64MiB,dd if=/dev/zero of=/dev/null bs=200M count=1\n\
        modest,0.5,64MiB,dd if=/dev/zero of=/dev/null bs=40M count=20\n";
    let outcome = Outcome::of(&mut rig.table("", table)).exits(1);
    assert_eq!(outcome.states(), ["failed", "complete"]);
    outcome.says(&["greedy: ", "out of memory", "64 MiB"]);
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn a_kill_for_memory_ends_a_command_that_would_succeed_or_hang() {
    let rig = Rig::new();
    for rest in ["true", "sleep 3600"] {
        let script = format!("head -c 100M /dev/zero | tail -n 1 | wc -c; {rest}");
        rig.run("--memory 64MiB --disk 0", &script).exits(137).says(&["out of memory"]);
    }
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn a_commands_out_of_space_message_is_shown_and_gets_a_retry_with_more_if_it_fails() {
    let rig = Rig::new();
    let options = "--json --disk 1GiB --set task.retries=1";
    for (script, attempts) in
        [("fallocate -l 1600M $TMPDIR/a", 2), ("! fallocate -l 9G $TMPDIR/a", 1)]
    {
        let outcome = rig.run(options, script).exits(0).says(&["fallocate: "]);
        assert_eq!(outcome.json()["tasks"][0]["attempts"], attempts);
    }
}

#[test]
#[ignore = "needs root"]
fn a_retry_gets_more_memory() {
    let rig = Rig::new();
    let script = "dd if=/dev/zero of=/dev/null bs=80M count=1";
    let outcome = rig.run("--json --memory 64MiB --set task.retries=1", script).exits(0);
    assert_eq!(outcome.json()["tasks"][0]["attempts"], 2);
}

#[test]
#[ignore = "needs root"]
fn a_busy_task_gets_no_more_processor_time_than_it_asked_for() {
    // Time is the input here: the limit is a share of the time that passes.
    let script = "timeout 3 sh -c 'while :; do :; done' || cut -d ' ' -f 16,17 /proc/$$/stat";
    let outcome = Rig::new().run("--cpus 0.1", script).exits(0);
    let ticks = outcome.stdout.split_whitespace().map(|ticks| ticks.parse::<u32>().unwrap());
    // A tenth of three seconds is 30 hundredths, and load can only lower it.
    assert!((1..=45).contains(&ticks.sum::<u32>()), "{}", outcome.stdout);
}

#[test]
#[ignore = "needs root"]
fn a_task_can_write_all_the_scratch_that_it_asked_for_and_not_much_more() {
    let rig = Rig::new();
    for mib in [16, 300, 1024] {
        let options = format!("--disk {mib}MiB {NO_GROWTH}");
        let write = |mib| format!("dd if=/dev/zero of=$TMPDIR/data bs=1M count={mib} conv=fsync");
        rig.run(&options, &write(mib)).exits(0);
        rig.run(&options, &write(mib + 400)).exits(1).says(&["out of disk"]);
    }
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn a_large_request_has_a_filesystem_of_its_own() {
    let rig = Rig::new();
    let print = "findmnt -n -o TARGET --target $TMPDIR";
    let table = format!(
        "name,count,cpus,memory,disk,command\n\
         small,2,0.1,64MiB,1GiB,{print} > small$SNUGFIT_INDEX\n\
         large,1,0.1,64MiB,2TiB,{print} > large; df -B 1G --output=avail $TMPDIR | tail -1 > free\n"
    );
    Outcome::of(&mut rig.table("", &table)).exits(0);
    assert_eq!(rig.line_in("small0"), rig.line_in("small1"));
    assert_ne!(rig.line_in("small0"), rig.line_in("large"));
    assert!(rig.line_in("free").parse::<u64>().unwrap() >= 2048);
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn a_catalogs_local_disk_serves_as_scratch() {
    let rig = Rig::new();
    let catalog =
        "name,vcpus,memory_mib,price_on_demand,local_disk_gib,max_data_disks\nd,4,1024,1,2,0\n";
    fs::write(rig.path().join("nodes.csv"), catalog).unwrap();
    let outcome = rig.run("--catalog nodes.csv --memory 64MiB --disk 1GiB", PRINT_MOUNT).exits(0);
    assert!(outcome.stdout.starts_with("btrfs"), "{}", outcome.stdout);
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn an_unprivileged_user_gets_plain_folders_and_one_line_that_says_so() {
    let rig = Rig::new();
    // The build folder may be unreadable for other users.
    copy_snugfit(&rig.path().join("snugfit"));
    let as_nobody = "--reuid 65534 --regid 65534 --clear-groups ./snugfit run -- sh -ec";
    let script =
        "id -u; mkdir -p $TMPDIR/a/b; touch $TMPDIR/a/b/c; chmod -R a-rwx $TMPDIR/a || true";
    let outcome = Outcome::of(rig.program("setpriv", as_nobody).arg(script)).exits(0);
    assert_eq!(outcome.stdout, "65534\n");
    assert_eq!(outcome.stderr.matches("note:").count(), 1, "{}", outcome.stderr);
    outcome.says(&["not running as root", "limits are off", "plain folder"]);
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn root_that_may_not_mount_still_has_limits() {
    let rig = Rig::new();
    let mut command = rig.program("setpriv", "--bounding-set -sys_admin");
    let run = "run --memory 32MiB -- dd if=/dev/zero of=/dev/null bs=99M count=1";
    let outcome = Outcome::of(command.arg(SNUGFIT).args(run.split(' '))).exits(137);
    outcome.says(&["volumes are not to be had", "plain folder", "out of memory"]);
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn root_without_cgroups_still_has_volumes() {
    let rig = Rig::new();
    let script =
        format!("mount -t tmpfs -r none /sys/fs/cgroup; \"$0\" run -- sh -c '{PRINT_MOUNT}'");
    let mut command = rig.program("unshare", "--mount sh -ec");
    let outcome = Outcome::of(command.arg(script).arg(SNUGFIT)).exits(0);
    assert!(outcome.stdout.starts_with("btrfs"), "{}", outcome.stdout);
    assert_eq!(outcome.stderr.matches("note:").count(), 1, "{}", outcome.stderr);
    outcome.says(&["cgroups are not to be had", "limits are off"]);
    rig.assert_nothing_is_left();
}
