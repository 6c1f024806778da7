//! What the control step relies on, written once for every cloud.
//!
//! A paid cloud's module takes the whole suite with `crate::contract::paid_suite!("aws");`.

pub(crate) mod any;
pub(crate) mod commands;
pub(crate) mod faults;
pub(crate) mod paid;

use std::io::Write;

use serde_json::{Value, json};
use tempfile::{NamedTempFile, TempDir};

use crate::{
    adapter::{self, Adapter, scratch, volume, with},
    mock::{Mock, Node, Sample, State, Volume},
};

macro_rules! tests {
    (#[$attribute:meta] $rig:expr, $module:ident: $($name:ident)+) => {$(
        #[test]
        #[$attribute]
        fn $name() {
            crate::contract::$module::$name(&mut $rig);
        }
    )+};
}

macro_rules! any_suite {
    (#[$attribute:meta] $rig:expr) => {
        crate::contract::tests! { #[$attribute] $rig, any:
            a_node_comes_with_its_scratch_and_swap_and_goes_with_all_its_volumes
            repeats_change_nothing
            concurrent_repeats_change_nothing
            volumes_are_attached_to_one_node_at_once
            a_volume_is_enlarged_or_that_is_unsupported
            a_deleted_volume_leaves_its_node_and_the_others
            deleting_what_is_gone_succeeds
            what_is_gone_is_not_found
            an_unknown_node_type_is_invalid
        }
    };
}

macro_rules! local_suite {
    () => {
        crate::contract::any_suite!(
            #[cfg(test)]
            crate::contract::Rig::local()
        );
    };
}

macro_rules! paid_suite {
    ($cloud:literal) => {
        crate::contract::paid_suite!(
            #[ignore = "needs root, Python and the provider's published models"]
            crate::contract::Rig::paid($cloud)
        );
    };
    (#[$attribute:meta] $rig:expr) => {
        crate::contract::any_suite!(
            #[$attribute]
            $rig
        );
        crate::contract::tests! { #[$attribute] $rig, paid:
            a_launch_is_tagged_sized_and_scripted_as_asked
            spot_nodes_other_zones_and_both_architectures_are_launched
            repeats_from_a_new_process_change_nothing
            a_new_state_folder_finds_and_deletes_what_the_cluster_left
            a_server_counts_and_spares_what_another_state_folder_made
            ids_start_again_with_a_new_state_folder
            listings_are_paged_and_may_lag
            a_node_that_a_listing_misses_is_deleted_whole_or_not_at_all
            another_clusters_resources_are_untouched
            untagged_resources_are_untouched
            volumes_are_located_as_the_guest_knows_them
            enlarging_past_the_daily_limit_is_unsupported_until_the_limit_resets
            a_volume_past_the_attachment_limit_is_refused_and_not_leaked
            a_preempted_node_leaves_nothing
            a_stopped_node_is_not_left_to_bill
            slow_changes_are_waited_for
            a_guest_sees_its_spot_notice
        }
        crate::contract::tests! { #[$attribute] $rig, faults:
            lost_replies_change_nothing_twice
            a_launch_cut_off_by_a_crash_is_finished_by_its_repeat
            refused_launches_are_typed_by_cure_and_leave_nothing
            throttling_and_server_errors_are_retried
            endless_throttling_is_reported_as_such
            bad_credentials_rule_out_no_type_and_lose_no_node
            a_refused_attachment_is_not_leaked
        }
        crate::contract::tests! { #[$attribute] $rig, commands:
            down_deletes_all_that_the_cluster_owns_and_nothing_else
            down_names_what_it_could_not_delete
            refreshed_prices_are_used_and_outlast_a_failed_refresh
        }
    };
}

pub(crate) use {any_suite, local_suite, paid_suite, tests};

const LOCAL_CATALOG: &str = "name,vcpus,memory_mib,price_on_demand,usable_memory_mib\n\
                             small,1,256,0.01,64\n";

/// One cloud with an adapter running against it.
pub(crate) struct Rig {
    pub adapter: Adapter,
    pub sample: Sample,
    cloud: &'static str,
    mock: Option<Mock>,
    _catalog: Option<NamedTempFile>,
    home: TempDir,
}

/// How a command ended.
#[derive(Debug)]
pub(crate) struct Outcome {
    pub status: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        assert_eq!(self.status, Some(0), "{self:?}");
        serde_json::from_str(&self.out).expect("one JSON document")
    }
}

