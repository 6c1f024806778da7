//! `snugfit agent --standalone` on a cloud's machine, with no server and no credentials.

use serde_json::json;

use super::{
    disks::link_of,
    machine::Machine,
    server::assert_has,
    world::{settings_of, volumes_of},
};
use crate::{
    adapter::{GIB, delete_node, scratch, with},
    common::{programs::copy_snugfit, wait::poll},
    contract::Rig,
    mock::State,
};

const MOUNT: &str = "/run/scratch";

/// A machine with the agent watching a new filesystem on its one volume, of 16 GiB.
fn watched(rig: &mut Rig, cloud: &str, mkfs: &str) -> Machine {
    rig.adapter.ok(&with(rig.launch(1), scratch(1, 16)));
    let mock = rig.mock();
    mock.send("guest", json!({"node": "n1"}));
    mock.send("retag", json!({"snugfit-standalone": "default"}));
    let mut machine = Machine::new(&settings_of(mock));
    machine.disks.plug(&[&rig.volume(1)]);
    let device = link_of(&rig.volume(1));
    machine.run(&format!("{mkfs} -q {device}; mount --mkdir {device} {MOUNT}"));
    copy_snugfit(&machine.path("/run/bin/snugfit"));
    machine.start(&format!(
        "snugfit agent --standalone --mount {MOUNT} --cloud {cloud} \
         --config /var/lib/snugfit/agent.toml"
    ));
    machine
}

#[test]
#[ignore = "needs root, XFS, Python and the provider's published models"]
fn xfs_grows_only_where_its_volume_can_be_enlarged() {
    for (cloud, said) in [("aws", "grew from"), ("azure", "cannot grow: volumes are not enlarged")]
    {
        let mut rig = Rig::paid(cloud);
        let mut machine = watched(&mut rig, cloud, "mkfs.xfs");
        machine.fill(MOUNT, 13 * GIB);
        poll(|| {
            machine.disks.plug(&[&rig.volume(1)]);
            machine.read("/run/console").contains(said).then_some(())
        });
        assert_has(&machine.read("/run/console"), &[said]);
        assert_eq!(machine.capacity(MOUNT) > 23 * GIB, rig.can_enlarge());
    }
}

pub(super) fn a_standalone_agent_grows_a_mount_with_the_machines_own_role(cloud: &'static str) {
    let mut rig = Rig::paid(cloud);
    let mut machine = watched(&mut rig, cloud, "mkfs.btrfs -m single");
    let (mock, node) = (rig.mock(), rig.node(1));
    ["enlarge", "attach"].iter().for_each(|verb| mock.inject(verb, "lost-reply", 1));

    // The agent enlarges the volume for as long as the cloud allows, and then attaches another.
    while volumes_of(&node, &mock.state()).len() == 1 {
        let capacity = machine.capacity(MOUNT);
        machine.fill(MOUNT, capacity / 10 * 8);
        let has_grown = poll(|| {
            machine.disks.plug(&volumes_of(&node, &mock.state()));
            (machine.capacity(MOUNT) >= capacity / 2 * 3).then_some(())
        });
        assert!(has_grown.is_some(), "it stays at {capacity} bytes");
    }
    let state = mock.state();
    let first = state.volumes.iter().find(|volume| !volume.is_boot).expect("a volume");
    assert_eq!(first.size_gib > 16, rig.can_enlarge());
    let bought =
        || volumes_of(&node, &mock.state()).iter().map(|it| it.size_gib * GIB).sum::<u64>();
    let is_all_in_use = poll(|| {
        machine.disks.plug(&volumes_of(&node, &mock.state()));
        (machine.capacity(MOUNT) == bought()).then_some(())
    });
    assert!(is_all_in_use.is_some(), "{:#?}", mock.state().volumes);
    assert_has(&machine.read("/run/console"), &["with this machine's role"]);

    drop(machine);
    mock.send("retag", json!({"snugfit-standalone": null}));
    rig.delete(&delete_node(1));
    assert_eq!(rig.mock().state(), State::default());
}
