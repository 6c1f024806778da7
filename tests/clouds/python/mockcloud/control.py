"""The control interface, `POST /_control/COMMAND` with a JSON object, and the request handling that it controls."""

import time
import traceback
from dataclasses import dataclass
from typing import Any, Literal, get_args

from .cloud import Cloud, Refusal, Verb
from .things import Node, Volume, common_fields
from .wire import Json, Reply, Request, Violation


@dataclass
class Fault:
    verb: Verb | Literal["any"]
    """`any` applies to every verb but `token` and `metadata`."""
    kind: Refusal | Literal["lost-reply"]
    """With `lost-reply` the cloud acts, and the connection is closed with no answer."""
    times: int

    def applies_to(self, verb: Verb) -> bool:
        return self.times > 0 and (verb == self.verb or (self.verb == "any" and verb not in ("token", "metadata")))


class Control:
    def __init__(self, cloud: Cloud[Any, Any]) -> None:
        self.cloud = cloud
        self.faults: list[Fault] = []
        self.requests: list[Json] = []
        self.violations: list[str] = []

    def answer(self, request: Request) -> Reply | None:
        """Returns None for a lost reply."""
        try:
            self.cloud.catch_up()
            if request.path.startswith("/_control/"):
                return Reply.json(self.command(request.path.removeprefix("/_control/"), request.json()))
            return self.call(request)
        except Violation as violation:
            problem = str(violation)
        except Exception:  # noqa: BLE001 (a fault of the mock must fail the test too)
            problem = traceback.format_exc()
        self.violations.append(f"{request.method} {request.target}: {problem}")
        return Reply(400, problem.encode())

    def call(self, request: Request) -> Reply | None:
        call = self.cloud.route(request)
        body = request.body.decode(errors="replace")
        self.requests.append({"name": call.name, "verb": call.verb, **vars(request), "body": body})
        fault = next((fault for fault in self.faults if fault.applies_to(call.verb)), None)
        if fault is None:
            return call.act()
        fault.times -= 1
        if fault.kind == "lost-reply":
            call.act()
            return None
        return self.cloud.refuse(request, call, fault.kind)

    def command(self, name: str, arguments: Json) -> object:
        cloud = self.cloud
        match name:
            case "inject":
                fault = Fault(**arguments)
                assert fault.verb in (*get_args(Verb), "any") and fault.kind in (*get_args(Refusal), "lost-reply")
                self.faults.append(fault)
            case "clear_faults":
                self.faults.clear()
            case "set":
                cloud.delay = arguments.get("delay", cloud.delay)
                cloud.lag = arguments.get("lag", cloud.lag)
                cloud.page_size = arguments.get("page_size", cloud.page_size)
            case "advance":
                cloud.skipped += arguments["seconds"]
            case "stop_clock":
                cloud.stopped_at = time.time()
            case "retag":
                for thing in [*cloud.nodes.values(), *cloud.volumes.values()]:
                    thing.tags = {key: value for key, value in (thing.tags | arguments).items() if value is not None}
            case "guest":
                # The reply says whether the node exists, because a server may delete it at any moment.
                guest = self.find_node(arguments)
                cloud.guest = guest or cloud.guest
                return guest is not None
            case "interrupt":
                self.node(arguments).is_interrupted = True
            case "stop":
                self.node(arguments).is_stopped = True
            case "miss":
                self.node(arguments).is_missed = True
            case "destroy":
                cloud.destroy(self.node(arguments))
            case "state":
                return {
                    "nodes": [common_fields(node, Node) for node in cloud.nodes.values() if not node.is_gone],
                    "volumes": [common_fields(each, Volume) for each in cloud.volumes.values() if not each.is_gone],
                }
            case "requests":
                return self.requests
            case "violations":
                return self.violations
            case _:
                return cloud.command(name, arguments)
        return None

    def find_node(self, arguments: Json) -> Node | None:
        """Finds a node by the provider's name, or by snugfit's id."""
        nodes: list[Node] = [node for node in self.cloud.nodes.values() if not node.is_gone]
        found = [node for node in nodes if arguments["node"] in (node.name, node.tags.get("snugfit-id"))]
        assert len(found) <= 1, f"several nodes are called {arguments['node']}"
        return found[0] if found else None

    def node(self, arguments: Json) -> Node:
        node = self.find_node(arguments)
        assert node, f"there is no node {arguments['node']}"
        return node
