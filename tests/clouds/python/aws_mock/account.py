"""The account's existing resources, and those that snugfit creates in it."""

import gzip
import json
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from mockcloud import Json, Node, Volume

ACCOUNT = "123456789012"
REGION = "eu-west-1"
ZONES = [f"{REGION}{letter}" for letter in "abc"]
SUBNETS = {f"subnet-0000000{zone[-1]}": zone for zone in ZONES}
SECURITY_GROUP = "sg-0000000a"
INSTANCE_PROFILE = "snugfit-node"
X86_IMAGE, ARM_IMAGE, GPU_IMAGE = "ami-00000086", "ami-00000064", "ami-000000c0"


def _image(name: str, architecture: str, root: str, *more: Json) -> Json:
    """The image's volumes outlive an instance unless the launch says otherwise, as some published images' do."""
    boot = {"DeviceName": root, "Ebs": {"VolumeSize": 20, "DeleteOnTermination": False, "SnapshotId": "snap-1"}}
    mappings = [boot, {"DeviceName": "/dev/sdb", "VirtualName": "ephemeral0"}, *more]
    fields = {"Name": name, "Architecture": architecture, "RootDeviceName": root, "BlockDeviceMappings": mappings}
    return {"State": "available", "OwnerId": ACCOUNT, "CreationDate": "2025-01-01T00:00:00.000Z", **fields}


def _ubuntu(architecture: str, year: int, owner: str = "099720109477") -> Json:
    name = f"ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-{architecture.replace('x86_64', 'amd64')}-server-{year}0101"
    return _image(name, architecture, "/dev/sda1") | {"OwnerId": owner, "CreationDate": f"{year}-01-01T00:00:00.000Z"}


def _debian(release: int, architecture: str) -> Json:
    name = f"debian-{release}-{architecture.replace('x86_64', 'amd64')}-20261001-2618"
    return _image(name, architecture, "/dev/xvda") | {"OwnerId": "136693071363"}


IMAGES = {
    X86_IMAGE: _image("plain", "x86_64", "/dev/xvda"),
    ARM_IMAGE: _image("arm", "arm64", "/dev/sda1"),
    GPU_IMAGE: _image("drivers", "x86_64", "/dev/xvda", {"DeviceName": "/dev/sdf", "Ebs": {"VolumeSize": 5}}),
    "ami-00002023": _image("al2023-ami-2023.6.20250101.0-kernel-6.1-x86_64", "x86_64", "/dev/xvda"),
    "ami-0c002026": _ubuntu("x86_64", 2026),
    "ami-0c002025": _ubuntu("x86_64", 2025),
    "ami-0c642026": _ubuntu("arm64", 2026),
    "ami-0deb6412": _debian(12, "x86_64"),
    "ami-0deb6413": _debian(13, "x86_64"),
    "ami-0deba612": _debian(12, "arm64"),
    "ami-0deba613": _debian(13, "arm64"),
    "ami-0bad2027": _ubuntu("x86_64", 2027, owner="210987654321"),
}


@cache
def instance_types() -> dict[str, Json]:
    """Real replies to DescribeInstanceTypes, which moto records."""
    moto = find_spec("moto")
    assert moto and moto.origin, "moto is not installed"
    path = Path(moto.origin).parent / "ec2/resources/instance_types.json.gz"
    return dict(json.loads(gzip.decompress(path.read_bytes())))


def _tag_list(tags: dict[str, str]) -> list[Json] | None:
    return [{"Key": key, "Value": value} for key, value in tags.items()] or None


@dataclass(kw_only=True)
class Disk(Volume):
    volume_type: str
    state: str = "creating"
    attachment_state: str = ""
    device_name: str = ""
    modifications: list[Json] = field(default_factory=list)

    def describe(self) -> Json:
        attachment = {"VolumeId": self.name, "InstanceId": self.node, "Device": self.device_name}
        attachment_state = {"State": self.attachment_state, "DeleteOnTermination": self.goes_with_node}
        return {
            "VolumeId": self.name,
            "Size": self.size_gib,
            "SnapshotId": "",
            "VolumeType": self.volume_type,
            "AvailabilityZone": self.zone,
            "State": self.state,
            "CreateTime": self.created_at,
            "Attachments": [attachment | attachment_state] if self.node else [],
            "Tags": _tag_list(self.tags),
        }

    def release(self) -> None:
        self.node, self.device, self.goes_with_node, self.state = None, None, False, "available"


@dataclass(kw_only=True)
class Instance(Node):
    phase: str = "pending"
    reason: str | None = None

    @property
    def state(self) -> str:
        return "stopped" if self.is_stopped and self.phase == "running" else self.phase

    @property
    def is_xen(self) -> bool:
        return instance_types()[self.node_type].get("Hypervisor") == "xen"

    def describe(self, disks: list[Disk]) -> Json:
        mappings = [
            {"DeviceName": it.device_name, "Ebs": {"VolumeId": it.name, "DeleteOnTermination": it.goes_with_node}}
            for it in disks
        ]
        return {
            "InstanceId": self.name,
            "ImageId": self.image,
            "InstanceType": self.node_type,
            "State": {"Name": self.state},
            "StateReason": self.reason and {"Code": self.reason, "Message": f"{self.reason}: It ended"},
            "StateTransitionReason": "",
            "Placement": {"AvailabilityZone": self.zone, "GroupName": ""},
            "BlockDeviceMappings": [] if self.phase == "pending" else mappings,
            "Tags": _tag_list(self.tags),
        }
