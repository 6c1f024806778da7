//! Tasks on a scratch that is really full, only seems so, or is overdrawn by a neighbour.

use super::{GROWTH_OFF, is_frozen};
use crate::{
    common::wait::{shell_until, wait_until},
    support::{Outcome, Rig},
};

/// Time is the input here: the sleep sets the rate of writing.
const OVERDRAW: &str =
    "for n in $(seq 25); do head -c 50M /dev/zero > $TMPDIR/$n; sleep 0.05; done";

#[test]
#[ignore = "needs root"]
fn a_refused_write_fails_a_task_that_would_succeed_or_hang() {
    let rig = Rig::new();
    let fill = "cat /dev/zero > $TMPDIR/a 2> /dev/null || true";
    for (rest, status) in [("true", 1), ("rm $TMPDIR/a", 1), ("sleep 3600", 137)] {
        let outcome = rig.run(&format!("--disk 256MiB {GROWTH_OFF}"), &format!("{fill}; {rest}"));
        outcome.exits(status).says(&["out of disk", "cluster.instance.hdd.scale.enabled"]);
    }
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn a_scratch_that_is_nearly_full_or_only_seems_full_fails_nobody() {
    let nearly = "fallocate -l $(($(stat -fc '%a * %S' .) - (3 << 20))) a";
    let overwritten = "fallocate -l 250M a; head -c 250M /dev/zero 1<> a";
    let replaced = "for n in 1 2 3; do head -c 250M /dev/zero > a; sync a; rm a; done";
    // With `nocache`, `dd` starts the writeback and does not wait for it.
    let cut_short =
        "for n in 1 2 3; do dd if=/dev/zero of=a bs=1M count=250 oflag=nocache; rm a; done";
    let in_turn = format!("{nearly}; rm a; {overwritten}; rm a; {replaced}; {cut_short}");
    // The agent always checks a scratch as its task ends, so the first two states cannot be missed.
    for script in [nearly, overwritten, &in_turn] {
        let script = format!("cd $TMPDIR; {script}");
        Rig::new().run(&format!("--disk 256MiB {GROWTH_OFF}"), &script).exits(0);
    }
}

#[test]
#[ignore = "needs root"]
fn a_task_that_shares_a_full_scratch_without_writing_completes() {
    let rig = Rig::new();
    let (ready, hog_failed) = (shell_until("[ -e ready ]"), shell_until("grep -q hog: log"));
    // Time is the input here: files' times tell who is writing, so the idle task's must be older.
    let table = format!(
        "name,cpus,memory,disk,command\n\
         idle,0.5,128MiB,64MiB,fallocate -l 64M $TMPDIR/a; sleep 0.2; touch ready; {hog_failed}\n\
         hog,0.5,128MiB,256MiB,{ready}; cat /dev/zero > $TMPDIR/a; true\n"
    );
    let outcome = rig.run_logged(&mut rig.table(GROWTH_OFF, &table)).exits(1);
    assert_eq!(outcome.states(), ["complete", "failed"]);
    outcome.says(&["hog: ran out of disk"]);
}

/// Runs two tasks on one scratch. The modest one allocates nearly all of its request, once the
/// other has run `greedy` and `is_noticed` says that the agent has seen that.
fn beside(greedy: &str, options: &str, is_noticed: impl Fn(&Rig) -> bool) -> Outcome {
    let rig = Rig::new();
    let (allocated, go) = (shell_until("[ -e allocated ]"), shell_until("[ -e go ]"));
    let table = format!(
        "name,cpus,memory,disk,command\n\
         greedy,0.5,256MiB,1GiB,{greedy}; echo > written; {allocated}\n\
         modest,0.5,128MiB,1GiB,{go}; \
         fallocate -l 1000M $TMPDIR/a; status=$?; touch allocated; exit $status\n"
    );
    let run = rig.start_logged(&mut rig.table(options, &table));
    rig.line_in("written");
    wait_until("the agent to notice the greedy task", || is_noticed(&rig));
    rig.touch("go");
    let outcome = rig.finish_logged(run);
    rig.assert_nothing_is_left();
    outcome
}

#[test]
#[ignore = "needs root"]
fn what_a_task_asked_for_is_there_however_its_neighbour_overdraws() {
    let options = "--set cloud.local.disk_delay=2s";
    let gradual = beside(OVERDRAW, options, |_| true);
    let sudden = beside("fallocate -l 1250M $TMPDIR/a", options, |rig| rig.log().contains("held"));
    for outcome in [gradual, sudden] {
        assert!(!outcome.exits(0).events("disk-grown").is_empty());
    }
}

#[test]
#[ignore = "needs root"]
fn when_the_scratch_cannot_grow_the_task_that_overdraws_is_the_one_to_fail() {
    // The modest task is paused only until the greedy one has been ended.
    let is_noticed = |rig: &Rig| is_frozen(&rig.run_cgroups(), 2) || rig.log().contains("greedy: ");
    let outcome = beside("fallocate -l 1500M $TMPDIR/a", GROWTH_OFF, is_noticed).exits(1);
    assert_eq!(outcome.states(), ["failed", "complete"]);
    outcome.says(&["greedy: ran out of disk", "other tasks have asked for the rest"]);
}
