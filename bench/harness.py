"""What the benchmarks share: timing a whole process, and keeping the score."""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Usage:
    seconds: float
    peak_mib: float


class Bench:
    """Runs the binary that the command line names, and remembers which targets it missed."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.snugfit: Path = options.snugfit
        self.cpu_time: bool = options.cpu_time
        self.runs: int = options.runs
        self.misses: list[str] = []

    @staticmethod
    def parser(description: str | None) -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("snugfit", type=Path, help="the release binary")
        parser.add_argument("--runs", type=int, default=3, help="the quickest of so many counts")
        parser.add_argument("--cpu-time", action="store_true", help="count user and system time, on a busy machine")
        return parser

    def measure(self, *arguments: str | Path) -> Usage:
        """The least time and the most memory over the runs. The output is discarded."""
        runs = [self._run(arguments) for _ in range(self.runs)]
        return Usage(min(run.seconds for run in runs), max(run.peak_mib for run in runs))

    def judge(self, name: str, result: str, holds: bool) -> None:
        print(f"{'ok  ' if holds else 'MISS'}  {name:52} {result}", flush=True)
        if not holds:
            self.misses.append(name)

    def finish(self) -> None:
        if self.misses:
            sys.exit(f"missed: {'; '.join(self.misses)}")

    def _run(self, arguments: tuple[str | Path, ...]) -> Usage:
        started = time.perf_counter()
        command = [self.snugfit.resolve(), *arguments]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr is not None
            errors = process.stderr.read()
            _, status, usage = os.wait4(process.pid, 0)
        elapsed = time.perf_counter() - started
        if status != 0:
            sys.exit(f"snugfit {' '.join(map(str, arguments))} failed: {errors}")
        seconds = usage.ru_utime + usage.ru_stime if self.cpu_time else elapsed
        return Usage(seconds, usage.ru_maxrss / 1024)
