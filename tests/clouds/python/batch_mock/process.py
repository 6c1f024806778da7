"""Running a command line as a machine would."""

import os
import shlex
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from mockcloud import Json

# Whatever a task starts ends with the task, and with the mock. The kernel sends the parent-death signal when the
# parent thread ends, so one long-lived thread starts every task.
_CONFINED = ["setpriv", "--pdeathsig", "KILL", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
_PARENT = ThreadPoolExecutor(1)


def set_up_machine(machine: Path, memory_gib: float, disk_gib: float) -> None:
    """Gives the machine its shared folder, and programs that report its size and not the real machine's."""
    (machine / "shared").mkdir(parents=True)
    (machine / "bin").mkdir()
    memory, disk = int(memory_gib * 2**30), int(disk_gib * 2**30)
    for name, table in [("free", rf"total\nMem: {memory} 0 0 0 0 {memory}"), ("df", rf"1B-blocks\n{disk}")]:
        (machine / "bin" / name).write_text(f"#!/bin/sh\nprintf '{table}\\n'\n")
        (machine / "bin" / name).chmod(0o755)


class Process:
    def __init__(self, body: Json, folder: Path, machine: Path) -> None:
        self._folder = folder
        variables = {each["name"]: each["value"] for each in body.get("environmentSettings", [])}
        variables |= {
            "PATH": f"{machine / 'bin'}:{os.environ['PATH']}",
            "HOME": str(folder / "wd"),
            "AZ_BATCH_NODE_SHARED_DIR": str(machine / "shared"),
        }
        with (folder / "stdout.txt").open("w") as out, (folder / "stderr.txt").open("w") as errors:
            self._child = _PARENT.submit(
                lambda: subprocess.Popen(
                    [*_CONFINED, *shlex.split(body["commandLine"])],
                    cwd=folder / "wd",
                    env=variables,
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=errors,
                )
            ).result()

    def status(self) -> int | None:
        status = self._child.poll()
        return 128 - status if status and status < 0 else status

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()
        self._remove_cgroup()

    def _remove_cgroup(self) -> None:
        """A task that is killed leaves its cgroup, which would otherwise outlast the mock's machine."""
        with suppress(FileNotFoundError):
            name = f"snugfit-task-{(self._folder / 'wd/attempt').stat().st_ino}"
            deadline = time.monotonic() + 10
            for top, names, _ in os.walk("/sys/fs/cgroup"):
                cgroup = Path(top, name)
                while name in names and cgroup.exists() and time.monotonic() < deadline:
                    with suppress(OSError):
                        cgroup.rmdir()
                    time.sleep(0.01)
