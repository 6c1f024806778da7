#!/usr/bin/env python3
"""Measures `snugfit plan` as a whole process, and fails if it misses a target of speed or memory."""

import itertools
import subprocess
import sys
import tempfile
from pathlib import Path

import workloads
from harness import Bench

HERE = Path(__file__).resolve().parent
CLOUDS = ["aws", "gcp", "azure"]
TIMES_FASTER = 50
MILLION_SECONDS, MILLION_MIB = 2.0, 300
DIFFERENT_TASKS = [10_000, 100_000, 1_000_000]


def toil_seconds(bench: Bench, tasks: Path, catalog: Path) -> float:
    # Toil's modules can look for a cloud as they load, so it gets no network.
    command: list[str | Path] = ["unshare", "--map-root-user", "--net", sys.executable, HERE / "toil_packer.py"]
    wall, cpu = subprocess.check_output([*command, tasks, catalog], text=True).split()
    return float(cpu if bench.cpu_time else wall)


def against_toil(bench: Bench, folder: Path) -> None:
    """20,000 tasks of 60 shapes. Both get the same catalog, and snugfit its larger built-in one too."""
    for odd, cloud in itertools.product([False, True], CLOUDS):
        tasks = workloads.write(folder / "tasks.csv", workloads.named(20_000, 60, odd=odd, disk=False))
        catalog = HERE / f"catalogs/{cloud}.csv"
        toil = toil_seconds(bench, tasks, catalog)
        for label, choice in [("same catalog", str(catalog)), ("built-in", cloud)]:
            ours = bench.measure("plan", tasks, "--catalog", choice, "--json").seconds
            name = f"20,000 {'odd' if odd else 'round'} tasks, {cloud}, {label}"
            result = f"{ours * 1e3:4.0f} ms, Toil {toil:.1f} s: {toil / ours:.0f} times faster"
            bench.judge(name, result, toil >= TIMES_FASTER * ours)


def a_million(bench: Bench, folder: Path) -> None:
    """A million tasks of 200 shapes, with a row for each shape and with a row for each task."""
    for odd, disk in itertools.product([False, True], repeat=2):
        named = workloads.write(folder / "named.csv", workloads.named(1_000_000, 200, odd=odd, disk=disk))
        rows = workloads.counted(workloads.named(1_000_000, 200, odd=odd, disk=disk))
        for tasks, cloud in itertools.product([workloads.write(folder / "counted.csv", rows), named], CLOUDS):
            for output, flags in [("json", ["--json"]), ("table", [])]:
                usage = bench.measure("plan", tasks, "--catalog", cloud, *flags)
                name = (
                    f"a million {'odd' if odd else 'round'}{', disks' if disk else ''}, {tasks.stem}, {cloud}, {output}"
                )
                holds = usage.seconds < MILLION_SECONDS and usage.peak_mib < MILLION_MIB
                bench.judge(name, f"{usage.seconds:.2f} s, {usage.peak_mib:.0f} MiB", holds)


def all_different(bench: Bench, folder: Path) -> None:
    """The time for each task must not grow with their number."""
    before = dict.fromkeys(CLOUDS, float("inf"))
    for count in DIFFERENT_TASKS:
        tasks = workloads.write(folder / "tasks.csv", workloads.all_different(count), distinct=True)
        for cloud in CLOUDS:
            usage = bench.measure("plan", tasks, "--catalog", cloud, "--json")
            each = usage.seconds / count
            result = f"{usage.seconds:.2f} s, {each * 1e6:.1f} µs a task, {usage.peak_mib:.0f} MiB"
            bench.judge(f"{count:,} different tasks, {cloud}", result, each <= before[cloud])
            before[cloud] = each


def main() -> None:
    parts = {"toil": against_toil, "million": a_million, "different": all_different}
    parser = Bench.parser(__doc__)
    parser.add_argument("--only", choices=parts, action="append", help="run this part, and any others named")
    options = parser.parse_args()
    bench = Bench(options)
    with tempfile.TemporaryDirectory() as folder:
        for part in options.only or parts:
            parts[part](bench, Path(folder))
    bench.finish()


if __name__ == "__main__":
    main()
