#!/usr/bin/env python3
"""Runs a scatter through real engines, set up as docs/reference/workflow-engines.md says, and checks outputs.

It needs root, bubblewrap, micromamba and Java 17. The engines run in a network namespace with only loopback,
since several of them ask public hosts or a metadata service by default.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tools
from cases import CASES
from rig import running


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snugfit", type=Path, help="the binary")
    parser.add_argument("cases", nargs="*", metavar="ENGINE", help=f"of {', '.join(CASES)}; by default, all")
    parser.add_argument("--tools", type=Path, default=Path("target/workflow-engines"), help="where to install them")
    parser.add_argument("--install-only", action="store_true", help="run nothing")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    names: list[str] = options.cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"no such engine: {', '.join(unknown)}; choose from {', '.join(CASES)}")
    installed: Path = options.tools.resolve()

    if not options.isolated:
        installed.mkdir(parents=True, exist_ok=True)
        for name in names:
            for tool in [CASES[name].tool or name, *(["moto"] if CASES[name].needs_s3 else [])]:
                tools.install(tool, installed)
        if options.install_only:
            return
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv, "--isolated"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)

    for name in names:
        case, began = CASES[name], time.monotonic()
        snugfit, tool = options.snugfit.resolve(), case.tool or name
        with (
            tempfile.TemporaryDirectory(prefix="snugfit-workflow-") as folder,
            running(snugfit, installed / tool, Path(folder), case.needs_s3, case.settings) as rig,
        ):
            case.run(rig)
        print(f"ok  {name}, {time.monotonic() - began:.0f} s", flush=True)


if __name__ == "__main__":
    main()
