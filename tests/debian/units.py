#!/usr/bin/env python3
"""Usage: units.py SNUGFIT [CASE...]

Runs the units of dist/systemd under Debian 13's systemd in a guest, installed as docs/guide/service.md says.
"""

import json
import shlex
import sys
from collections.abc import Callable, Iterator
from typing import Any

from aws import Aws
from guest import GIB, Guest
from network import CACHE, DOWNLOADS, HUB, IMAGE, PAGES, REPOSITORY, isolated, stripped, wait_until

STATE = "/var/lib/snugfit-server"
CGROUP = "/sys/fs/cgroup/system.slice/snugfit.service"
INSTALL = "DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends"


def show(guest: Guest, unit: str, name: str) -> str:
    return guest.shell(f"systemctl show --value -p {name} {unit}")


def await_server(guest: Guest) -> None:
    wait_until("the server", lambda: guest.shell(f"snugfit tasks --state-dir {STATE} > /dev/null && echo up || true"))


def replaced_servers(guest: Guest) -> Iterator[None]:
    """Yields after a restart, after a crash, and after a stop and a start."""

    def replace(command: str) -> None:
        before = show(guest, "snugfit", "MainPID")
        guest.shell(f"systemctl {command}")
        wait_until("another server", lambda: show(guest, "snugfit", "MainPID") not in (before, "0"))
        await_server(guest)

    commands = ["restart snugfit", "kill --kill-whom=main -s KILL snugfit", "stop snugfit; systemctl start snugfit"]
    return map(replace, commands)


def stop_server(guest: Guest) -> None:
    """Asserts that the server stops cleanly, and leaves no process, mount or device."""
    guest.shell("systemctl stop snugfit")
    assert show(guest, "snugfit", "Result") == "success"
    left = guest.shell(f"[ ! -d {CGROUP} ] || systemd-cgls {CGROUP}; grep snugfit /proc/mounts || true; losetup")
    assert not left, left


def tes(guest: Guest, path: str, body: object = None) -> Any:
    data = "" if body is None else f"--json {shlex.quote(json.dumps(body))}"
    login = f'-H "Authorization: Bearer $(cat {STATE}/token)"'
    return json.loads(guest.shell(f"curl -sS --fail-with-body {login} {data} 'http://127.0.0.1:8000/v1/tasks{path}'"))


def starts(name: str) -> int:
    return sum(path == f"/{name}/started" for _, path in DOWNLOADS)


def start_task(guest: Guest, name: str) -> str:
    """The task runs until the page /NAME/end exists."""
    get = f"wget -qO- http://{HUB}/{name}"
    executor = {"image": IMAGE, "command": ["sh", "-c", f"{get}/started; until {get}/end; do sleep 2; done"]}
    resources = {"cpu_cores": 1, "ram_gb": 0.5, "disk_gb": 1}
    task: str = tes(guest, "", {"name": name, "resources": resources, "executors": [executor]})["id"]

    def has_started() -> bool:
        record = tes(guest, f"/{task}?view=FULL")
        assert record["state"] in ("QUEUED", "INITIALIZING", "RUNNING"), record
        return starts(name) > 0

    wait_until(f"the task {name} to start", has_started)
    return task


def local(guest: Guest) -> None:
    """A container's task outlives a restart, a crash and a stop of the server, and a last stop leaves nothing."""
    guest.shell(f"{INSTALL} podman catatonit nftables xfsprogs; systemctl enable --now snugfit")
    await_server(guest)
    task = start_task(guest, "local")
    for _ in replaced_servers(guest):
        assert tes(guest, f"/{task}")["state"] == "RUNNING"
    PAGES["/local/end"] = b"ended"
    wait_until("the task to end", lambda: tes(guest, f"/{task}")["state"] != "RUNNING")
    record = tes(guest, f"/{task}?view=FULL")
    assert (record["state"], record["logs"][0]["logs"][0]["stdout"], starts("local")) == ("COMPLETE", "ended", 1), (
        record
    )
    stop_server(guest)


