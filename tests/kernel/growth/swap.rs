//! Tasks that outgrow their memory.

use std::fs;

use super::{SLOW_CLOUD, load};
use crate::{
    common::wait::{shell_until, wait_until},
    support::{Background, Rig},
    swap_lock::sole_use_of_swap,
};

const OPTIONS: &str = "--set cluster.instance.swap.size=256MiB";

#[test]
#[ignore = "needs root"]
fn a_task_that_fills_seven_times_its_memory_gets_equal_swap_volumes() {
    let (_swap, rig) = (sole_use_of_swap(), Rig::new());
    let options = format!("--json --memory 128MiB {OPTIONS} {SLOW_CLOUD}");
    let added = rig.run(&options, &load("memory 900")).keeps_its_data().events("swap-added");
    assert!((3..=5).contains(&added.len()), "{added:?}");
    assert!(added.iter().all(|message| message.contains("added 256 MiB")), "{added:?}");
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, and a machine with no swap of its own"]
fn a_task_that_runs_out_of_swap_is_told_why_there_was_no_more() {
    let (_swap, rig) = (sole_use_of_swap(), Rig::new());
    let catalog = "name,vcpus,memory_mib,price_on_demand,max_data_disks\nsmall,2,2048,0,3\n";
    fs::write(rig.path().join("types.csv"), catalog).expect("a catalog");
    let options = format!("--catalog types.csv --memory 128MiB {OPTIONS}");
    let outcome = rig.run(&options, &load("memory 2000"));
    assert_ne!(outcome.status, Some(0));
    let failure = outcome.stderr.lines().find(|line| line.contains("out of memory"));
    assert!(failure.is_some_and(|line| line.contains("no attachment slot")), "{outcome:?}");
    rig.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root"]
fn a_node_that_leaves_does_not_take_away_swap_that_another_nodes_task_is_using() {
    let (_swap, rig) = (sole_use_of_swap(), Rig::new());
    let catalog = "name,vcpus,memory_mib,price_on_demand\nsmall,1,2048,0.01\n";
    fs::write(rig.path().join("types.csv"), catalog).expect("a catalog");
    fs::write(rig.path().join("sum"), "").expect("a file for cmp to open at once");
    let (filled, go) = (shell_until("[ -e filled ]"), shell_until("[ -e go ]"));
    let keep = format!(
        "head -c 400M /dev/urandom | tee >(cksum > sum) | dd bs=400M iflag=fullblock \
         | {{ head -c 1; echo > filled; {go}; cat; }} | cksum | cmp - sum"
    );
    let table =
        format!("name,memory,command\nstays,128MiB,bash -ec '{keep}'\nleaves,128MiB,{filled}\n");
    let run = Background::of(&mut rig.table(&format!("--catalog types.csv {OPTIONS}"), &table));
    rig.line_in("filled");
    let cgroups = rig.run_cgroups();
    let is_gone = |node: &&str| cgroups.iter().all(|run| !run.join(node).exists());
    wait_until("a node to leave", || ["n1", "n2"].iter().any(is_gone));
    rig.touch("go");
    let outcome = run.wait().exits(0);
    let nodes = outcome.json()["nodes"].clone();
    let ended = [0, 1].map(|node| nodes[node]["ended_at"].as_f64().expect("a time"));
    assert!(ended[0] != ended[1] && !outcome.events("swap-added").is_empty(), "{outcome:?}");
    rig.assert_nothing_is_left();
}
