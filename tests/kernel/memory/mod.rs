//! Tasks that share a node by what they use: measuring them, and preempting one.
//!
//! The shell scenarios also run in the guest, under cgroup v2.

use std::{env, fs, path::Path};

use serde_json::Value;

use crate::{
    common::wait::shell_until,
    support::{Outcome, Rig, SNUGFIT},
    swap_lock::sole_use_of_swap,
};

const SIZING: &str = "--set sizing.enabled=true";
const ON_ONE_NODE: &str = "--catalog types.csv --max-nodes 1 --set sizing.enabled=true";
const MIB: u64 = 1 << 20;

/// Runs the scripts of this folder that have these `names`, in one shell.
fn passes(names: &[&str]) {
    let (rig, folder) = (Rig::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kernel"));
    let programs = Path::new(SNUGFIT).parent().expect("a folder").display();
    let mut shell = rig.program("sh", "-euc");
    shell.args([r#"for script; do . "$script"; done"#, "sh"]).arg(folder.join("guest/checks.sh"));
    shell.args(names.iter().map(|name| folder.join("memory").join(name)));
    shell.env("PATH", format!("{programs}:{}", env::var("PATH").expect("a path")));
    print!("{}", Outcome::of(&mut shell).exits(0).stdout);
    rig.assert_nothing_is_left();
}

fn rig_with_node(cpus: u32, memory_mib: u32) -> Rig {
    let rig = Rig::new();
    let catalog = format!(
        "name,vcpus,memory_mib,usable_memory_mib,price_on_demand\n\
         only,{cpus},{memory_mib},{memory_mib},0.1\n"
    );
    fs::write(rig.path().join("types.csv"), catalog).expect("a catalog");
    rig
}

fn of_tasks(outcome: &Outcome, field: &str) -> Vec<Value> {
    let document = outcome.json();
    document["tasks"].as_array().expect("tasks").iter().map(|task| task[field].clone()).collect()
}

#[test]
#[ignore = "needs root"]
fn a_peak_has_every_spike_and_no_page_cache() {
    passes(&["agent.sh", "peaks.sh"]);
}

#[test]
#[ignore = "needs root"]
fn a_short_node_loses_one_preemptible_task_and_never_one_that_is_reserved_in_full() {
    passes(&["agent.sh", "preemption.sh"]);
}

#[test]
#[ignore = "needs root"]
fn twelve_tasks_share_a_node_for_two_and_all_complete_when_five_take_what_they_asked_for() {
    passes(&["crowd.sh"]);
}

#[test]
#[ignore = "needs root"]
fn a_right_sized_task_has_its_request_as_its_limit_and_a_weight_in_place_of_a_quota() {
    let script = "of() { cat /sys/fs/cgroup/$1$(sed -n s/^[0-9]*:$1://p /proc/self/cgroup)/$1.$2; }; \
        echo $(of memory limit_in_bytes) $(of cpu cfs_quota_us) $OMP_NUM_THREADS; of cpu shares; \
        grep Cpus_allowed: /proc/self/status";
    let outcome = Rig::new().run(&format!("--cpus 0.5 --memory 64MiB --disk 0 {SIZING}"), script);
    let outcome = outcome.exits(0);
    let lines: Vec<&str> = outcome.stdout.lines().collect();
    assert_eq!(lines[0], "67108864 -1 1");
    assert!((100..=512).contains(&lines[1].parse::<u32>().unwrap()), "{lines:?}");
    assert!(fs::read_to_string("/proc/self/status").unwrap().contains(lines[2]), "{lines:?}");
}

#[test]
#[ignore = "needs root"]
fn swap_is_used_before_any_task_is_preempted() {
    let (_swap, rig) = (sole_use_of_swap(), rig_with_node(2, 400));
    let both = shell_until("[ -e held0 ] && [ -e held1 ]");
    let hold = "dd if=/dev/zero bs=240M count=1";
    let table = format!(
        "name,count,cpus,memory,disk,command\n\
         work,2,1,256MiB,0,{hold} | {{ head -c 1 > /dev/null; touch held$SNUGFIT_INDEX; {both}; }}\n"
    );
    let options = format!("{ON_ONE_NODE} --set cluster.instance.swap.size=256MiB");
    let outcome = Outcome::of(&mut rig.table(&options, &table)).exits(0);
    assert_eq!(of_tasks(&outcome, "attempts"), [1, 1]);
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn without_swap_one_of_two_jobs_is_preempted_and_then_completes_with_no_retries_allowed() {
    let rig = rig_with_node(2, 460);
    let restart = shell_until("grep -q ran.short.of.memory log");
    let hold = "dd if=/dev/zero bs=215M count=1";
    let table = format!(
        "name,count,cpus,memory,disk,image,command\n\
         work,2,1,256MiB,0,any,{hold} | {{ head -c 1 > /dev/null; {restart}; }}\n"
    );
    let options = format!("{ON_ONE_NODE} --runtime=host --set task.retries=0");
    let outcome = rig.run_logged(&mut rig.table(&options, &table)).exits(0);
    let attempts = of_tasks(&outcome, "attempts");
    assert!(attempts == [1, 2] || attempts == [2, 1], "{attempts:?}");
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn of_four_tasks_that_need_more_than_they_ask_for_only_the_first_is_killed() {
    let rig = rig_with_node(1, 2048);
    let table = "name,count,cpus,memory,disk,command\n\
        work,4,1,256MiB,0,dd if=/dev/zero of=/dev/null bs=360M count=1\n";
    let options = "--catalog types.csv --max-nodes 1 --set task.retries=2";
    let outcome = Outcome::of(&mut rig.table(options, table)).exits(0);
    assert_eq!(of_tasks(&outcome, "attempts"), [2, 1, 1, 1]);
}

#[test]
#[ignore = "needs root"]
fn the_report_of_a_running_task_that_waits_frees_its_cpu_for_another() {
    let rig = rig_with_node(15, 1024);
    let both = shell_until("[ -e started0 ] && [ -e started1 ]").replace("0.05", "1");
    let table = format!(
        "name,count,cpus,memory,disk,command\n\
         work,2,10,64MiB,0,touch started$SNUGFIT_INDEX; {both}\n"
    );
    let outcome = Outcome::of(&mut rig.table(ON_ONE_NODE, &table)).exits(0);
    // The first report comes after 30 s, and nothing else could have made room.
    assert!(of_tasks(&outcome, "started_at")[1].as_f64() >= Some(30.0), "{outcome:?}");
}

#[test]
#[ignore = "needs root"]
fn each_task_on_a_shared_scratch_has_its_own_peak() {
    let rig = Rig::new();
    let both = shell_until("[ -e started0 ] && [ -e started1 ]");
    let table = format!(
        "name,count,cpus,memory,disk,command\n\
         work,2,0.1,64MiB,512MiB,touch started$SNUGFIT_INDEX; {both}; \
         head -c $((SNUGFIT_INDEX * 100 + 20))M /dev/urandom > $TMPDIR/data\n"
    );
    let outcome = Outcome::of(&mut rig.table("", &table)).exits(0);
    let peaks = of_tasks(&outcome, "peak_scratch_bytes");
    let peaks: Vec<_> = peaks.iter().map(|peak| peak.as_u64().map(|it| it / MIB)).collect();
    assert_eq!(peaks, [Some(20), Some(120)]);
    rig.assert_nothing_is_left();
}
