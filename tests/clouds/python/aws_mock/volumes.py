"""EC2's actions on volumes, with EBS's limits."""

import re

from mockcloud import Json, require

from .account import ZONES, Disk, Instance, instance_types
from .model import Refused
from .state import State, checked_tags, passes, tags_for

SIZES_IN_GIB = {"gp2": (1, 16384), "gp3": (1, 65536), "st1": (125, 16384), "sc1": (125, 16384)}
MODIFICATIONS_IN_A_DAY = 4


def _check_size(volume_type: str, size: int) -> None:
    least, most = SIZES_IN_GIB[volume_type]
    require(least <= size <= most, f"a {volume_type} volume cannot have {size} GiB")


def check_device_name(device: str) -> None:
    require(re.fullmatch("/dev/(sd[b-z]|xvd[a-c][a-z]|xvdd[a-x])", device), f"{device} is not a name for a data volume")


def new_disk(cloud: State, ebs: Json, tags: dict[str, str], zone: str) -> Disk:
    volume_type, iops, throughput = ebs.get("VolumeType", "gp2"), ebs.get("Iops", 3000), ebs.get("Throughput", 125)
    _check_size(volume_type, ebs["Size"])
    require(volume_type == "gp3" or not {"Iops", "Throughput"} & ebs.keys(), "only gp3 has a speed to set")
    require(3000 <= iops <= min(80000, max(3000, 500 * ebs["Size"])), f"gp3 of that size cannot have {iops} IOPS")
    require(125 <= throughput <= min(2000, iops / 4), f"gp3 with {iops} IOPS cannot give {throughput} MiB/s")
    require(ebs.get("Encrypted") or "KmsKeyId" not in ebs, "a key needs Encrypted")
    name = cloud.new_id("vol")
    disk = Disk(name=name, tags=tags, zone=zone, created_at=cloud.now(), size_gib=ebs["Size"], volume_type=volume_type)
    cloud.volumes[name] = disk
    return disk


def plug(disk: Disk, instance: Instance, device: str) -> None:
    disk.node, disk.device_name, disk.state, disk.attachment_state = instance.name, device, "in-use", "attaching"
    on_xen = re.sub(r"/dev/(?:sd|xvd)([a-z]+)\d*", r"xvd\1", device)
    disk.device = {"Xen": on_xen} if instance.is_xen else {"Ebs": disk.name}


def create_volume(cloud: State, parameters: Json) -> Json:
    zone = parameters["AvailabilityZone"]
    require(zone in ZONES, f"there is no zone {zone}")
    if name := cloud.made_before(parameters, zone):
        if cloud.volumes[name].is_gone:
            raise Refused("IdempotentParameterMismatch", "The token belongs to a resource that is already deleted")
        return cloud.volumes[name].describe()
    disk = new_disk(cloud, parameters, tags_for(parameters, "volume"), zone)
    cloud.tokens[parameters["ClientToken"], zone] = parameters, disk.name
    cloud.later(disk.release)
    return disk.describe()


def attach_volume(cloud: State, parameters: Json) -> Json:
    disk, instance = cloud.disk(parameters["VolumeId"]), cloud.instance(parameters["InstanceId"])
    device, others = parameters["Device"], cloud.disks_of(instance)
    check_device_name(device)
    require(disk.zone == instance.zone, "the volume is in another zone")
    if disk.node:
        raise Refused("VolumeInUse", f"{disk.name} is already attached to an instance")
    if disk.state != "available" or instance.phase != "running":
        raise Refused("IncorrectState", f"{disk.name} is '{disk.state}' and {instance.name} is '{instance.state}'")
    if any(other.device_name == device for other in others):
        message = f"Invalid value '{device}' for unixDevice. Attachment point {device} is already in use"
        raise Refused("InvalidParameterValue", message)
    if len(others) >= instance_types()[instance.node_type]["EbsInfo"]["MaximumEbsAttachments"]:
        raise Refused("AttachmentLimitExceeded", f"The maximum number of volumes is attached to {instance.name}")
    plug(disk, instance, device)
    cloud.later(lambda: setattr(disk, "attachment_state", "attached"))
    return dict(disk.describe()["Attachments"][0])


