"""The project's resources, as the API shows them."""

import re
from dataclasses import dataclass, field

from mockcloud import Json, Node, Reply, Volume, require

PROJECT = "genomics-123456"
REGION = "us-central1"
ZONES = [f"{REGION}-{letter}" for letter in "cafb"]
SUBNET = f"projects/{PROJECT}/regions/{REGION}/subnetworks/default"
NODE_ACCOUNT = f"nodes@{PROJECT}.iam.gserviceaccount.com"
ROOT = "https://www.googleapis.com/compute/v1/"


def path(zone: str, collection: str, name: str) -> str:
    return f"projects/{PROJECT}/zones/{zone}/{collection}/{name}"


def name_at(link: str, zone: str, collection: str) -> str:
    """The name in a full or partial link to a resource, which must be in this zone."""
    found = re.fullmatch(f"(?:(?:{ROOT})?projects/{PROJECT}/)?zones/{zone}/{collection}/([^/]+)", link)
    require(found, f"{link} is not among the {collection} of {zone}")
    return link.rpartition("/")[2]


def labels_of(resource: Json) -> dict[str, str]:
    labels: dict[str, str] = resource.get("labels", {})
    require(len(labels) <= 64, "more than 64 labels")
    for key, value in labels.items():
        is_valid = re.fullmatch("[a-z][-_a-z0-9]{0,62}", key) and re.fullmatch("[-_a-z0-9]{0,63}", value)
        require(is_valid, f"the label {key}={value} is not allowed")
    return labels


@dataclass
class ApiError(Exception):
    """The error's code is a reason such as `notFound` in a reply, and one such as `QUOTA_EXCEEDED` in an operation."""

    status: int
    code: str
    message: str

    def reply(self) -> Reply:
        errors = [{"message": self.message, "domain": "global", "reason": self.code}]
        return Reply.json({"error": {"code": self.status, "message": self.message, "errors": errors}}, self.status)


def not_found(resource: str) -> ApiError:
    return ApiError(404, "notFound", f"The resource '{resource}' was not found")


def not_ready(resource: str) -> ApiError:
    return ApiError(400, "resourceNotReady", f"The resource '{resource}' is not ready")


def invalid(place: str, value: object, why: str) -> ApiError:
    return ApiError(400, "invalid", f"Invalid value for field '{place}': '{value}'. {why}")


def over_quota(metric: str, limit: float) -> ApiError:
    return ApiError(403, "QUOTA_EXCEEDED", f"Quota '{metric}' exceeded.  Limit: {limit:.1f} in region {REGION}.")


@dataclass(kw_only=True)
class Disk(Volume):
    disk_type: str
    status: str = "CREATING"
    resized_at: list[float] = field(default_factory=list)
    is_resizing: bool = False

    @property
    def path(self) -> str:
        return path(self.zone, "disks", self.name)

    def attachment(self) -> Json:
        device = (self.device or {})["Google"]
        shown = {"type": "PERSISTENT", "source": ROOT + self.path, "deviceName": device}
        return shown | {"boot": self.is_boot, "autoDelete": self.goes_with_node}

    def show(self) -> Json:
        shown = {
            "kind": "compute#disk",
            "name": self.name,
            "status": self.status,
            "sizeGb": str(self.size_gib),
            "type": ROOT + path(self.zone, "diskTypes", self.disk_type),
            "labels": self.tags,
            "users": [ROOT + path(self.zone, "instances", self.node)] if self.node else [],
        }
        return without_empty(shown)


@dataclass(kw_only=True)
class Instance(Node):
    number: int
    account: str | None
    local_ssds: int
    status: str = "STAGING"

    @property
    def path(self) -> str:
        return path(self.zone, "instances", self.name)

    def show(self, disks: list[Disk]) -> Json:
        local = [{"type": "SCRATCH", "deviceName": f"local-ssd-{index}"} for index in range(self.local_ssds)]
        shown = {
            "kind": "compute#instance",
            "id": str(self.number),
            "name": self.name,
            "status": "TERMINATED" if self.is_stopped and self.status == "RUNNING" else self.status,
            "machineType": ROOT + path(self.zone, "machineTypes", self.node_type),
            "labels": self.tags,
            "disks": [disk.attachment() for disk in disks] + local,
        }
        return without_empty(shown)


@dataclass
class Operation:
    name: str
    target: str
    is_done: bool = False
    error: ApiError | None = None

    def show(self) -> Json:
        shown: Json = {"kind": "compute#operation", "name": self.name, "status": "DONE" if self.is_done else "RUNNING"}
        if self.error:
            shown["error"] = {"errors": [{"code": self.error.code, "message": self.error.message}]}
            shown["httpErrorStatusCode"] = self.error.status
        return shown


def without_empty(resource: Json) -> Json:
    """Google leaves out a list or a map that is empty."""
    return {key: value for key, value in resource.items() if value not in ([], {}, None)}
