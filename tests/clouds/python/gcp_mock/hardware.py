"""What can be launched: the types of the built-in catalog, on the disks and images that Google allows them."""

import csv
from dataclasses import dataclass
from pathlib import Path

from mockcloud import Json

from .things import PROJECT, ApiError, Disk, invalid, name_at, not_found, path

REPOSITORY = Path(__file__).parents[4]
HYPERDISK_ONLY = ("a4", "a4x", "c4", "c4a", "c4d", "g4", "h4d", "m4", "n4", "n4a", "n4d", "x4")
PERSISTENT_ONLY = ("a2", "c2", "c2d", "e2", "f1", "g1", "g2", "n1", "n2", "n2d", "t2a", "t2d")
NAMED_POOLS = ("C2", "C2D", "C3", "M1", "M2", "M3", "N2", "N2D", "T2A", "T2D")
SMALLEST_GIB = {"pd-standard": 10, "pd-balanced": 10, "pd-ssd": 10, "hyperdisk-balanced": 4}
LARGEST_GIB = 65_536
# For each GPU that an N1 takes: its zones' letters, and the most cpus for each count.
ATTACHED_GPUS = {
    "nvidia-tesla-t4": ("abcf", {1: 48, 2: 48, 4: 96}),
    "nvidia-tesla-p4": ("ac", {1: 24, 2: 48, 4: 96}),
    "nvidia-tesla-v100": ("abcf", {1: 12, 2: 24, 4: 48, 8: 96}),
}

UBUNTU = "projects/ubuntu-os-cloud/global/images/family/ubuntu-2404-lts"
DEBIAN = "projects/debian-cloud/global/images/family/debian"
IMAGES: dict[str, Json] = {
    **{
        f"{DEBIAN}-{release}": {"name": f"debian-{release}-v20261201", "architecture": arch, "diskSizeGb": "10"}
        for release, arch in {"12": "X86_64", "12-arm64": "ARM64", "13": "X86_64", "13-arm64": "ARM64"}.items()
    },
    f"{UBUNTU}-amd64": {"name": "ubuntu-2404-noble-amd64-v20261201", "architecture": "X86_64", "diskSizeGb": "10"},
    f"{UBUNTU}-arm64": {"name": "ubuntu-2404-noble-arm64-v20261201", "architecture": "ARM64", "diskSizeGb": "10"},
    f"projects/{PROJECT}/global/images/cuda": {"name": "cuda", "architecture": "X86_64", "diskSizeGb": "50"},
}


@dataclass(frozen=True)
class Machine:
    name: str
    cpus: int
    architecture: str
    has_gpus: bool
    most_disks: int
    """The count includes the boot disk."""

    def check_gpus(self, zone: str, gpus: Json) -> None:
        model, count = name_at(gpus["acceleratorType"], zone, "acceleratorTypes"), gpus["acceleratorCount"]
        letters, most_cpus = ATTACHED_GPUS.get(model, ("", {}))
        if zone[-1] not in letters:
            raise not_found(path(zone, "acceleratorTypes", model))
        if not self.name.startswith("n1-") or self.cpus > most_cpus.get(count, 0):
            raise invalid("resource.guestAccelerators", count, f"{self.name} cannot have that many of {model}.")

    def pool(self) -> str | None:
        """The quota that its cpus count against. A machine that is sold with GPUs has none."""
        series = self.name.partition("-")[0].upper()
        if series in ("E2", "F1", "G1", "N1"):
            return "CPUS"
        return None if self.has_gpus else f"{series}_CPUS"

    def check_disks(self, disks: list[Disk]) -> None:
        series, disk_types = self.name.partition("-")[0], [disk.disk_type for disk in disks]
        for disk_type in disk_types:
            if series in (HYPERDISK_ONLY if disk_type.startswith("pd-") else PERSISTENT_ONLY):
                raise ApiError(400, "badRequest", f"{disk_type} disk type cannot be used by {self.name} machine type.")
        if len(disk_types) > self.most_disks:
            message = f"Maximum {disk_types[-1]} disks count should be less than or equal to [{self.most_disks}]"
            raise ApiError(400, "UNSUPPORTED_OPERATION", f"{message}, Requested : [{len(disk_types)}]")
        persistent_gib = sum(disk.size_gib for disk in disks if disk.disk_type.startswith("pd-"))
        most_tib = 512 if self.cpus >= 32 else 257
        if persistent_gib > 257 << 10 or sum(disk.size_gib for disk in disks) > most_tib << 10:
            raise ApiError(400, "UNSUPPORTED_OPERATION", "The total size of the instance's disks is past its limit.")


def is_named(metric: str) -> bool:
    """Whether Google has a metric of this name. The newer series share one, which no region lists."""
    return not metric.endswith("_CPUS") or metric.removesuffix("_CPUS") in (*NAMED_POOLS, "PREEMPTIBLE")


def machines() -> dict[str, Machine]:
    with (REPOSITORY / "src/catalog/data/gcp.csv").open() as file:
        return {
            row["name"]: Machine(
                row["name"], int(row["vcpus"]), row["arch"].upper(), row["gpus"] != "0", int(row["max_data_disks"]) + 1
            )
            for row in csv.DictReader(file)
        }


def check_size(disk_type: str, gib: int) -> None:
    if disk_type not in SMALLEST_GIB:
        raise invalid("resource.type", disk_type, "The referenced diskType resource cannot be found.")
    if not SMALLEST_GIB[disk_type] <= gib <= LARGEST_GIB:
        raise invalid("resource.sizeGb", gib, f"Disk size must be {SMALLEST_GIB[disk_type]} to {LARGEST_GIB} GB.")


def check_speed(gib: int, iops: int, mib_s: int) -> None:
    """The limits of Hyperdisk Balanced."""
    if not min(3000, 500 * gib) <= iops <= min(160_000, 500 * gib):
        raise invalid("resource.provisionedIops", iops, f"A disk of {gib} GB cannot have that many IOPS.")
    if not max(140, iops / 256) <= mib_s <= min(2400, iops / 4):
        raise invalid("resource.provisionedThroughput", mib_s, f"A disk of {iops} IOPS cannot have that throughput.")
