//! A node whose server has gone.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use super::world::World;
use crate::{common::wait::let_time_pass, mock::State};

const LIMIT: Duration = Duration::from_secs(2);

#[track_caller]
fn assert_node_stays_past_the_limit(world: &World) {
    // Time is the input here: the node must stay although `node.orphan_limit` has passed.
    let_time_pass(LIMIT * 2);
    assert!(!world.machines["n1"].has("/run/shut-down"));
    assert_eq!(world.mock.state().nodes.len(), 1);
}

pub(super) fn an_empty_node_that_has_lost_its_server_terminates_itself(cloud: &'static str) {
    let settings = format!("fleet.min_nodes = 1\nnode.orphan_limit = '{}s'", LIMIT.as_secs());
    let mut world = World::new(cloud, &settings);
    let is_watched = |world: &World| {
        world.machines.get("n1").is_some_and(|it| it.has("/var/lib/snugfit/orphan.log"))
    };
    world.until("the node to join", is_watched);
    assert_node_stays_past_the_limit(&world);

    let task = world.server.create(&json!({
        "resources": {"cpu_cores": 1, "ram_gb": 1, "disk_gb": 100},
        "executors": [{"image": "ubuntu:24.04", "command": ["true"]}],
    }));
    assert_eq!(world.await_start(1, 1).node, "n1");
    world.server.end(Signal::KILL);
    assert_node_stays_past_the_limit(&world);

    world.server.restart();
    world.end(1, 1, &json!({"Exited": 0}));
    world.await_completion(&task);
    world.until("its volume to go", |world| world.mock.state().volumes.iter().all(|it| it.is_boot));
    world.server.end(Signal::KILL);
    world.until("the bill to end", |world| match cloud {
        // On AWS, a shutdown terminates the instance.
        "aws" => world.machines["n1"].has("/run/shut-down"),
        _ => world.mock.state() == State::default(),
    });
}
