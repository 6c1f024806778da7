//! From end to end: the server, a cloud's adapter and mock, the boot script, the agent, and real
//! filesystems on loop devices.

mod disks;
mod doctor;
mod joining;
mod machine;
#[allow(dead_code, reason = "the engines' tests use the rest")]
#[path = "../../engines/machines.rs"]
mod machines;
mod orphans;
mod own_slurm;
mod prices;
mod quotas;
mod scatter;
mod standalone;
mod stock_machines;
mod world;

use crate::support as server;

macro_rules! on_each_cloud {
    ($($module:ident::$name:ident)+) => {$(
        mod $name {
            on_each_cloud!(@ $module $name: aws gcp azure);
        }
    )+};
    (@ $module:ident $name:ident: $($cloud:ident)+) => {$(
        #[test]
        #[ignore = "needs root, btrfs, Python and the provider's published models"]
        fn $cloud() {
            super::$module::$name(stringify!($cloud));
        }
    )+};
}

on_each_cloud! {
    scatter::a_growing_scatter_outlasts_faults_and_a_restart_and_leaves_nothing
    scatter::a_spot_notice_closes_the_node_and_its_task_moves
    scatter::down_needs_neither_the_server_nor_its_files
    scatter::a_listing_that_is_denied_is_reported
    own_slurm::a_stock_machine_joins_runs_a_container_and_a_job_grows_and_goes
    orphans::an_empty_node_that_has_lost_its_server_terminates_itself
    prices::a_server_keeps_its_prices_until_it_can_fetch_current_ones
    standalone::a_standalone_agent_grows_a_mount_with_the_machines_own_role
    doctor::doctor_passes_a_working_account_fails_a_denied_one_and_creates_nothing
}
