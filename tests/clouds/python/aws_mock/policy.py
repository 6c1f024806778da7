"""The part of IAM that the documented policies use, so that tests can run under them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from mockcloud import Json

from .account import ACCOUNT, REGION
from .state import State, tags_for


@dataclass(frozen=True)
class Need:
    """One action on one resource. A call is allowed only if all its needs are."""

    action: str
    resource: str = "*"
    context: dict[str, list[str]] = field(default_factory=dict)


def _arn(kind: str, name: str = "new") -> str:
    return f"arn:aws:ec2:{REGION}:{'' if kind in ('image', 'snapshot') else ACCOUNT}:{kind}/{name}"


def _tag_context(prefix: str, tags: dict[str, str]) -> dict[str, list[str]]:
    return {f"aws:{prefix}/{key}": [value] for key, value in tags.items()}


def needs(cloud: State, service: str, name: str, parameters: Json) -> Iterator[Need]:
    action = f"{service}:{name}"
    if name in ("RunInstances", "CreateVolume"):
        for kind in ("instance", "volume") if name == "RunInstances" else ("volume",):
            context = _tag_context("RequestTag", tags_for(parameters, kind))
            yield Need(action, _arn(kind), context)
            yield Need("ec2:CreateTags", _arn(kind), context | {"ec2:CreateAction": [name]})
    if name == "RunInstances":
        kinds = ["image", "snapshot", "subnet", "network-interface"]
        kinds += ["key-pair"] * ("KeyName" in parameters)
        kinds += ["spot-instances-request"] * ("InstanceMarketOptions" in parameters)
        yield from (Need(action, _arn(kind)) for kind in kinds)
        (interface,) = parameters.get("NetworkInterfaces", [{}])
        for group in interface.get("Groups", parameters.get("SecurityGroupIds", ["default"])):
            yield Need(action, _arn("security-group", group))
        for profile in parameters.get("IamInstanceProfile", {}).values():
            role = f"arn:aws:iam::{ACCOUNT}:role/{profile.rpartition('/')[2]}"
            yield Need("iam:PassRole", role, {"iam:PassedToService": ["ec2.amazonaws.com"]})
    elif name.startswith("Describe") or service == "pricing":
        yield Need(action)
    keys = {"aws:TagKeys": [tag["Key"] for tag in parameters.get("Tags", [])]}
    for key in ("InstanceId", "InstanceIds", "VolumeId", "Resources"):
        for target in _each(parameters.get(key, [])):
            thing = cloud.nodes.get(target) or cloud.volumes.get(target)
            context = keys | _tag_context("ResourceTag", thing.tags if thing else {})
            yield Need(action, _arn("instance" if target.startswith("i-") else "volume", target), context)


def granting(policy: Json, need: Need) -> Iterator[str]:
    """Each `Sid` of the policy that allows the action."""
    for statement in policy["Statement"]:
        assert statement["Effect"] == "Allow" and statement.keys() <= {
            "Sid",
            "Effect",
            "Action",
            "Resource",
            "Condition",
        }
        conditions = [(test, *pair) for test, pairs in statement.get("Condition", {}).items() for pair in pairs.items()]
        if (
            need.action in _each(statement["Action"])
            and any(fnmatchcase(need.resource, pattern) for pattern in _each(statement["Resource"]))
            and all(_holds(test, need.context.get(key, []), _each(allowed)) for test, key, allowed in conditions)
        ):
            yield statement["Sid"]


def _holds(test: str, values: list[str], allowed: list[str]) -> bool:
    quantifier = {"StringEquals": any, "ForAllValues:StringEquals": all}[test]
    return quantifier(value in allowed for value in values)


def _each(value: Any) -> list[str]:
    return value if isinstance(value, list) else [value]
