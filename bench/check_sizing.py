#!/usr/bin/env python3
"""check_sizing.py speed|sizing|both SNUGFIT [CASES [OPTION...]]: verifies and prices simulated runs of real pipelines.

speed keeps requests as written, on types of different speeds. sizing right-sizes them, on types that are equally fast.
A cold run has no history, and a warm one has NAME.earlier.csv. A bill is of machines alone, over the bill for giving each
task the node that is cheapest by the hour for its request. docs/reference/simulate.md has the model.
Each OPTION is given to `simulate`. Exits 0 when CASES/sizing/targets.json and the limits below are met.
"""

import collections
import csv
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from check import BOOT, HERE, WAIT_P95, require

BILL_WORST = {"speed": 1.1, "sizing": 1.02, "both": 1.02}  # of a node per task
RESTARTED_MEAN, RESTARTED_WORST = 0.0075, 0.02  # the share of tasks that start twice
SLOWER_MEAN, SLOWER_WORST = 1.03, 1.08  # from first start to last end, over the time alone on the same node


class NodeType(NamedTuple):
    usable_cpus: float
    usable_memory_mib: float
    price_on_demand: float
    speed: float


class Task(NamedTuple):
    submit: float
    duration: float
    cpus: float
    memory: float
    cpus_used: float
    memory_used: float

    def time_alone(self, node_type: NodeType) -> float:
        computing = min(1, self.cpus_used)
        return self.duration * (1 - computing + computing / node_type.speed)

    def fits(self, node_type: NodeType) -> bool:
        return self.cpus <= node_type.usable_cpus and self.memory <= node_type.usable_memory_mib


class Run(NamedTuple):
    """A task's last attempt."""

    task: Task
    start: float
    end: float
    alone: float

    def least_memory(self, moment: float) -> float:
        """The task has at least this much work done by then, and so this much memory."""
        done = max(0, 1 - (self.end - moment) / self.alone)
        return self.task.memory_used * min(1, 2 * done)


class Result(NamedTuple):
    bill: float
    restarted: float
    slower: float
    wait: float


