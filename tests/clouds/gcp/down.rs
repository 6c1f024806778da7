use std::process::Stdio;

use serde_json::json;
use tempfile::TempDir;

use super::rig;
use crate::{adapter::against, common::wait::poll, contract::Rig};

/// Returns the folder of a server that was killed with one node. The cloud also has a node that
/// this server never knew of.
fn killed_server(rig: &mut Rig) -> TempDir {
    rig.adapter.ok(&rig.launch_with_volumes(9));
    let folder = TempDir::new().expect("a folder");
    let options = "--state-dir state --engine local --node-types n2-standard-4 --min-nodes 1 \
                   --set server.url=https://127.0.0.1:8443";
    let options: Vec<&str> = options.split_whitespace().collect();
    let mut serve = against(rig.mock(), &["serve"], "gcp", &options);
    serve.current_dir(&folder).env("SNUGFIT_TEST_ENGINE", folder.path()).stdout(Stdio::null());
    let mut server = serve.spawn().expect("snugfit");
    let launched = poll(|| (rig.mock().state().nodes.len() == 2).then_some(()));
    server.kill().and_then(|()| server.wait()).expect("its end");
    assert!(launched.is_some(), "the server launched no node");
    folder
}

#[test]
#[ignore = "needs root, Python and the provider's published models"]
fn down_deletes_a_state_folders_fleet_and_nodes_that_it_has_no_record_of() {
    let mut rig = rig(&[]);
    let folder = killed_server(&mut rig);
    let mut down = against(rig.mock(), &["down"], "gcp", &["--state-dir", "state"]);
    let output = down.current_dir(&folder).env("SNUGFIT_TEST_ENGINE", folder.path()).output();
    let output = output.unwrap();
    assert_eq!(output.stdout, b"Deleted 2 nodes and 2 volumes; none is left.\n", "{output:?}");
    rig.assert_holds(&[], &[]);
}

#[test]
#[ignore = "needs root, Python and the provider's published models"]
fn with_no_engine_to_ask_about_tasks_only_down_now_deletes_nodes() {
    let mut rig = rig(&[]);
    let folder = killed_server(&mut rig);
    let state = folder.path().join("state");
    let options = ["--state-dir", state.to_str().unwrap()];
    let ran = rig.run(&["down"], &options);
    assert!(ran.status == Some(2) && ran.err.contains("snugfit down --now"), "{ran:?}");
    assert_eq!(rig.mock().state().nodes.len(), 2);
    assert_eq!(rig.run(&["down", "--now", "--json"], &options).json()["deleted_nodes"], 2);
    rig.assert_holds(&[], &[]);
}

#[test]
#[ignore = "needs root, Python and the provider's published models"]
fn down_deletes_disks_that_have_lost_their_instance() {
    let mut rig = rig(&[]);
    rig.adapter.ok(&rig.launch_with_volumes(1));
    rig.mock().send("orphan_disks", json!({}));
    rig.mock().send("destroy", json!({"node": "n1"}));
    assert_eq!(rig.mock().state().volumes.len(), 3);
    let ran = rig.run(&["down"], &[]);
    assert_eq!(ran.out, "Deleted 1 node and 2 volumes; none is left.\n", "{ran:?}");
    rig.assert_holds(&[], &[]);
}
