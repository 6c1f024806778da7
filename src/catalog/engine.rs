//! The engines, and a table of what each can do.
//!
//! Code asks the table instead of comparing engines. Only code that constructs an engine's adapter,
//! or picks its own settings, matches on [`EngineKind`].

use std::str::FromStr;

use super::provider::Provider;
use crate::units::{Bytes, ParseError, parse_name};

/// The memory of `slurmd`, `munged` and the step daemons.
pub(crate) const SLURM_DAEMONS: Bytes = Bytes::mib(64);
/// The memory of the Batch node agent and its container runtime.
const BATCH_DAEMONS: Bytes = Bytes::mib(256);

/// The filesystem's metadata, checksums and reserves.
const FILESYSTEM_OVERHEAD: ScratchOverhead = ScratchOverhead { percent: 4, fixed: Bytes::mib(96) };
/// The kubelet evicts pods when a tenth is left, and reserves 1 GiB.
const KUBELET_OVERHEAD: ScratchOverhead = ScratchOverhead { percent: 10, fixed: Bytes::gib(1) };
/// btrfs sets a tenth of a volume aside for metadata, up to this size. On volumes of 1 to 4 GiB,
/// that is more than the usual overhead.
const METADATA_CHUNK: Bytes = Bytes::mib(240);
/// What a new btrfs has set aside already, and the rounding of that tenth.
const METADATA_START: Bytes = Bytes::mib(32);

/// What starts tasks on nodes. Each keeps a different share of a node for itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum EngineKind {
    /// snugfit itself: Linux and the agent, with no cpu reserved.
    #[default]
    Local,
    /// Kubernetes.
    Kubernetes,
    /// Slurm.
    Slurm,
    /// Azure Batch, where a task takes slots and scratch is the fixed local disk.
    AzureBatch,
}

/// What an engine can do, and what it keeps of a node.
#[derive(Debug)]
pub(crate) struct EngineCapabilities {
    /// The engine's name inside a sentence.
    pub title: &'static str,
    pub node_source: NodeSource,
    /// Nodes run snugfit's agent, which grows their scratch and reports to the server.
    pub has_agent: bool,
    /// Without volumes, scratch is the disk that comes with the machine.
    pub can_attach_volumes: bool,
    pub can_swap: bool,
    /// The engine keeps no count of its own, so room that a running task gives up can be used.
    pub can_lower_running: bool,
    /// Tasks can have fractions of one GPU.
    pub can_share_gpus: bool,
    /// The engine divides a node into equal slots, and grants tasks nothing but slots.
    pub counts_slots: bool,
    /// The engine grants only whole cpus and whole MiB of memory. A reservation may still be a
    /// fraction of a cpu while the engine says so, with `Fact::SharesCpus`.
    pub rounds_requests: bool,
    /// The engine hands over a local disk that is ready for use, so all of it is scratch.
    pub formats_local_disk: bool,
    /// On a machine with both SCSI and NVMe local disks, the engine mounts only the SCSI one.
    pub prefers_scsi_disk: bool,
    /// A task's result comes from its node's agent, so only a server that listens can collect it.
    pub needs_server_for_results: bool,
    /// A task that fits no node is explained in the words that Nextflow has for that case.
    pub uses_nextflow_wording: bool,
    pub(super) node_overhead: NodeOverhead,
    scratch_overhead: ScratchOverhead,
}

/// Where an engine's nodes come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeSource {
    /// Nodes are shares of the machine that snugfit runs on.
    ThisMachine,
    /// Nodes boot on any cloud, or through a launcher, and then join the engine.
    Joining,
    /// The engine is a service of this cloud, and launches its own nodes there.
    ManagedBy(Provider),
}

/// What an engine keeps of a node's cpus and memory, besides what the system keeps.
#[derive(Clone, Copy, Debug)]
pub(super) enum NodeOverhead {
    /// This much memory, and no cpu.
    Daemons(Bytes),
    /// The kubelet's reservation, which depends on the cloud and includes the system's share.
    Kubelet,
}

/// The part of a volume that tasks cannot have.
#[derive(Clone, Copy, Debug)]
struct ScratchOverhead {
    percent: u64,
    fixed: Bytes,
}

const LOCAL: EngineCapabilities = EngineCapabilities {
    title: "the local engine",
    node_source: NodeSource::ThisMachine,
    has_agent: true,
    can_attach_volumes: true,
    can_swap: true,
    can_lower_running: true,
    can_share_gpus: true,
    counts_slots: false,
    rounds_requests: false,
    formats_local_disk: false,
    prefers_scsi_disk: false,
    needs_server_for_results: false,
    uses_nextflow_wording: false,
    node_overhead: NodeOverhead::Daemons(Bytes::ZERO),
    scratch_overhead: FILESYSTEM_OVERHEAD,
};