def read(path: Path) -> dict[str, dict[str, str]]:
    with path.open() as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def write_catalog(path: Path, *, with_speeds: bool) -> dict[str, NodeType]:
    listed = read(HERE / "catalogs/aws-speed.csv")
    rows = [row if with_speeds else row | {"speed": "1"} for row in listed.values()]
    with path.open("w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return {row["name"]: NodeType(*(float(row[key]) for key in NodeType._fields)) for row in rows}


def node_per_task(tasks: list[Task], types: list[NodeType]) -> float:
    by_price = sorted(types, key=lambda it: (it.price_on_demand, -it.speed))
    chosen = ((task, next(it for it in by_price if task.fits(it))) for task in tasks)
    return sum(it.price_on_demand * (BOOT + task.time_alone(it)) for task, it in chosen) / 3600


def require_possible(runs: list[Run], node_type: NodeType, where: str, *, as_requested: bool) -> None:
    """No node supplies more memory or cpu time than it has."""
    cpu_seconds = {run: run.task.cpus_used * run.task.duration / node_type.speed for run in runs}
    supplied = 0.0
    for since, until in itertools.pairwise(sorted({moment for run in runs for moment in (run.start, run.end)})):
        present = [run for run in runs if run.start <= since < run.end]
        supplied += (until - since) * min(node_type.usable_cpus, sum(cpu_seconds[it] / it.alone for it in present))
        memory = sum(run.least_memory(until) for run in present)
        require(memory <= node_type.usable_memory_mib * 1.01, f"{where}: {memory:.0f} MiB are in use")
        asked = Task(0, 0, sum(it.task.cpus for it in present), sum(it.task.memory for it in present), 0, 0)
        require(asked.fits(node_type) or not as_requested, f"{where}: the requests do not fit")
    needed = sum(cpu_seconds[run] for run in runs)
    require(needed <= supplied * 1.002 + 0.01 * len(runs), f"{where}: its tasks got more cpu time than it had")


def measure(command: list[str], path: Path, types: dict[str, NodeType]) -> Result:
    done = subprocess.run([*command, str(path)], capture_output=True, text=True, check=False)
    require(done.returncode == 0, f"{path.stem}: exit {done.returncode}: {done.stderr}")
    report = json.loads(done.stdout)
    tasks = {name: Task(*(float(row[key].rstrip("MiBs")) for key in Task._fields)) for name, row in read(path).items()}
    require(sorted(it["name"] for it in report["tasks"]) == sorted(tasks), f"{path.stem}: tasks lost or run twice")
    nodes = {node["id"]: node for node in report["nodes"]}
    hosted: dict[str, list[Run]] = collections.defaultdict(list)
    for ran in report["tasks"]:
        task, node = tasks[ran["name"]], nodes[ran["node"]]
        run = Run(task, ran["started_at"], ran["ended_at"], task.time_alone(types[node["type"]]))
        in_time = max(task.submit, node["launched_at"] + BOOT) - 0.01 <= run.start <= run.end - run.alone + 0.01
        require(in_time and run.end <= node["ended_at"] + 0.01, f"{path.stem}: {ran['name']} ran at an impossible time")
        hosted[ran["node"]].append(run)
    for name, runs in hosted.items():
        where = f"{path.stem}, node {name}"
        require_possible(runs, types[nodes[name]["type"]], where, as_requested="--as-requested" in command)
    bills = (types[it["type"]].price_on_demand * max(60, it["ended_at"] - it["launched_at"]) for it in nodes.values())
    taken = sum(it["ended_at"] - it["first_started_at"] for it in report["tasks"])
    waits = (it["first_started_at"] - tasks[it["name"]].submit for it in report["tasks"])
    return Result(
        bill=sum(bills) / 3600 / node_per_task(list(tasks.values()), list(types.values())),
        restarted=sum(it["attempts"] > 1 for it in report["tasks"]) / len(tasks),
        slower=taken / sum(run.alone for run in itertools.chain(*hosted.values())),
        wait=statistics.quantiles(waits, n=20)[-1],
    )


def misses(results: list[Result], mode: str, target: float) -> list[str]:
    bills, restarted, slower, waits = zip(*results, strict=True)
    limits = {
        "mean bill": statistics.geometric_mean(bills) <= target,
        "worst bill": max(bills) <= BILL_WORST[mode],
        "restarts": statistics.mean(restarted) <= RESTARTED_MEAN and max(restarted) <= RESTARTED_WORST,
        "slow-down": statistics.mean(slower) <= SLOWER_MEAN and max(slower) <= SLOWER_WORST,
        "waits": max(waits) <= WAIT_P95,
    }
    return [name for name, is_met in limits.items() if not is_met]


def main(mode: str, snugfit: str, cases: str | Path = HERE, *options: str) -> None:
    folder = Path(cases, "sizing")
    paths = sorted(path for path in folder.glob("*.csv") if ".earlier" not in path.suffixes)
    missed = []
    with tempfile.NamedTemporaryFile(suffix=".csv") as catalog:
        types = write_catalog(Path(catalog.name), with_speeds=mode != "sizing")
        command = [snugfit, "simulate", "--json", "--catalog", catalog.name, "--boot-time", f"{BOOT}s", *options]
        command += ["--as-requested"] * (mode == "speed")
        for start, target in json.loads((folder / "targets.json").read_text())[mode].items():
            results = []
            for path in paths:
                history = ["--history", str(path.with_suffix(".earlier.csv"))] * (start == "warm")
                result = measure(command + history, path, types)
                results.append(result)
                print(
                    f"{path.stem:14} {start}  {result.bill:.3f} x node per task  restarted {result.restarted:.1%}"
                    f"  slower {result.slower:.3f}  p95 wait {result.wait:.0f} s"
                )
            print(f"{mode}, {start}: {statistics.geometric_mean(it.bill for it in results):.3f} (target {target})")
            missed += [f"{start} {name}" for name in misses(results, mode, target)]
    require(not missed, f"missed: {', '.join(missed)}")


if __name__ == "__main__":
    require(len(sys.argv) >= 3 and sys.argv[1] in BILL_WORST, __doc__)
    main(*sys.argv[1:])
