#!/usr/bin/env python3
"""check.py plans|replays SNUGFIT [CASES]: verifies snugfit's answers and prices them from the catalog.

references.json holds, for each plan, a proven lower bound and the best plan found by column generation;
for each replay, the floor (perfect packing, no boot or idle time) and the bill for a node per task.
Compute cost only. Exits 0 when the targets below are met.
"""

import collections
import csv
import json
import pathlib
import statistics
import subprocess
import sys
import time
from typing import Any

Row = dict[str, str]
Json = dict[str, Any]

HERE = pathlib.Path(__file__).resolve().parent
PLAN_MEAN, PLAN_WORST = 1.01, 1.04  # of the best known plan
BILL_MEAN, BILL_WORST = 0.94, 1.02  # of a node per task
BOOT, WAIT_P95 = 60, 105  # seconds


def table(path: pathlib.Path) -> dict[str, Row]:
    with open(path) as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def ask(
    snugfit: str, verb: str, tasks: pathlib.Path, cloud: str, *more: str
) -> tuple[Json, dict[str, Row], dict[str, Row], float]:
    catalog = HERE / f"catalogs/{cloud}.csv"
    started = time.perf_counter()
    done = subprocess.run(
        [snugfit, verb, tasks, "--catalog", catalog, "--json", *more], capture_output=True, text=True, check=False
    )
    require(done.returncode == 0, f"{tasks.name}: exit {done.returncode}: {done.stderr.strip()[-200:]}")
    return json.loads(done.stdout), table(tasks), table(catalog), time.perf_counter() - started


def require(holds: bool, message: str) -> None:
    if not holds:
        sys.exit(message)


def require_fit(node_type: Row, load: list[tuple[Row, int]], where: str) -> None:
    cpus = sum(float(task["cpus"]) * count for task, count in load)
    memory = sum(int(task["memory"].removesuffix("MiB")) * count for task, count in load)
    fits = cpus <= float(node_type["usable_cpus"]) and memory <= int(node_type["usable_memory_mib"])
    require(fits, f"{where}: {cpus} cpus and {memory} MiB do not fit {node_type['name']}")


def plan_ratio(snugfit: str, cases: pathlib.Path, case: Json) -> float:
    plan, tasks, types, seconds = ask(snugfit, "plan", cases / f"plans/{case['name']}.csv", case["cloud"])
    placed: collections.Counter[str] = collections.Counter()
    cost = 0.0
    for node in plan["nodes"]:
        require_fit(types[node["type"]], [(tasks[t["name"]], t["count"]) for t in node["tasks"]], case["name"])
        cost += float(types[node["type"]]["price_on_demand"]) * node["count"]
        for task in node["tasks"]:
            placed[task["name"]] += task["count"] * node["count"]
    require(
        placed == {name: int(t["count"]) for name, t in tasks.items()}, f"{case['name']}: tasks lost or placed twice"
    )
    ratio: float = cost / case["best_known"]
    print(
        f"{case['name']:34} {ratio:.3f} x best known  {cost / case['lower_bound']:.3f} x bound  {seconds * 1e3:6.0f} ms"
    )
    return ratio


def bill_ratio(snugfit: str, cases: pathlib.Path, case: Json) -> float:
    path = cases / f"replays/{case['name']}.csv"
    report, tasks, types, seconds = ask(snugfit, "simulate", path, case["cloud"], "--boot-time", f"{BOOT}s")
    require(sorted(t["name"] for t in report["tasks"]) == sorted(tasks), f"{case['name']}: tasks lost or run twice")
    nodes, hosted, waits = {n["id"]: n for n in report["nodes"]}, collections.defaultdict(list), []
    for ran in report["tasks"]:
        node, submit, duration = (
            nodes[ran["node"]],
            *(int(tasks[ran["name"]][key][:-1]) for key in ("submit", "duration")),
        )
        in_time = (
            max(submit, node["launched_at"] + BOOT) - 1e-3 <= ran["started_at"] <= ran["ended_at"] - duration + 1e-3
        )
        require(
            in_time and ran["ended_at"] <= node["ended_at"], f"{case['name']}: {ran['name']} ran at an impossible time"
        )
        hosted[ran["node"]].append(ran)
        waits.append(ran["started_at"] - submit)
    for node, ran in hosted.items():
        for moment in {t["started_at"] for t in ran}:
            load = [(tasks[t["name"]], 1) for t in ran if t["started_at"] <= moment < t["ended_at"]]
            require_fit(types[nodes[node]["type"]], load, case["name"])
    bill = sum(
        float(types[n["type"]]["price_on_demand"]) * max(60, n["ended_at"] - n["launched_at"]) / 3600
        for n in nodes.values()
    )
    wait = statistics.quantiles(waits, n=20)[-1]
    require(wait <= WAIT_P95, f"{case['name']}: 95th percentile wait {wait:.0f} s, over {WAIT_P95}")
    ratio: float = bill / case["node_per_task"]
    print(
        f"{case['name']:24} {ratio:.3f} x node per task  {bill / case['floor']:.3f} x floor  p95 wait {wait:.0f} s  {seconds:.1f} s"
    )
    return ratio


def main(kind: str, snugfit: str, cases: str | pathlib.Path = HERE) -> None:
    cases = pathlib.Path(cases)
    measure, mean_target, worst_target = {
        "plans": (plan_ratio, PLAN_MEAN, PLAN_WORST),
        "replays": (bill_ratio, BILL_MEAN, BILL_WORST),
    }[kind]
    ratios = [measure(snugfit, cases, case) for case in json.loads((cases / "references.json").read_text())[kind]]
    mean, worst = statistics.geometric_mean(ratios), max(ratios)
    print(f"{kind}: mean {mean:.3f} (target {mean_target}), worst {worst:.3f} (target {worst_target})")
    sys.exit(mean > mean_target or worst > worst_target)


if __name__ == "__main__":
    require(len(sys.argv) in (3, 4), __doc__)
    main(*sys.argv[1:])
