//! The programs that a node of snugfit's own Slurm needs.

use crate::{growth::BackendKind, protocol::Runtime};

/// `a|b` is met by either, and the first is installed if the image has neither.
pub(super) fn needed(
    runtime: Option<Runtime>,
    backend: Option<BackendKind>,
    is_root: bool,
) -> Vec<&'static str> {
    let scratch = match backend {
        Some(BackendKind::Btrfs) => "mkfs.btrfs",
        Some(BackendKind::Thin) | None => "mkfs.xfs",
    };
    let is_rootless = !is_root && matches!(runtime, None | Some(Runtime::Podman));
    let runtime = match runtime {
        None => "podman|docker|apptainer",
        Some(Runtime::Host) => "bwrap",
        Some(named) => named.name(),
    };
    let programs = ["slurmd", "srun", "munged", scratch, runtime].into_iter();
    programs.chain(is_rootless.then_some("newuidmap")).collect()
}
