"""What the parts of the mock share."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from mockcloud import Cloud, Json, require

from .account import Disk, Instance
from .model import Refused

T = TypeVar("T", Instance, Disk)


class State(Cloud[Instance, Disk]):
    def __init__(self) -> None:
        super().__init__()
        self.tokens: dict[tuple[str, str], tuple[Json, str]] = {}
        """For each client token and zone, the call's parameters and the resource that it created."""
        self.next_failures: list[str] = []
        """The reasons for which the next changes will fail after being accepted."""
        self.others: dict[str, list[str]] = {}
        """For each private address of a machine that is no node, the names of its security groups."""
        self.optimizing = 1800.0
        """For how many seconds an enlarged volume cannot be enlarged again."""

    def new_id(self, prefix: str) -> str:
        return f"{prefix}-{self.serial():017x}"

    def instance(self, name: str) -> Instance:
        return self._known(self.nodes.get(name), "InvalidInstanceID.NotFound", name)

    def disk(self, name: str) -> Disk:
        disk = self.volumes.get(name)
        return self._known(disk if disk and not disk.is_gone else None, "InvalidVolume.NotFound", name)

    def _known(self, thing: T | None, code: str, name: str) -> T:
        """Changes lag just as listings do."""
        if thing is None or not self.is_listed(thing):
            raise Refused(code, f"The ID '{name}' does not exist")
        return thing

    def disks_of(self, instance: Instance) -> list[Disk]:
        return [disk for disk in self.volumes.values() if disk.node == instance.name and not disk.is_gone]

    def made_before(self, parameters: Json, zone: str) -> str | None:
        """A client token is remembered only in its own zone."""
        token = parameters.get("ClientToken", "")
        require(0 < len(token) <= 64 and token.isascii(), "a create needs a token of up to 64 ASCII characters")
        earlier, name = self.tokens.get((token, zone), (parameters, None))
        if earlier != parameters:
            raise Refused("IdempotentParameterMismatch", "Arguments on this idempotent request are inconsistent")
        return name

    def page(
        self, items: Sequence[Any], token: str | None, most: int | None = None
    ) -> tuple[Sequence[Any], str | None]:
        """A list of all the types has many pages already, and a test's tiny pages would take minutes."""
        chosen = self.page_size
        self.page_size = max(chosen, 100) if len(items) > 1000 else chosen
        page = super().page(items, token, most)
        self.page_size = chosen
        return page

    def listing(self, key: str, items: Sequence[Any], parameters: Json) -> Json:
        most = parameters.get("MaxResults")
        require(most is None or 5 <= most <= 1000, "MaxResults is from 5 to 1000")
        page, token = self.page(items, parameters.get("NextToken"), most)
        return {key: list(page), "NextToken": token}

    def destroy(self, node: Instance) -> None:
        node.phase, node.is_gone = "terminated", True
        node.reason = node.reason or "Server.SpotInstanceTermination"
        for disk in self.disks_of(node):
            disk.is_gone = disk.goes_with_node
            disk.release()


def passes(parameters: Json, fields: dict[str, str | None], tags: dict[str, str] | None = None) -> bool:
    """Whether every filter has a value that matches. `fields` holds each filter that the mock knows."""

    def candidates(name: str) -> list[str | None]:
        if tags is not None and name.startswith("tag:"):
            return [tags.get(name.removeprefix("tag:"))]
        if tags is not None and name == "tag-key":
            return list(tags)
        require(name in fields, f"there is no filter {name}")
        return [fields[name]]

    return all(
        any(it is not None and fnmatchcase(it, value) for it in candidates(each["Name"]) for value in each["Values"])
        for each in parameters.get("Filters", [])
    )


def checked_tags(tags: list[Json]) -> dict[str, str]:
    by_key = {tag["Key"]: tag["Value"] for tag in tags}
    require(len(by_key) == len(tags) <= 50, "there are at most 50 tags, each with its own key")
    for key, value in by_key.items():
        require(
            0 < len(key) <= 127 and len(value) <= 256 and not key.startswith("aws:"), f"the tag {key} is not allowed"
        )
    return by_key


def tags_for(parameters: Json, resource_type: str) -> dict[str, str]:
    specifications = parameters.get("TagSpecifications", [])
    return checked_tags([tag for it in specifications if it["ResourceType"] == resource_type for tag in it["Tags"]])
