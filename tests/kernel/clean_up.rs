//! Nothing outlives a run, however it ends, and nothing else is touched.

use std::{fs, os::unix::fs::chown, path::Path};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    common::wait::wait_until,
    support::{Background, Outcome, Rig, cgroups_named},
    swap_lock::sole_use_of_swap,
};

const WITH_SWAP: &str = "--memory 64MiB --disk 1GiB --set cluster.instance.swap.size=128MiB";
const RUN_UNTIL_ENDED: &str = "echo $SNUGFIT_RUN_ID $PPID $$ > started; exec sleep 600";

/// A run whose task has started, with the run's id and the ids of the keeper and the task.
fn start_endless(rig: &Rig, options: &str) -> (Background, [String; 3]) {
    let run = Background::of(&mut rig.script(options, RUN_UNTIL_ENDED));
    let ids: Vec<String> = rig.line_in("started").split(' ').map(str::to_owned).collect();
    fs::remove_file(rig.path().join("started")).expect("the task's file");
    (run, ids.try_into().expect("three ids"))
}

fn is_alive(process: &str) -> bool {
    fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
}

fn freeze(run_id: &str) {
    let freezers = cgroups_named(run_id).into_iter().flat_map(|cgroup| {
        [(cgroup.join("freezer.state"), "FROZEN"), (cgroup.join("cgroup.freeze"), "1")]
    });
    let (file, word) = freezers.into_iter().find(|(file, _)| file.exists()).expect("a freezer");
    fs::write(file, word).expect("the freezer works");
}

#[test]
#[ignore = "needs root"]
fn sigint_and_sigterm_clean_up() {
    let (_swap, rig) = (sole_use_of_swap(), Rig::new());
    for signal in [Signal::INT, Signal::TERM] {
        let (run, [id, _, task]) = start_endless(&rig, &format!("--json {WITH_SWAP}"));
        assert!(!cgroups_named(&id).is_empty());
        run.signal(signal);
        assert_eq!(run.wait().exits(128 + signal.as_raw()).states(), ["canceled"]);
        assert!(!is_alive(&task) && cgroups_named(&id).is_empty());
        rig.assert_nothing_is_left();
    }
}

#[test]
#[ignore = "needs root"]
fn an_interrupt_while_a_volume_is_being_created_leaves_nothing() {
    let rig = Rig::new();
    let run = Background::of(&mut rig.script("--set cloud.local.disk_delay=1h", "touch ran"));
    wait_until("the run's folder", || !rig.leftovers().is_empty());
    run.signal(Signal::INT);
    run.wait().exits(130);
    assert!(!rig.path().join("ran").exists());
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn the_next_run_sweeps_a_killed_ones_frozen_task_mounts_swap_and_devices() {
    let (_swap, rig) = (sole_use_of_swap(), Rig::new());
    let (run, [id, keeper, task]) = start_endless(&rig, WITH_SWAP);
    freeze(&id);
    // The run is stopped first, so that it cannot clean up when its keeper dies.
    run.signal(Signal::STOP);
    kill_process(Pid::from_raw(keeper.parse().unwrap()).unwrap(), Signal::KILL).unwrap();
    run.kill();
    assert!(is_alive(&task) && !rig.leftovers().is_empty());

    rig.run("--disk 0", "true").exits(0).says(&["swept"]);
    assert!(!is_alive(&task) && cgroups_named(&id).is_empty());
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn a_live_run_is_left_alone_by_others() {
    let rig = Rig::new();
    let (first, [id, _, task]) = start_endless(&rig, "--disk 1GiB");
    let others = [(); 4].map(|()| Background::of(&mut rig.script("", "echo x > $TMPDIR/x")));
    for other in others {
        assert!(!other.wait().exits(0).stderr.contains("note:"));
    }
    assert!(is_alive(&task));
    wait_until("only the first run's things", || rig.leftovers().iter().all(|it| it.contains(&id)));
    wait_until("its folder, device and mount", || rig.leftovers().len() == 3);
    first.signal(Signal::TERM);
    first.wait().exits(143);
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn another_users_run_folder_is_not_swept() {
    let rig = Rig::new();
    let folder = rig.temp().join("snugfit-run-theirs");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("run.json"), r#"{"id":"snugfit-run-theirs","cgroup":null}"#).unwrap();
    chown(&folder, Some(65534), None).unwrap();
    rig.run("--disk 0", "true").exits(0);
    assert!(folder.join("run.json").exists());

    chown(&folder, Some(0), None).unwrap();
    rig.run("--disk 0", "true").exits(0).says(&["swept"]);
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn what_a_task_mounts_in_its_scratch_is_unmounted_and_not_emptied() {
    let rig = Rig::new();
    fs::create_dir(rig.path().join("data")).unwrap();
    fs::write(rig.path().join("data/precious"), "").unwrap();
    rig.run("--disk 1GiB", "mkdir $TMPDIR/data; mount --bind data $TMPDIR/data").exits(0);
    assert!(rig.path().join("data/precious").exists());
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn a_temp_folder_behind_a_link_and_with_a_blank_works() {
    let rig = Rig::new();
    let real = rig.path().join("my runs");
    fs::create_dir(&real).unwrap();
    std::os::unix::fs::symlink(&real, rig.path().join("link")).unwrap();
    let mut command = rig.script("--disk 1GiB", "stat -f -c %T \"$TMPDIR\"");
    assert_eq!(Outcome::of(command.env("TMPDIR", Path::new("link"))).exits(0).stdout, "btrfs\n");
    assert_eq!(fs::read_dir(real).unwrap().count(), 0);
}