impl Rig {
    pub(crate) fn local() -> Self {
        let mut catalog = NamedTempFile::new().expect("a file");
        catalog.write_all(LOCAL_CATALOG.as_bytes()).expect("a catalog");
        let adapter =
            Adapter::start(Adapter::command("local").arg("--catalog").arg(catalog.path()));
        let (x86_type, arm_type) = ("small".to_owned(), "small".to_owned());
        let sample = Sample { x86_type, arm_type, max_volumes: 26, enlargements: None };
        let home = TempDir::new().expect("a folder");
        Self { adapter, sample, cloud: "local", mock: None, _catalog: Some(catalog), home }
    }

    pub(crate) fn paid(cloud: &'static str) -> Self {
        Self::against(cloud, Mock::start(cloud))
    }

    pub(crate) fn against(cloud: &'static str, mock: Mock) -> Self {
        let (adapter, sample) = (Adapter::of(cloud, &mock, &[]), mock.connection.sample.clone());
        let home = TempDir::new().expect("a folder");
        Self { adapter, sample, cloud, mock: Some(mock), _catalog: None, home }
    }

    pub(crate) fn mock(&self) -> &Mock {
        self.mock.as_ref().expect("a paid cloud")
    }

    /// Kills the adapter's process, and starts another.
    pub(crate) fn restart(&mut self, arguments: &[&str]) {
        self.adapter = Adapter::of(self.cloud, self.mock(), arguments);
    }

    /// Runs another command against the mock, in a home folder that starts empty.
    pub(crate) fn run(&self, subcommand: &[&str], arguments: &[&str]) -> Outcome {
        let mut command = adapter::against(self.mock(), subcommand, self.cloud, arguments);
        let output = command.env("HOME", self.home.path()).current_dir(&self.home).output();
        let output = output.expect("snugfit");
        let [out, err] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).expect("text"));
        Outcome { status: output.status.code(), out, err }
    }

    pub(crate) fn launch(&self, node: u64) -> Value {
        adapter::launch(node, &self.sample.x86_type)
    }

    /// A launch with 128 GiB of scratch as volume 1, and 16 GiB of swap as volume 2.
    pub(crate) fn launch_with_volumes(&self, node: u64) -> Value {
        with(with(self.launch(node), scratch(1, 128)), json!({"swap": volume(2, 16)}))
    }

    #[track_caller]
    pub(crate) fn node(&self, id: u64) -> Node {
        let mut nodes = self.mock().state().nodes.into_iter();
        nodes.find(|node| node.tags["snugfit-id"] == format!("n{id}")).expect("the node")
    }

    #[track_caller]
    pub(crate) fn volume(&self, id: u64) -> Volume {
        let mut volumes = self.mock().state().volumes.into_iter().filter(|volume| !volume.is_boot);
        volumes.find(|volume| volume.tags["snugfit-id"] == format!("v{id}")).expect("the volume")
    }

    /// Checks both the adapter's listing and what the mock really holds.
    #[track_caller]
    pub(crate) fn assert_holds(&mut self, nodes: &[u64], volumes: &[u64]) {
        assert_eq!(self.adapter.list(), (nodes.to_vec(), volumes.to_vec()));
        let Some(state) = self.mock.as_ref().map(Mock::state) else { return };
        let State { nodes: real_nodes, volumes: disks } = &state;
        let real_volumes = disks.iter().filter(|disk| !disk.is_boot || disk.node.is_none());
        let counts = (real_nodes.len(), real_volumes.count());
        assert_eq!(counts, (nodes.len(), volumes.len()), "{state:#?}");
    }

    #[track_caller]
    pub(crate) fn assert_size(&self, id: u64, gib: u64) {
        if self.mock.is_some() {
            assert_eq!(self.volume(id).size_gib, gib);
        }
    }

    /// A deletion has succeeded if the resource is gone, whoever removed it.
    #[track_caller]
    pub(crate) fn delete(&mut self, request: &Value) {
        let answer = self.adapter.settle(request);
        assert!(matches!(adapter::kind(&answer), "ok" | "not_found"), "{request}: {answer:?}");
    }

    pub(crate) fn can_enlarge(&self) -> bool {
        self.sample.enlargements != Some(0)
    }
}
