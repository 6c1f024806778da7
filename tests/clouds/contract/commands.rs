//! The commands that reach a paid cloud with no server and no state folder.

use serde_json::json;

use super::Rig;
use crate::adapter::{attach, scratch, with};

pub(crate) fn down_deletes_all_that_the_cluster_owns_and_nothing_else(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch_with_volumes(1));
    rig.mock().send("retag", json!({"snugfit-cluster": null, "snugfit-id": null}));
    rig.restart(&["--store-id", "others", "--set", "cluster.name=default-2"]);
    rig.adapter.ok(&rig.launch_with_volumes(1));
    let not_ours = rig.mock().state();

    // Two state folders have used the same ids, and one node is stopped in another zone.
    for store in ["first1", "second"] {
        rig.restart(&["--store-id", store]);
        rig.adapter.ok(&rig.launch_with_volumes(1));
    }
    let zones = rig.adapter.ok(&json!({"method": "zones"}));
    rig.adapter.ok(&with(with(rig.launch(2), scratch(3, 32)), json!({"zone": zones[1]})));
    rig.adapter.ok(&attach(2, 4, 32));
    rig.mock().send("stop", json!({"node": "n2"}));
    rig.mock().send("set", json!({"page_size": 2}));
    rig.mock().inject("list", "throttled", 1);
    rig.mock().inject("delete-node", "lost-reply", 1);

    let said = rig.run(&["down"], &["--json"]).json();
    assert_eq!(rig.mock().state(), not_ours);
    assert!(said["deleted_nodes"].as_u64() > Some(0), "{said}");
}

pub(crate) fn down_names_what_it_could_not_delete(rig: &mut Rig) {
    rig.adapter.ok(&rig.launch(7));
    for (verb, words) in [("any", "cannot tell what is left"), ("delete-node", "node n7: denied")] {
        rig.mock().inject(verb, "denied", 1000);
        let ran = rig.run(&["down"], &[]);
        assert!(ran.status == Some(2) && ran.out.is_empty() && ran.err.contains(words), "{ran:?}");
        rig.mock().clear_faults();
    }
    rig.assert_holds(&[7], &[]);
}

pub(crate) fn refreshed_prices_are_used_and_outlast_a_failed_refresh(rig: &mut Rig) {
    let listed = |rig: &Rig| rig.run(&["catalog"], &["--json"]).json()["node_types"].take();
    let built_in = listed(rig);
    rig.mock().send("set", json!({"page_size": 3}));
    let said = rig.run(&["catalog", "refresh"], &["--json"]).json();
    let refreshed = listed(rig);
    assert_eq!(said["node_types"], refreshed.as_array().expect("a list").len());
    assert_ne!(refreshed, built_in);

    rig.mock().inject("any", "denied", 1000);
    let ran = rig.run(&["catalog", "refresh"], &[]);
    assert!(ran.status == Some(2) && ran.err.contains("cannot fetch the prices"), "{ran:?}");
    assert_eq!(listed(rig), refreshed);
    assert_eq!(rig.mock().state(), Default::default());
}
