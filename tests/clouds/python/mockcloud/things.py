"""What a cloud holds, in the terms that the contract suite checks. A mock's subclasses add the provider's own."""

from dataclasses import dataclass, fields

from .wire import Json


@dataclass(kw_only=True)
class Thing:
    name: str
    """The provider's id or name."""
    tags: dict[str, str]
    zone: str
    created_at: float
    is_gone: bool = False
    """Deleted, though the provider may go on showing it."""
    is_missed: bool = False
    """Listings leave the resource out, as they can while their pages shift."""


@dataclass(kw_only=True)
class Node(Thing):
    node_type: str
    is_spot: bool
    image: str
    script: str
    """The boot script, decoded."""
    has_booted: bool = False
    """False while the launch is under way, and for good if the launch fails after it was accepted."""
    is_stopped: bool = False
    is_interrupted: bool = False
    """The node's metadata service gives the spot notice."""


@dataclass(kw_only=True)
class Volume(Thing):
    size_gib: int
    is_boot: bool = False
    node: str | None = None
    """The name of the node that it is attached to."""
    goes_with_node: bool = False
    device: Json | None = None
    """What the guest knows it by: {"Ebs": "vol-1"}, {"Google": "name"} or {"AzureLun": 0}."""


def common_fields(thing: Thing, kind: type[Thing]) -> Json:
    return {field.name: getattr(thing, field.name) for field in fields(kind)}
