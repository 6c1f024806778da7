#!/usr/bin/env python3
"""Runs a scatter of six through real Cromwell, on a real Slurm cluster whose own nodes have room for four.

In the case `fixed`, snugfit and Cromwell run as the user nobody. In the case `cloud`, the local cloud's launcher
can add nodes. It needs root, Slurm, munge and what run.py needs, and everything is on a network with no route out.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tools
from cases import run_cromwell
from rig import HERE, TIMEOUT_SECONDS, Rig, running

HOSTS = HERE.parent / "engines/hosts"
NOBODY = 65534
WIDTH = 6
OWN_CPUS = 4


def scatter(rig: Rig, gate: Path, at_once: int) -> Counter[str]:
    """No shard ends before `at_once` of them run together. Returns how many ran on each node."""
    with ThreadPoolExecutor() as pool:
        workflow = pool.submit(run_cromwell, rig, "squares", {"squares.width": WIDTH, "squares.gate": str(gate)})
        deadline = time.monotonic() + TIMEOUT_SECONDS
        wanted = Counter(RUNNING=at_once, QUEUED=WIDTH - at_once)
        while (states := Counter(task["state"] for task in rig.tasks())) != wanted:
            if workflow.done() or time.monotonic() > deadline:
                break
            time.sleep(0.2)
        gate.touch()
        outputs = workflow.result()["outputs"]
    assert states == wanted, states
    assert outputs == {"squares.squares": [number * number for number in range(WIDTH)]}, outputs
    rig.completed(at_least=WIDTH)
    return Counter(task["logs"][0]["metadata"]["node"] for task in rig.tasks())


def fixed(rig: Rig, gate: Path) -> None:
    assert os.geteuid() == NOBODY
    nodes = scatter(rig, gate, at_once=OWN_CPUS)
    assert nodes == {"cluster": WIDTH}, nodes
    assert rig.run("squeue", "-h", "-t", "all", "-o", "%U %T").splitlines() == [f"{NOBODY} COMPLETED"] * WIDTH
    [kind] = json.loads(rig.run(rig.snugfit, "advise", "--catalog", "aws", "--json"))["kinds"]
    assert kind["tasks"] == WIDTH and 0 < kind["memory_used_bytes"] < kind["memory_bytes"], kind


def cloud(rig: Rig, gate: Path) -> None:
    nodes = scatter(rig, gate, at_once=WIDTH)
    assert nodes == {"cluster": OWN_CPUS, "n1": WIDTH - OWN_CPUS}, nodes
    launches = rig.get("/api/v1/events?kind=node-launched")["events"]
    assert len(launches) == 1, launches


def cloud_settings(snugfit: Path, machines: Path) -> tuple[str, ...]:
    (machines / "types.csv").write_text("name,vcpus,memory_mib,price_on_demand\nsmall,2,2048,0.01\n")
    # Nodes download this in place of a debug build, which is large.
    (machines / "snugfit").write_text(f'#!/bin/sh\nexec {snugfit} "$@"\n')
    return (
        f"cloud.local.launcher={HOSTS}/machine.sh",
        f"fleet.catalog={machines}/types.csv",
        f"node.binaries={os.uname().machine}={machines}/snugfit",
        "engine.join_script=/var/lib/snugfit/slurmd",
        "engine.selector=cloud",
        "scratch.backend=btrfs",
        "scale.cluster_wait=8s",
        "scale.batch_window=15s",
    )


CASES: dict[str, Callable[[Rig, Path], None]] = {"fixed": fixed, "cloud": cloud}


def run_on_hub(name: str, snugfit: Path, cromwell: Path) -> None:
    machines = Path(os.environ["MACHINES"])
    with tempfile.TemporaryDirectory(prefix="snugfit-workflow-") as made:
        folder = Path(made)
        (folder / "gate").mkdir()
        settings = (
            "engine.kind=slurm",
            f"engine.slurm.shared_dir={folder}/work",
            f"runner.host_paths={folder}/gate",
            *(cloud_settings(snugfit, machines) if name == "cloud" else ()),
        )
        variables = {
            "MACHINES": str(machines),
            "SLURM_CONF": f"{machines}/client/slurm.conf",
            "PATH": f"{machines}/client/bin:{os.environ['PATH']}",
        }
        with running(snugfit, cromwell, folder, False, settings, variables) as rig:
            CASES[name](rig, folder / "gate/open")
        left = list((folder / "work").glob("snugfit-*"))
        assert not left, left


def run_with_cluster(name: str, snugfit: Path, installed: Path) -> None:
    with tempfile.TemporaryDirectory(prefix="snugfit-") as made:
        machines = Path(made)

        def run(*argv: str | Path) -> None:
            subprocess.run(argv, env={**os.environ, "MACHINES": made}, cwd="/", check=True)

        try:
            run(HOSTS / "machine.sh", "create", "hub")
            run(HOSTS / "fixed-slurm.sh", "start" if name == "fixed" else "start-with-cloud")
            network = ["nsenter", "--net", "--target", (machines / "hub/pid").read_text().strip()]
            user = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"] if name == "fixed" else []
            # Root's own interpreter may be out of the user's reach.
            again = ["/usr/bin/python3", str(HERE / "cluster.py"), "--on-hub"]
            run(*network, *user, *again, snugfit, name, "--tools", installed)
        finally:
            (machines / "closed").touch()
            for lock in machines.glob("*.lock"):
                run(HOSTS / "machine.sh", "remove", lock.stem)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snugfit", type=Path, help="the binary")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}; by default, both")
    parser.add_argument("--tools", type=Path, default=Path("target/workflow-engines"), help="where to install Cromwell")
    parser.add_argument("--on-hub", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(unknown)}; choose from {', '.join(CASES)}")
    snugfit, installed = options.snugfit.resolve(), options.tools.resolve()
    if options.on_hub:
        return run_on_hub(options.cases[0], snugfit, installed / "cromwell")
    installed.mkdir(parents=True, exist_ok=True)
    tools.install("cromwell", installed)
    for name in options.cases or CASES:
        began = time.monotonic()
        run_with_cluster(name, snugfit, installed)
        print(f"ok  {name}, {time.monotonic() - began:.0f} s", flush=True)


if __name__ == "__main__":
    main()
