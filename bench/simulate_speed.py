#!/usr/bin/env python3
"""Measures `snugfit simulate` and its slowest control step, and fails if either misses its target."""

import itertools
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import workloads
from harness import Bench
from workloads import Shape

CLOUDS = ["aws", "gcp", "azure"]
TASKS, NODES, KINDS = 100_000, 5_000, 200
SIMULATION_SECONDS, STEP_MILLISECONDS = 10.0, 250.0

# A kind, a shape, and the seconds of its submit time and its duration.
Timed = tuple[int, Shape, int, int]


def write(path: Path, tasks: Iterable[Timed], *, with_use: bool = False) -> Path:
    """With figures of use, the tasks are right-sized. Each kind uses its own share of its request."""
    rng = random.Random(2)
    shares = [(rng.uniform(0.1, 1), rng.uniform(0.05, 0.8)) for _ in range(KINDS)]
    with path.open("w") as file:
        file.write("name,cpus,memory,disk,submit,duration" + ",cpus_used,memory_used" * with_use + "\n")
        for number, (kind, (cpus, memory_mib, disk_gib), submit, duration) in enumerate(tasks):
            file.write(f"KIND{kind}X ({number}),{cpus},{memory_mib}MiB,{disk_gib}GiB,{submit}s,{duration}s")
            if with_use:
                cpu_share, memory_share = (min(1, share * rng.lognormvariate(0, 0.2)) for share in shares[kind])
                file.write(f",{cpus * cpu_share:.2f},{memory_mib * memory_share:.0f}MiB")
            file.write("\n")
    return path


def arrivals(first: int, last: int, *, all_different: bool = False) -> Iterator[Timed]:
    """Each kind has its shape and its typical run time, from half a minute to two hours."""
    rng = random.Random(1)
    kinds = [(workloads.shape(rng, odd=False, disk=True), 30 * 2 ** rng.uniform(0, 8)) for _ in range(KINDS)]
    for _ in range(TASKS):
        kind = rng.randrange(KINDS)
        shape, typical = kinds[kind]
        if all_different:
            shape = workloads.shape(rng, odd=True, disk=True)
        yield kind, shape, rng.randint(first, last), round(typical * rng.lognormvariate(0, 0.5))


def simulations(bench: Bench, folder: Path) -> None:
    day = 24 * 3600
    cases: list[tuple[str, Callable[[], Iterator[Timed]], list[str]]] = [
        ("at once", lambda: arrivals(0, 0), []),
        ("over a day", lambda: arrivals(0, day), []),
        ("over a day, 200 nodes", lambda: arrivals(0, day), ["--max-nodes", "200"]),
        ("over a day, all different", lambda: arrivals(0, day, all_different=True), []),
    ]
    for (label, rows, flags), with_use in itertools.product(cases, [False, True]):
        tasks = write(folder / "tasks.csv", rows(), with_use=with_use)
        label += ", right-sized" * with_use
        for cloud in CLOUDS:
            usage = bench.measure("simulate", tasks, "--catalog", cloud, "--json", *flags)
            result = f"{usage.seconds:.2f} s, {usage.peak_mib:.0f} MiB"
            bench.judge(f"{TASKS:,} tasks {label}, {cloud}", result, usage.seconds < SIMULATION_SECONDS)


def slowest_step(bench: Bench, tasks: Path, flags: list[str]) -> tuple[float, str]:
    command: list[str | Path] = [bench.snugfit.resolve(), "simulate", tasks, "--time-steps", *flags]
    errors = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True).stderr
    found = re.search(r"slowest step: (([\d.]+) ms.*)", errors)
    if found is None:
        sys.exit(f"no step was timed: {errors}")
    return float(found[2]), found[1]


def steps(bench: Bench, folder: Path) -> None:
    """All the tasks arrive in one step, at a busy fleet that may or may not grow."""
    busy: list[Timed] = [(KINDS, Shape(150, 300 * 1024, 20), 0, 7200)] * NODES
    tasks = write(folder / "tasks.csv", [*busy, *arrivals(600, 600)])
    for label, flags in [("at its limit", ["--max-nodes", str(NODES)]), ("free to grow", [])]:
        milliseconds, result = min(slowest_step(bench, tasks, flags) for _ in range(bench.runs))
        bench.judge(f"one step, {NODES:,} nodes, {label}", result, milliseconds < STEP_MILLISECONDS)


def main() -> None:
    bench = Bench(Bench.parser(__doc__).parse_args())
    with tempfile.TemporaryDirectory() as folder:
        simulations(bench, Path(folder))
        steps(bench, Path(folder))
    bench.finish()


if __name__ == "__main__":
    main()
