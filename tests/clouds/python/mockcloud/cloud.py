"""What every mock has: state, a clock that tests can advance, delays, paging and injected faults."""

import gzip
import heapq
import itertools
import json
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, Literal, TypeVar

from .things import Node, Thing, Volume
from .wire import Json, Reply, Request

Verb = Literal[
    "launch",
    "delete-node",
    "create-volume",
    "attach",
    "enlarge",
    "detach",
    "delete-volume",
    "submit",
    "list",
    "read",
    "poll",
    "price",
    "token",
    "metadata",
    "other",
]
"""What a request is for, whatever the provider calls it. An injected fault names the verb that it applies to."""

Refusal = Literal["capacity", "quota", "throttled", "invalid", "denied", "expired", "server-error"]
"""`denied` is a missing permission, and `expired` a credential that is no longer good."""

N = TypeVar("N", bound=Node)
V = TypeVar("V", bound=Volume)
T = TypeVar("T")


@dataclass(frozen=True)
class Call:
    """A request that has been understood and validated, but not yet acted on."""

    name: str
    """The provider's name for it, such as RunInstances."""
    verb: Verb
    act: Callable[[], Reply]


@dataclass(frozen=True)
class Sample:
    """What the contract suite asks this cloud for. The types are in the built-in catalog."""

    x86_type: str
    arm_type: str
    max_volumes: int
    """How many volumes a node of `x86_type` takes besides its boot disk. The fewer, the quicker the test."""
    enlargements: int | None
    """How often one volume can be enlarged before it must wait, for a day at most: 0 for never, None for no limit."""


@dataclass(frozen=True)
class Connection:
    """The settings and credentials that point snugfit at the mock."""

    settings: dict[str, str]
    """Each setting is passed as `--set KEY=VALUE`."""
    env: dict[str, str]
    """Credentials. No other variable but PATH and HOME reaches snugfit."""
    sample: Sample


class Cloud(ABC, Generic[N, V]):
    """One request is handled at a time, so nothing here needs a lock, and nothing may sleep."""

    def __init__(self) -> None:
        self.nodes: dict[str, N] = {}
        self.volumes: dict[str, V] = {}
        self.url = ""
        """The mock's own address. It is set before `connection` is called."""
        self.delay = 0.0
        """How many seconds a change takes."""
        self.lag = 0.0
        """For how many seconds a new thing is missing from listings."""
        self.page_size = 1000
        self.guest: N | None = None
        """The node that the metadata service answers for."""
        self.skipped = 0.0
        self.stopped_at: float | None = None
        """Once this is set, only `skipped` moves the clock."""
        self._scheduled: list[tuple[float, int, Callable[[], None]]] = []
        self._serial = itertools.count(1)

    @abstractmethod
    def connection(self, folder: Path) -> Connection:
        """`folder` is for files such as credentials, and is deleted when the test ends."""

    @abstractmethod
    def route(self, request: Request) -> Call:
        """Validates the request, raising `Violation`, and changes nothing."""

    @abstractmethod
    def refuse(self, request: Request, call: Call, refusal: Refusal) -> Reply:
        """Answers in place of `call.act` as the provider would, which may be with an operation that fails later."""

    @abstractmethod
    def destroy(self, node: N) -> None:
        """Deletes the node at once, with the volumes that go with it, as when a spot node is preempted."""

    def command(self, name: str, arguments: Json) -> object:
        """A command of the control interface that only this mock has."""
        raise ValueError(f"no command {name}")

    def now(self) -> float:
        return (self.stopped_at or time.time()) + self.skipped

    def serial(self) -> int:
        return next(self._serial)

    def later(self, change: Callable[[], None], seconds: float | None = None) -> None:
        """Makes the change before the first request that comes once `seconds`, or else `delay`, have passed."""
        due = self.now() + (self.delay if seconds is None else seconds)
        heapq.heappush(self._scheduled, (due, self.serial(), change))

    def catch_up(self) -> None:
        while self._scheduled and self._scheduled[0][0] <= self.now():
            heapq.heappop(self._scheduled)[2]()

    def is_listed(self, thing: Thing) -> bool:
        return not thing.is_missed and self.now() >= thing.created_at + self.lag

    def page(self, items: Sequence[T], token: str | None, most: int | None = None) -> tuple[Sequence[T], str | None]:
        """One page, and the next one's token, which has characters that a client must escape."""
        start = int(token.removeprefix("page+/").removesuffix("==")) if token else 0
        end = start + min(self.page_size, most or self.page_size)
        return items[start:end], f"page+/{end}==" if end < len(items) else None


def published_model(name: str) -> Json:
    """A gzipped model of a provider, from the folder that SNUGFIT_TEST_CLOUD_MODELS names."""
    path = Path(os.environ["SNUGFIT_TEST_CLOUD_MODELS"]) / name
    return dict(json.loads(gzip.decompress(path.read_bytes())))
