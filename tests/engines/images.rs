//! A node's container images, in real runtimes.

use std::env;

use crate::machines::{HOSTS, Machines};

#[test]
#[ignore = "needs root and containerd"]
fn containerds_unused_images_are_pruned_under_all_their_names() {
    let line = format!("{HOSTS}/prune.sh {}", env!("CARGO_BIN_EXE_snugfit"));
    assert_eq!(Machines::start().shell("hub", &line), "a b busy c preloaded\n5");
}

fn containers_of_preloaded_images_write(mib: u32, filesystem: &str) {
    let docker = env::var("SNUGFIT_TEST_DOCKER").expect("SNUGFIT_TEST_DOCKER");
    let snugfit = env!("CARGO_BIN_EXE_snugfit");
    let line = format!("SNUGFIT_TEST_DOCKER={docker} {HOSTS}/preloaded.sh {snugfit} {mib}");
    assert_eq!(
        Machines::start().shell("hub", &line),
        format!(
            "no layer was copied\n3 layers are on {filesystem}\nthe boot disk took none\n1\n0 are left"
        )
    );
}

#[test]
#[ignore = "needs root, podman, Docker and containerd"]
fn preloaded_layers_stay_on_the_boot_disk_and_new_ones_go_to_the_scratch() {
    containers_of_preloaded_images_write(10, "btrfs");
}

/// `hosts/guest.sh` gives this a kernel with thin pools.
mod thin {
    #[test]
    #[ignore = "needs root, podman, Docker, containerd and the device mapper"]
    fn the_scratch_grows_under_each_runtimes_layers() {
        super::containers_of_preloaded_images_write(500, "xfs");
    }
}
