//! A running server's prices. No node boots here.

use std::fs;

use super::{server::assert_has, world::World};
use crate::{common::wait::wait_until, mock::Mock};

pub(super) fn a_server_keeps_its_prices_until_it_can_fetch_current_ones(cloud: &str) {
    let mock = Mock::start(cloud);
    mock.inject("price", "denied", u32::MAX);
    // The mocks have spot prices for few types.
    let types = if cloud == "gcp" { "n2-standard-*" } else { &mock.connection.sample.x86_type };
    let types = format!("--node-types={types}");
    let options = ["--set=fleet.price_refresh=1s", "--spot", "--engine=slurm", &types];
    let world = World::over(mock, cloud, "", &options);
    let overview = || world.server.get("/api/v1/overview").ok();
    let built_in = overview()["catalog"].as_str().expect("text").to_owned();
    let warning = format!("cannot refresh the prices, so keeping {built_in}: ");
    wait_until("a warning", || world.server.log().contains(&warning));
    assert_eq!(overview()["catalog"], built_in);

    world.mock.clear_faults();
    wait_until("current prices", || world.server.log().contains("now buying by"));
    let (current, region) =
        (overview()["catalog"].clone(), &world.mock.connection.settings["cloud.region"]);
    assert_ne!(current, built_in);
    let kept = world.server.setup.path(format!(".cache/snugfit/prices/{cloud}-{region}.json"));
    assert_has(&fs::read_to_string(kept).expect("the prices"), &["price_spot"]);

    // Only GCP's built-in list has spot prices.
    world.submit(1, 1);
    wait_until("a node", || !world.mock.state().nodes.is_empty());
    assert!(world.mock.state().nodes[0].is_spot);
}