def agent(guest: Guest) -> None:
    """The agent makes a scratch, grows it before and after a restart, and leaves it mounted at a stop."""
    unit = "snugfit-agent@mnt-data"
    guest.shell(f"""
        {INSTALL} xfsprogs
        truncate -s 512M /var/tmp/disk
        mkdir /mnt/data
        echo "SNUGFIT_OPTIONS=--device $(losetup --find --show /var/tmp/disk)" > /etc/snugfit/agent-environment
        systemctl enable --now {unit}""")
    wait_until("the scratch", lambda: guest.shell("[ ! -k /mnt/data ] || echo made"))
    write = "timeout 600 dd if=/dev/zero bs=1M count=600 conv=fsync of=/mnt/data"
    guest.shell(f"{write}/first; systemctl restart {unit}; {write}/second")
    assert int(guest.shell("stat -c %s /var/tmp/disk")) > GIB
    assert show(guest, unit, "NRestarts") == "0"
    guest.shell(f"systemctl stop {unit}; cmp /mnt/data/first /mnt/data/second")
    assert show(guest, unit, "Result") == "success"

    # Unmounting the scratch ends the agent, which systemd must not start again.
    guest.shell(f"systemctl start {unit}")
    wait_until("the agent", lambda: guest.shell(f"journalctl -qI -u {unit} -t snugfit"))
    guest.shell("umount /mnt/data")
    wait_until("the agent to end", lambda: show(guest, unit, "ActiveState") == "inactive")
    assert (show(guest, unit, "Result"), guest.shell("ls /sys/block | grep ^dm- || true")) == ("success", "")
    guest.shell("losetup --detach $(losetup --noheadings --output NAME --associated /var/tmp/disk)")


def slurm(guest: Guest) -> None:
    """The server's own Slurm keeps its queue through a restart and a crash, and stops with the server."""
    aws = Aws(guest.folder)
    guest.forward(int(aws.url.rpartition(":")[2]))
    variables = aws.credentials | {"SNUGFIT_OPTIONS": "--cloud aws --listen 0.0.0.0:8000"}
    environment = "\n".join(f"{name}={value}" for name, value in variables.items())
    guest.shell(f"""
        {INSTALL} slurmctld slurm-client munge
        systemctl disable --now slurmctld munge
        rm -rf {STATE}
        echo {shlex.quote(aws.settings)} > /etc/snugfit/snugfit.toml
        echo {shlex.quote(environment)} > /etc/snugfit/environment
        systemctl enable --now snugfit""")
    await_server(guest)
    job = guest.shell("sbatch --parsable --hold --wrap true")
    for _ in replaced_servers(guest):
        assert guest.shell("squeue --noheader --format %i") == job
        assert guest.shell(f"xargs ps -o comm= < {CGROUP}/snugfit.others/cgroup.procs | grep -cx slurmctld") == "1"
    stop_server(guest)
    assert not guest.shell("ss --no-header --listening --tcp sport 6817; find /etc/slurm -name slurm.conf")
    guest.shell(f"rm -r {STATE} /etc/snugfit/environment; : > /etc/snugfit/snugfit.toml")


CASES: dict[str, Callable[[Guest], None]] = {case.__name__: case for case in [local, agent, slurm]}


def main() -> None:
    with isolated("units") as folder:
        guest = Guest(folder / "guest", CACHE / "units", "", {})
        try:
            guest.await_login()
            guest.install(stripped(sys.argv[1], folder), "/usr/local/bin/snugfit", "755")
            for unit in (REPOSITORY / "dist/systemd").iterdir():
                guest.install(unit, f"/etc/systemd/system/{unit.name}", "644")
            guest.shell("install -D -m 600 /dev/null /etc/snugfit/snugfit.toml; apt-get update -qq")
            for name in sys.argv[2:] or CASES:
                CASES[name](guest)
                print(f"{name}: passed")
            assert "unset environment" not in guest.shell("journalctl -u 'snugfit*'")
        finally:
            guest.save_logs()
            guest.end()


if __name__ == "__main__":
    main()
