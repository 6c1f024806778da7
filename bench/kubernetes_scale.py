#!/usr/bin/env python3
"""Mixed pods, placed by the real scheduler on the API-only Nodes that snugfit buys for them.

It needs root, and the programs of tests/engines/hosts/install-kubernetes.sh on PATH. The cluster is
in a network namespace with no route out."""

import csv
import itertools
import json
import os
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import workloads
from harness import Bench

HERE = Path(__file__).resolve().parent
HOSTS = HERE.parent / "tests/engines/hosts"
CATALOG = HERE / "catalogs/aws.csv"
API, SERVER = "https://10.77.0.1:6443", "https://10.77.0.1:8443"
PODS = "/api/v1/namespaces/default/pods"
FLEET = ["--engine=kubernetes", f"--catalog={CATALOG}", "--set=runner.image_allowance=0GiB"]
SHAPES = 60
TIMEOUT_SECONDS = 900
MOST_OVER_PLAN = 0.05


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def call(url: str, body: object = None) -> Any:
    """The cluster's administrator and snugfit's operator have the same token."""
    headers = {"Authorization": f"Bearer {Path('secret').read_text().strip()}", "Content-Type": "application/json"}
    request = urllib.request.Request(url, None if body is None else json.dumps(body).encode(), headers)
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile="hub.pem"))
    with urllib.request.build_opener(urllib.request.ProxyHandler({}), tls).open(request) as reply:
        return json.load(reply)


def wait_until(is_done: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not is_done():
        if time.monotonic() > deadline:
            return False
        time.sleep(1)
    return True


def kind(shape: workloads.Shape) -> str:
    return f"c{shape.cpus:.0f}m{shape.memory_mib}d{shape.disk_gib}x"


def pod(number: int, shape: workloads.Shape) -> object:
    requests = {"cpu": str(shape.cpus), "memory": f"{shape.memory_mib}Mi", "ephemeral-storage": f"{shape.disk_gib}Gi"}
    labels = {"snugfit/kind": kind(shape)}
    container = {"name": "main", "image": "none", "resources": {"requests": requests}}
    return {"metadata": {"name": f"pod-{number}", "labels": labels}, "spec": {"containers": [container]}}


@contextmanager
def serving(snugfit: Path) -> Iterator[None]:
    environment = {"KUBECONFIG": "server.conf", "SNUGFIT_TOKEN": Path("secret").read_text().strip(), "CATALOG": CATALOG}
    command: list[str | Path] = [snugfit, "serve", *FLEET, "--state-dir=state", "--listen=10.77.0.1:8443"]
    command += ["--tls-cert=hub.pem", "--tls-key=hub.key", "--set=server.ca_file=hub.pem", f"--set=server.url={SERVER}"]
    command += ["--set=cloud.local.isolate=false", f"--set=cloud.local.launcher={HERE}/api-only-node.sh"]
    command += ["--set=engine.kubernetes.served_namespaces=default"]
    with (
        open("server.log", "w") as log,
        subprocess.Popen(command, stderr=log, env=os.environ | {k: str(v) for k, v in environment.items()}) as server,
    ):
        try:
            wait_until(lambda: Path("state/url").exists() or server.poll() is not None)
            yield
        finally:
            server.kill()


def hourly_cost(nodes: Iterable[dict[str, Any]]) -> float:
    """Of the machines alone, since the local cloud's volumes are free and those of a plan are not."""
    with CATALOG.open() as file:
        prices = {row["name"]: float(row["price_on_demand"]) for row in csv.DictReader(file)}
    return sum(prices[node["type"]] * int(node.get("count", 1)) for node in nodes)


def planned_costs(snugfit: Path, rows: list[workloads.Row]) -> tuple[float, float]:
    """Of the autoscaler's plan where it places the tasks itself, and of the tightest packing."""
    lines = [
        f"{kind(it)},{count},{it.cpus},{it.memory_mib}MiB,{it.disk_gib}GiB,1h" for it, count in workloads.counted(rows)
    ]
    Path("pods.csv").write_text("\n".join(["name,count,cpus,memory,disk,duration", *lines]))
    # Pods have no scratch of their own.
    options = ["pods.csv", "--json", "--set=scratch.dedicated_from=16TiB", *FLEET]
    simulated, packed = (json.loads(run(snugfit, command, *options)) for command in ("simulate", "plan"))
    return hourly_cost(simulated["nodes"]), hourly_cost(packed["nodes"])


def measure(bench: Bench, count: int, *, are_arriving: bool) -> None:
    rows = list(workloads.named(count, SHAPES, odd=False, disk=True))
    planned, tightest = planned_costs(bench.snugfit, rows)
    run(HOSTS / "kubernetes.sh", "start")
    nodes: dict[str, dict[str, Any]] = {}

    def note_nodes() -> None:
        """A node that was bought in vain stays for its minimum bill of a minute, and so is counted."""
        nodes.update((node["id"], node) for node in call(f"{SERVER}/api/v1/nodes")["nodes"])

    def is_over(are_created: bool) -> bool:
        if next(polls) % 10 == 0:
            note_nodes()
        return are_created and not call(f"{API}{PODS}?fieldSelector=spec.nodeName=&limit=1")["items"]

    with ThreadPoolExecutor(4) as pool:
        created = [pool.submit(call, API + PODS, pod(number, shape)) for number, (shape, _) in enumerate(rows)]
        if not are_arriving:
            pool.shutdown()
            wait_until(lambda: call(f"{API}{PODS}/pod-{count - 1}")["status"].get("conditions"))
            wait_until(lambda: all(it["status"].get("conditions") for it in call(API + PODS)["items"]))
        started, polls = time.monotonic(), itertools.count()
        with serving(bench.snugfit):
            are_placed = wait_until(lambda: is_over(all(it.done() and it.result() for it in created)))
            seconds = time.monotonic() - started
            note_nodes()
    launches, bought = Path("server.log").read_text().count("node-launched"), hourly_cost(nodes.values())
    bench.judge(f"{count} pods of {SHAPES} shapes are placed", f"{seconds:.0f} s", are_placed)
    bench.judge("every launch was counted", f"{len(nodes)} nodes", len(nodes) >= launches)
    figures = f"{bought / planned - 1:+.1%}: ${bought:.2f} an hour for ${planned:.2f}"
    bench.judge("bought, against the autoscaler's plan", figures, bought <= planned * (1 + MOST_OVER_PLAN))
    print(f"      against `snugfit plan`, the tightest packing: {bought / tightest - 1:+.1%} on ${tightest:.2f}")


def main() -> None:
    parser = Bench.parser(__doc__)
    parser.add_argument("--pods", type=int, default=2000)
    parser.add_argument(
        "--arriving", action="store_true", help="serve pods as they come, which the plan did not have to"
    )
    options = parser.parse_args()
    if "MACHINES" in os.environ:
        bench = Bench(options)
        measure(bench, options.pods, are_arriving=options.arriving)
        return bench.finish()
    again = [sys.executable, str(HERE / Path(__file__).name), str(options.snugfit.resolve()), f"--pods={options.pods}"]
    again += ["--arriving"] * options.arriving
    with tempfile.TemporaryDirectory(prefix="snugfit-") as folder:
        os.environ["MACHINES"] = folder
        try:
            run(HOSTS / "machine.sh", "create", "hub")
            hub = Path(folder, "hub/pid").read_text().strip()
            sys.exit(subprocess.run(["nsenter", "-t", hub, "-n", *again], cwd=folder, check=False).returncode)
        finally:
            run(HOSTS / "machine.sh", "remove", "hub")


if __name__ == "__main__":
    main()
