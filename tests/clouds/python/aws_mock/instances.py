"""EC2's actions on instances."""

from base64 import b64decode

from mockcloud import Json, require

from .account import IMAGES, INSTANCE_PROFILE, SECURITY_GROUP, SUBNETS, ZONES, Instance, instance_types
from .model import Refused
from .state import State, passes, tags_for
from .volumes import check_device_name, new_disk, plug


def check_launch(parameters: Json) -> str:
    """Makes the checks that even a dry run makes, and returns the zone."""
    require((parameters["MinCount"], parameters["MaxCount"]) == (1, 1), "a node is one instance")
    require(len(b64decode(parameters["UserData"], validate=True)) <= 16384, "user data is limited to 16 KB")
    (interface,) = parameters.get("NetworkInterfaces", [{}])
    require(not (interface and {"SubnetId", "SecurityGroupIds"} & parameters.keys()), "the interface must hold these")
    subnet = interface.get("SubnetId", parameters.get("SubnetId"))
    if subnet and subnet not in SUBNETS:
        raise Refused("InvalidSubnetID.NotFound", f"The subnet ID '{subnet}' does not exist")
    for group in interface.get("Groups", parameters.get("SecurityGroupIds", [])):
        if group != SECURITY_GROUP:
            raise Refused("InvalidGroup.NotFound", f"The security group '{group}' does not exist")
    for field, profile in parameters.get("IamInstanceProfile", {}).items():
        if profile.rpartition("/")[2] != INSTANCE_PROFILE or profile.startswith("arn:") != (field == "Arn"):
            raise Refused(
                "InvalidParameterValue", f"Value ({profile}) for parameter iamInstanceProfile.name is invalid"
            )
    name = parameters["InstanceType"]
    if name not in instance_types():
        raise Refused("InvalidParameterValue", f"Invalid value '{name}' for InstanceType.")
    hardware = instance_types()[name]
    if IMAGES[parameters["ImageId"]]["Architecture"] not in hardware["ProcessorInfo"]["SupportedArchitectures"]:
        raise Refused("InvalidParameterValue", "The architecture of the instance type does not match that of the AMI")
    require("CreditSpecification" not in parameters or hardware["BurstablePerformanceSupported"], "it has no credits")
    return SUBNETS.get(subnet, "")


def run_instances(cloud: State, parameters: Json) -> Json:
    zone = check_launch(parameters)
    name = cloud.made_before(parameters, zone) or _launch(cloud, parameters, zone or ZONES[cloud.serial() % 3])
    cloud.tokens[parameters["ClientToken"], zone] = parameters, name
    instance = cloud.nodes[name]
    return {"ReservationId": f"r{name[1:]}", "Instances": [instance.describe(cloud.disks_of(instance))]}


def _launch(cloud: State, parameters: Json, zone: str) -> str:
    instance = Instance(
        name=cloud.new_id("i"),
        tags=tags_for(parameters, "instance"),
        zone=zone,
        created_at=cloud.now(),
        node_type=parameters["InstanceType"],
        is_spot=parameters.get("InstanceMarketOptions", {}).get("MarketType") == "spot",
        image=parameters["ImageId"],
        script=b64decode(parameters["UserData"]).decode(),
    )
    inherited = {it["DeviceName"]: it["Ebs"] for it in IMAGES[instance.image]["BlockDeviceMappings"] if "Ebs" in it}
    asked = {it["DeviceName"]: it["Ebs"] for it in parameters.get("BlockDeviceMappings", [])}
    require(len(asked) == len(parameters.get("BlockDeviceMappings", [])), "a device is mapped twice")
    for device in inherited | asked:
        base = inherited.get(device, {})
        ebs = base | asked.get(device, {})
        require(ebs["VolumeSize"] >= base.get("VolumeSize", 0), "a volume is smaller than its snapshot")
        if not base:
            check_device_name(device)
        disk = new_disk(cloud, ebs | {"Size": ebs["VolumeSize"]}, tags_for(parameters, "volume"), zone)
        plug(disk, instance, device)
        disk.attachment_state, disk.is_boot = "attached", bool(base)
        disk.goes_with_node = ebs.get("DeleteOnTermination", False)
    cloud.nodes[instance.name] = instance
    instance.reason = cloud.next_failures.pop() if cloud.next_failures else None

    def start() -> None:
        if instance.phase == "pending":
            instance.phase, instance.has_booted = "running", not instance.reason
            if instance.reason:
                cloud.destroy(instance)

    cloud.later(start)
    return instance.name


def terminate_instances(cloud: State, parameters: Json) -> Json:
    (name,) = parameters["InstanceIds"]
    instance = cloud.instance(name)
    if instance.phase in ("pending", "running"):
        instance.phase, instance.reason = "shutting-down", "Client.UserInitiatedShutdown"
        cloud.later(lambda: cloud.destroy(instance))
    return {"TerminatingInstances": [{"InstanceId": name, "CurrentState": {"Name": instance.state}}]}


def _other(groups: list[str]) -> Json:
    return {
        "InstanceId": "i-0000000000000beef",
        "InstanceType": "t3.small",
        "State": {"Name": "running"},
        "Placement": {"AvailabilityZone": next(iter(SUBNETS.values()))},
        "SecurityGroups": [{"GroupName": name, "GroupId": f"sg-{index:017x}"} for index, name in enumerate(groups)],
    }


def describe_instances(cloud: State, parameters: Json) -> Json:
    require("InstanceIds" not in parameters, "one unknown id would fail the call; use a filter")
    if [it["Name"] for it in parameters.get("Filters", [])] == ["private-ip-address"]:
        others = [
            {"ReservationId": "r-0", "Instances": [_other(groups)]}
            for address, groups in cloud.others.items()
            if passes(parameters, {"private-ip-address": address})
        ]
        return cloud.listing("Reservations", others, parameters)
    reservations = [
        {"ReservationId": f"r{it.name[1:]}", "Groups": [], "Instances": [it.describe(cloud.disks_of(it))]}
        for it in cloud.nodes.values()
        if cloud.is_listed(it)
        and passes(parameters, {"instance-id": it.name, "instance-state-name": it.state}, it.tags)
    ]
    return cloud.listing("Reservations", reservations, parameters)


def describe_images(cloud: State, parameters: Json) -> Json:
    if "ImageIds" not in parameters:
        images = [
            image | {"ImageId": name}
            for name, image in IMAGES.items()
            if image["OwnerId"] in parameters.get("Owners", [image["OwnerId"]])
            and passes(parameters, {"name": image["Name"], "state": image["State"]})
        ]
        return cloud.listing("Images", images, parameters)
    (name,) = parameters["ImageIds"]
    if name not in IMAGES:
        raise Refused("InvalidAMIID.NotFound", f"The image id '[{name}]' does not exist")
    return {"Images": [IMAGES[name] | {"ImageId": name}]}


def describe_subnets(cloud: State, parameters: Json) -> Json:
    subnets = [
        {"SubnetId": name, "AvailabilityZone": zone, "AvailableIpAddressCount": 250}
        for name, zone in SUBNETS.items()
        if passes(parameters, {"subnet-id": name, "default-for-az": "true"})
    ]
    return cloud.listing("Subnets", subnets, parameters)
