//! The adapter against moto, an emulator that was written with no knowledge of it.

use serde_json::json;

use crate::{
    adapter::{
        Adapter, SPOT, attach, delete_node, delete_volume, enlarge, launch, locate, scratch,
        volume, with,
    },
    contract::{Rig, any},
    mock::Mock,
};

#[test]
#[ignore = "needs root, Python and moto"]
fn a_node_lives_its_whole_life_on_moto() {
    let moto = Mock::start("moto");
    let mut adapter = Adapter::of("aws", &moto, &[]);
    let zones = adapter.ok(&json!({"method": "zones"}));
    let first = with(with(launch(1, "m5.large"), scratch(1, 128)), json!({"swap": volume(2, 16)}));
    let second = with(launch(2, "m5.large"), json!({"market": SPOT, "zone": zones[1]}));
    for request in [first, second, attach(1, 3, 32), attach(2, 4, 32), enlarge(1, 256)] {
        adapter.ok(&request);
        adapter.ok(&request);
    }
    assert_eq!(adapter.list(), (vec![1, 2], vec![1, 2, 3, 4]));
    let state = moto.state();
    let spot: Vec<bool> = state.nodes.iter().map(|node| node.is_spot).collect();
    assert_eq!((spot, &*state.nodes[0].script), (vec![false, true], "#!/bin/sh\necho n1\n"));
    assert_ne!(state.nodes[0].zone, state.nodes[1].zone);
    for (node, id, gib) in [(1, 1, 256), (1, 2, 16), (1, 3, 32), (2, 4, 32)] {
        let device = adapter.ok(&locate(node, id));
        let held = state.volumes.iter().find(|it| it.device == device).expect("the volume");
        assert_eq!((held.size_gib, held.goes_with_node), (gib, true), "{held:?}");
    }

    adapter.ok(&delete_volume(3));
    assert_eq!(adapter.list(), (vec![1, 2], vec![1, 2, 4]));
    adapter.ok(&delete_node(1));
    adapter.ok(&delete_node(2));
    assert_eq!(adapter.list(), (vec![], vec![]));
    assert_eq!(moto.state(), Default::default());
}

/// Runs the whole contract but for concurrent repeats, which need the client tokens that moto
/// ignores. The cases share one moto, which is slow to start.
#[test]
#[ignore = "needs root, Python and moto"]
fn the_contract_of_every_cloud_holds_on_moto() {
    let mut rig = Rig::against("aws", Mock::start("moto"));
    let clauses = [
        any::a_node_comes_with_its_scratch_and_swap_and_goes_with_all_its_volumes,
        any::repeats_change_nothing,
        any::volumes_are_attached_to_one_node_at_once,
        any::a_volume_is_enlarged_or_that_is_unsupported,
        any::a_deleted_volume_leaves_its_node_and_the_others,
        any::deleting_what_is_gone_succeeds,
        any::what_is_gone_is_not_found,
        any::an_unknown_node_type_is_invalid,
    ];
    for (number, clause) in clauses.into_iter().enumerate() {
        rig.restart(&["--store-id", &format!("store{number}")]);
        clause(&mut rig);
        for node in rig.mock().state().nodes {
            rig.mock().send("destroy", json!({"node": node.name}));
        }
    }
}