def modify_instance_attribute(cloud: State, parameters: Json) -> Json:
    require(parameters.keys() == {"InstanceId", "BlockDeviceMappings"}, "one attribute is changed at a time")
    attached = [
        it for it in cloud.disks_of(cloud.instance(parameters["InstanceId"])) if it.attachment_state == "attached"
    ]
    for mapping in parameters["BlockDeviceMappings"]:
        disk = next((it for it in attached if it.device_name == mapping["DeviceName"]), None)
        if disk is None:
            raise Refused("InvalidInstanceAttributeValue", f"No device is currently mapped at {mapping['DeviceName']}")
        require(mapping["Ebs"]["VolumeId"] == disk.name, "another volume has that device")
        disk.goes_with_node = mapping["Ebs"]["DeleteOnTermination"]
    return {}


def modify_volume(cloud: State, parameters: Json) -> Json:
    disk, size = cloud.disk(parameters["VolumeId"]), parameters["Size"]
    _check_size(disk.volume_type, size)
    if any(it["ModificationState"] in ("modifying", "optimizing") for it in disk.modifications):
        raise Refused("IncorrectModificationState", f"{disk.name} cannot be modified in its modification state")
    require(size > disk.size_gib, "a volume cannot shrink, and the same size wastes a modification")
    if sum(it["StartTime"] > cloud.now() - 24 * 3600 for it in disk.modifications) >= MODIFICATIONS_IN_A_DAY:
        raise Refused("VolumeModificationRateExceeded", "You've reached the maximum modification rate per volume limit")
    change = {"VolumeId": disk.name, "ModificationState": "modifying", "TargetSize": size, "StartTime": cloud.now()}
    disk.modifications.append(change)

    def take_effect() -> None:
        disk.size_gib, change["ModificationState"] = size, "optimizing"

    if cloud.next_failures:
        reason = cloud.next_failures.pop()
        cloud.later(lambda: change.update(ModificationState="failed", StatusMessage=reason))
    else:
        cloud.later(take_effect)
        cloud.later(lambda: change.update(ModificationState="completed"), cloud.delay + cloud.optimizing)
    return {"VolumeModification": change}


def detach_volume(cloud: State, parameters: Json) -> Json:
    disk = cloud.disk(parameters["VolumeId"])
    require(not parameters.get("Force") and not disk.is_boot, "that could lose data")
    if disk.node != parameters["InstanceId"] or disk.attachment_state != "attached":
        raise Refused("IncorrectState", f"Volume '{disk.name}' is in the '{disk.state}' state")
    disk.attachment_state = "detaching"
    cloud.later(disk.release)
    return dict(disk.describe()["Attachments"][0])


def delete_volume(cloud: State, parameters: Json) -> Json:
    disk = cloud.disk(parameters["VolumeId"])
    if disk.node:
        raise Refused("VolumeInUse", f"Volume {disk.name} is currently attached to {disk.node}")
    if disk.state != "available":
        raise Refused("IncorrectState", f"The volume '{disk.name}' is '{disk.state}'")
    disk.state = "deleting"
    cloud.later(lambda: setattr(disk, "is_gone", True))
    return {}


def create_tags(cloud: State, parameters: Json) -> Json:
    for disk in [cloud.disk(name) for name in parameters["Resources"]]:
        disk.tags |= checked_tags(parameters["Tags"])
        if len(disk.tags) > 50:
            raise Refused("TagLimitExceeded", "The maximum number of Tags for a resource has been reached")
    return {}


def _visible(cloud: State) -> list[Disk]:
    return [disk for disk in cloud.volumes.values() if not disk.is_gone and cloud.is_listed(disk)]


def describe_volumes(cloud: State, parameters: Json) -> Json:
    require("VolumeIds" not in parameters, "one unknown id would fail the call; use a filter")
    found = [
        disk.describe()
        for disk in _visible(cloud)
        if passes(parameters, {"volume-id": disk.name, "attachment.instance-id": disk.node}, disk.tags)
    ]
    return cloud.listing("Volumes", found, parameters)


def describe_volumes_modifications(cloud: State, parameters: Json) -> Json:
    require("VolumeIds" not in parameters, "a volume that was never modified would fail the call; use a filter")
    modified = (disk for disk in _visible(cloud) if disk.modifications and passes(parameters, {"volume-id": disk.name}))
    return cloud.listing("VolumesModifications", [disk.modifications[-1] for disk in modified], parameters)
