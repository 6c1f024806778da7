//! Tasks on a paid cloud's nodes, while that cloud has faults.

use std::{collections::BTreeSet, fs, process::Stdio};

use rustix::process::Signal;
use serde_json::json;

use super::{server::assert_has, world::World};
use crate::{
    common::wait::poll,
    mock::{Mock, State},
};

pub(super) fn a_growing_scatter_outlasts_faults_and_a_restart_and_leaves_nothing(cloud: &str) {
    let mut world = World::new(cloud, "scratch.dedicated_from = '30GiB'");
    world.mock.inject("launch", "capacity", 1);
    for verb in ["launch", "create-volume", "attach", "enlarge", "delete-node"] {
        world.mock.inject(verb, "lost-reply", 1);
    }
    // One plan covers all three tasks. Buying for each as it arrives could leave a node unused.
    world.server.post("/api/v1/pause", &json!({})).ok();
    let ids = [10, 10, 40].map(|disk_gib| world.submit(1, disk_gib));
    world.server.post("/api/v1/resume", &json!({})).ok();
    let places = [1, 2, 3].map(|task| world.await_start(task, 1));
    let [shared, _, own] = &places;
    let result = |world: &World, task: usize| {
        let place = &places[task - 1];
        world.machines[&place.node].path(&format!("{}/result-{task}", place.scratch))
    };
    (1..=3).for_each(|task| fs::write(result(&world, task), "so far").expect("a scratch"));
    let capacity = world.fill_past_threshold(shared);
    world.await_growth_and_fill(shared, capacity);

    world.server.end(Signal::KILL);
    let capacity = world.fill_past_threshold(own);
    world.server.restart();
    world.await_growth_and_fill(own, capacity);

    let is_enlarged = world.mock.connection.sample.enlargements != Some(0);
    world.await_log(if is_enlarged { "grew scratch" } else { "attached" });
    assert_has(&world.server.log(), &["could not launch", "capacity"]);
    let used: BTreeSet<_> = places.iter().map(|place| &place.node).collect();
    assert_eq!(world.machines.keys().collect::<BTreeSet<_>>(), used);
    for (id, task) in ids.iter().zip(1..) {
        assert_eq!(fs::read_to_string(result(&world, task)).expect("a result"), "so far");
        world.end(task, 1, &json!({"Exited": 0}));
        world.await_completion(id);
        assert_eq!(world.place(task, 2), None);
    }
    world.go_down();
}

pub(super) fn a_listing_that_is_denied_is_reported(cloud: &str) {
    let mock = Mock::start(cloud);
    mock.inject("list", "denied", 1000);
    World::over(mock, cloud, "", &[]).await_log("orphans go unnoticed: denied");
}

pub(super) fn a_spot_notice_closes_the_node_and_its_task_moves(cloud: &str) {
    let mock = Mock::start(cloud);
    let both_markets = format!("{0}:0.06,{0}", mock.connection.sample.x86_type);
    let mut world = World::over(mock, cloud, "", &["--node-types", &both_markets]);
    let id = world.submit(1, 10);
    let interrupted = world.await_start(1, 1).node;
    assert!(world.mock.state().nodes[0].is_spot);
    world.mock.send("interrupt", json!({"node": interrupted}));
    world.await_log(&format!("the cloud is taking back {interrupted}"));

    // This task would fit beside the first, if that node were still open.
    let later = world.submit(1, 0);
    world.until("another node", |world| world.machines.len() == 2);
    world.mock.send("destroy", json!({"node": interrupted}));
    world.end(1, 1, &json!("Lost"));
    assert_ne!(world.await_start(1, 2).node, interrupted);
    assert_ne!(world.await_start(2, 1).node, interrupted);
    for (id, task, attempt) in [(id, 1, 2), (later, 2, 1)] {
        world.end(task, attempt, &json!({"Exited": 0}));
        world.await_completion(&id);
    }
    world.go_down();
}

pub(super) fn down_needs_neither_the_server_nor_its_files(cloud: &str) {
    let mut world = World::new(cloud, "scratch.dedicated_from = '30GiB'");
    world.submit(1, 40);
    world.await_start(1, 1);
    world.server.end(Signal::KILL);
    let setup = &world.server.setup;
    fs::remove_file(setup.path("cert.pem")).expect("a certificate");
    let mut down = setup.snugfit();
    down.args(["down", "--now", "--state-dir"]).arg(setup.path("state")).current_dir("/");
    let mut down = down.stdout(Stdio::null()).spawn().expect("snugfit");
    let status = poll(|| down.try_wait().expect("a child"));
    let _ = down.kill().and_then(|()| down.wait());
    assert!(status.is_some_and(|status| status.success()), "{status:?}");
    assert_eq!(world.mock.state(), State::default());
}