const KUBERNETES: EngineCapabilities = EngineCapabilities {
    title: "Kubernetes",
    node_source: NodeSource::Joining,
    has_agent: true,
    can_attach_volumes: true,
    can_swap: false,
    can_lower_running: false,
    can_share_gpus: false,
    counts_slots: false,
    rounds_requests: false,
    formats_local_disk: false,
    prefers_scsi_disk: false,
    needs_server_for_results: false,
    uses_nextflow_wording: false,
    node_overhead: NodeOverhead::Kubelet,
    scratch_overhead: KUBELET_OVERHEAD,
};

const SLURM: EngineCapabilities = EngineCapabilities {
    title: "Slurm",
    node_source: NodeSource::Joining,
    has_agent: true,
    can_attach_volumes: true,
    can_swap: true,
    can_lower_running: false,
    can_share_gpus: false,
    counts_slots: false,
    rounds_requests: true,
    formats_local_disk: false,
    prefers_scsi_disk: false,
    needs_server_for_results: true,
    uses_nextflow_wording: false,
    node_overhead: NodeOverhead::Daemons(SLURM_DAEMONS),
    scratch_overhead: FILESYSTEM_OVERHEAD,
};

const AZURE_BATCH: EngineCapabilities = EngineCapabilities {
    title: "Azure Batch",
    node_source: NodeSource::ManagedBy(Provider::Azure),
    has_agent: false,
    can_attach_volumes: false,
    can_swap: false,
    can_lower_running: false,
    can_share_gpus: true,
    counts_slots: true,
    rounds_requests: false,
    formats_local_disk: true,
    prefers_scsi_disk: true,
    needs_server_for_results: false,
    uses_nextflow_wording: true,
    node_overhead: NodeOverhead::Daemons(BATCH_DAEMONS),
    scratch_overhead: FILESYSTEM_OVERHEAD,
};

impl EngineKind {
    pub(super) const ALL: [Self; 4] =
        [Self::Local, Self::Kubernetes, Self::Slurm, Self::AzureBatch];

    pub(crate) fn capabilities(self) -> &'static EngineCapabilities {
        match self {
            Self::Local => &LOCAL,
            Self::Kubernetes => &KUBERNETES,
            Self::Slurm => &SLURM,
            Self::AzureBatch => &AZURE_BATCH,
        }
    }

    /// The scratch that volumes of this total size yield.
    pub(crate) fn scratch_on(self, volumes: Bytes) -> Bytes {
        let ScratchOverhead { percent, fixed } = self.capabilities().scratch_overhead;
        let after_chunk = (Bytes::new(volumes.get() / 100 * 90) - METADATA_START)
            .max(volumes - METADATA_START - METADATA_CHUNK);
        (Bytes::new(volumes.get() / 100 * (100 - percent)) - fixed).min(after_chunk)
    }

    /// The least total size of volumes that yields this much scratch.
    pub(crate) fn volume_for(self, scratch: Bytes) -> Bytes {
        let ScratchOverhead { percent, fixed } = self.capabilities().scratch_overhead;
        let with_chunk = (Bytes::new((scratch + METADATA_START).get().div_ceil(90)) * 100)
            .min(scratch + METADATA_START + METADATA_CHUNK);
        (Bytes::new((scratch + fixed).get().div_ceil(100 - percent)) * 100).max(with_chunk)
    }
}

impl EngineCapabilities {
    pub(crate) fn runs_on_this_machine(&self) -> bool {
        self.node_source == NodeSource::ThisMachine
    }

    pub(crate) fn has_joining_nodes(&self) -> bool {
        self.node_source == NodeSource::Joining
    }
}

impl FromStr for EngineKind {
    type Err = ParseError;
    fn from_str(text: &str) -> Result<Self, ParseError> {
        parse_name(text, &Self::ALL, "an engine")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_capability_lacks_another_that_it_depends_on() {
        for engine in EngineKind::ALL.map(EngineKind::capabilities) {
            assert!(!engine.can_swap || engine.can_attach_volumes, "{engine:?}");
            assert!(!engine.can_attach_volumes || engine.has_agent, "{engine:?}");
            assert!(!engine.has_joining_nodes() || engine.has_agent, "{engine:?}");
            assert!(!engine.needs_server_for_results || engine.has_agent, "{engine:?}");
            // A slot's share of the scratch is a share of the local disk.
            assert!(!engine.counts_slots || !engine.can_attach_volumes, "{engine:?}");
        }
    }
}
