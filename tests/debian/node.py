#!/usr/bin/env python3
"""A server with its own Slurm buys a node from the mock of AWS. The node is a guest with a stock Debian 13, which runs
the user data that the mock received. It joins, runs containers and jobs, grows its scratch and goes. The test's logins
to it only read.
"""

import argparse
import json
import re
import ssl
import subprocess
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

from aws import Aws
from guest import ADDRESS, Guest
from network import CACHE, DOWNLOADS, HUB, IMAGE, PAGES, isolated, run, stripped, wait_until

LOGS = CACHE / "node"
STATE = "var/lib/snugfit-server"
CONF = f"/{STATE}/slurm/slurm.conf"
JOBS = "/sys/fs/cgroup/system.slice/*slurmstepd.scope/job_*"
# The scratch grows from 1 to 3 to 5 GiB. This starts the second growth, and is far from starting a third.
WRITTEN_MIB = 2500
# An emulated node is some twenty times slower than a real one. The allowance keeps the first scratch small.
SETTINGS = """
scale.boot_deadline = "30m"
scale.batch_window = "0s"
runner.image_allowance = "256MiB"
task.default = {cpus = 0.5, memory = "512MiB", disk = "256MiB"}
node.orphan_limit = "30s"
limits.nodes = 1
cluster.instance.hdd.scale.disk.min.size = 2
"""
# The kernel refuses a user namespace under `chroot`. This machine's folders are mounted only in the command's own
# namespace, where the removal of the temporary folder cannot reach them.
ENTER = 'cd "$0"; for name in dev proc sys; do mount --rbind /$name $name; done; pivot_root . mnt; exec "$@"'


class Server:
    """It runs in a copy of the guest's root, and not in a second guest, which would take another cpu."""

    def __init__(self, folder: Path, aws: Aws, snugfit: str, user: str) -> None:
        self.root, self.user = folder / "server", "root"
        for name in ("server", "upper", "work"):
            (folder / name).mkdir()
        layers = f"lowerdir={CACHE}/root,upperdir={folder}/upper,workdir={folder}/work"
        run("mount", "-t", "overlay", "-o", layers, "overlay", self.root)
        run("hostname", f"ip-{HUB.replace('.', '-')}")
        self.shell("apt-get update; apt-get install -y --no-install-recommends slurmctld slurm-client munge")
        self.shell(f"id {user} || useradd --create-home --uid 1500 {user}; install -d -m 700 -o {user} /{STATE}")
        self.user = user
        stripped(snugfit, self.root / "usr/local/bin")
        (self.root / "snugfit.toml").write_text(aws.settings + SETTINGS)
        line = f"exec snugfit serve --cloud aws --listen 0.0.0.0:8000 --config /snugfit.toml --state-dir /{STATE}"
        with (LOGS / "server").open("w") as log:
            self.process = subprocess.Popen(self._argv(line, aws.credentials), stdout=log, stderr=log)
        wait_until("the server", self._has_started)
        trust = ssl.create_default_context(cafile=self.root / STATE / "tls/ca.pem")
        self.opener = build_opener(ProxyHandler({}), HTTPSHandler(context=trust))

    def _argv(self, line: str, variables: dict[str, str]) -> list[str]:
        enter = ["unshare", "--mount", "sh", "-ec", ENTER, str(self.root)]
        login = ["setpriv", "--reset-env", "--init-groups", f"--reuid={self.user}", f"--regid={self.user}"]
        return [*enter, *login, "env", *(f"{name}={value}" for name, value in variables.items()), "bash", "-ec", line]

    def _has_started(self) -> bool:
        assert self.process.poll() is None, self.log()
        return "is listening" in self.log()

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        run("umount", "--lazy", self.root)

    def log(self) -> str:
        return (LOGS / "server").read_text()

    def shell(self, line: str) -> str:
        variables = {"DEBIAN_FRONTEND": "noninteractive"}
        # Only root's server can lead Slurm's commands to its cluster.
        return run(*self._argv(line, variables | ({} if self.user == "root" else {"SLURM_CONF": CONF})))

    def call(self, path: str, body: object = None) -> Any:
        token = (self.root / STATE / "token").read_text().strip()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        with self.opener.open(Request(f"https://localhost:8000{path}", data, headers)) as reply:
            return json.load(reply)


class Fleet:
    """Keeps a guest and its disks in step with the mock's one instance."""

    def __init__(self, folder: Path, aws: Aws, server: Server) -> None:
        self.folder, self.aws, self.server = folder, aws, server
        self.guest: Guest | None = None

    def until(self, what: str, condition: Callable[[], object]) -> None:
        def has_come() -> object:
            self._follow()
            return condition()

        wait_until(what, has_come)

    def _follow(self) -> None:
        assert not re.search(r" (WARN|ERROR) ", self.server.log()), self.server.log()
        state = self.aws.query("state")
        assert len(state["nodes"]) <= 1, "the server has bought a second node"
        attached = [it for it in state["volumes"] if it["node"] and not it["is_boot"]]
        disks = {it["name"].replace("-", ""): it["size_gib"] for it in attached}
        if not self.guest:
            for node in (it for it in state["nodes"] if it["has_booted"]):
                self.aws.query("guest", node=node["name"])
                self.guest = Guest(self.folder / "guest", LOGS, node["script"], disks)
            return
        assert self.guest.is_running() or not state["nodes"], "the guest has powered off"
        for serial, gib in disks.items():
            if serial not in self.guest.disks:
                self.guest.attach(serial, gib)
            elif gib > self.guest.disks[serial]:
                self.guest.enlarge(serial, gib)

    def shell(self, script: str) -> str:
        assert self.guest
        self.guest.await_login()
        return self.guest.shell(script)


def submit(server: Server, name: str, line: str, **resources: float) -> str:
    executors = [{"image": IMAGE, "command": ["sh", "-ec", line]}]
    task = {"name": name, "resources": resources, "volumes": ["/work"], "executors": executors}
    return str(server.call("/v1/tasks", task)["id"])


def has_ended(server: Server, task: str) -> bool:
    return server.call(f"/v1/tasks/{task}")["state"] not in ("QUEUED", "INITIALIZING", "RUNNING")


def completed(fleet: Fleet, server: Server, task: str, attempts: int) -> Any:
    """Waits for the task, and returns its log."""
    fleet.until("a task to end", lambda: has_ended(server, task))
    record = server.call(f"/v1/tasks/{task}?view=FULL")
    (LOGS / record["name"]).write_text(json.dumps(record, indent=2))
    assert record["state"] == "COMPLETE" and record["logs"][-1]["metadata"]["attempts"] == str(attempts), record
    return record["logs"][-1]


def a_container_outgrows_its_scratch(fleet: Fleet, server: Server) -> None:
    # The mock, like EC2, refuses to enlarge a volume twice in a row, so the second growth attaches another.
    line = f"dd if=/dev/zero of=/work/data bs=1M count={WRITTEN_MIB} iflag=fullblock conv=fsync; stat -c %s /work/data"
    log = completed(fleet, server, submit(server, "writer", line), attempts=1)
    assert int(log["logs"][0]["stdout"]) == WRITTEN_MIB << 20, log
    assert int(log["metadata"]["written_bytes"]) >= WRITTEN_MIB << 20, log
    for kind in ("disk-grown", "disk-attached"):
        assert server.call(f"/api/v1/events?kind={kind}")["events"], f"there was no event {kind}"


def a_container_has_its_request_though_it_reserves_less(fleet: Fleet, server: Server) -> None:
    earlier = {"kind": "sized", "cpus": 1, "memory_bytes": 1 << 30, "run_seconds": 600}
    server.call("/api/v1/history/import", {"tasks": [earlier | {"cpus_used": 0.2, "memory_used_bytes": 50 << 20}] * 9})
    get = f"wget -qO- http://{HUB}"
    line = f"{get}/started || true; until {get}/end; do sleep 2; done; dd if=/dev/zero of=/dev/null bs=700M count=1"
    task = submit(server, "sized", line, cpu_cores=1, ram_gb=1)
    fleet.until("a container to call", lambda: (ADDRESS, "/started") in DOWNLOADS or has_ended(server, task))
    reserved = server.shell("squeue --all --noheader --format %m")
    limit, weight = map(int, fleet.shell(f"cat {JOBS}/memory.max {JOBS}/cpu.weight").split())
    assert int(reserved.removesuffix("M")) < 700 and limit == 1 << 30 and weight < 100, (reserved, limit, weight)
    PAGES["/end"] = b"ended"
    completed(fleet, server, task, attempts=1)


def a_container_over_its_memory_is_retried(fleet: Fleet, server: Server) -> None:
    task = submit(server, "greedy", "dd if=/dev/zero of=/dev/null bs=300M count=1", ram_gb=0.25)
    assert "ran out of memory" in json.dumps(completed(fleet, server, task, attempts=2))


def sbatch_and_srun_reach_the_node(fleet: Fleet, server: Server) -> None:
    # The job's output stays on the node, so its status carries the answer.
    job = "[ $(stat -fc %T $TMPDIR) = xfs ] && [ $(hostname) != $SLURM_SUBMIT_HOST ] && exit 42"
    assert server.shell(f"cd /tmp; sbatch --quiet --wait --wrap '{job}' || echo $?") == "42"
    assert re.fullmatch(r"0::.*/job_\d+/step_0/user/task_0", server.shell("srun --quiet cat /proc/self/cgroup"))


def print_phases(fleet: Fleet) -> None:
    """The boot script writes each of these files as a phase ends."""
    phases = {
        "Debian and cloud-init": "/var/lib/snugfit/deadline",
        "Preparing the image, and downloading snugfit": "/var/lib/snugfit/snugfit",
        "Installing packages": "/var/lib/snugfit/agent",
        "Making the scratch": "/run/snugfit/ready",
        "Moving containers' folders, and starting Slurm": "/run/snugfit/joined",
    }
    times = fleet.shell(f"sed -n 's/^btime //p' /proc/stat; stat -c %Y {' '.join(phases.values())}").split()
    for phase, (start, end) in zip(phases, pairwise(map(int, times)), strict=True):
        print(f"{end - start:5} s  {phase}")
    packages = [CACHE / unquote(path[1:]) for client, path in DOWNLOADS if client == ADDRESS and path.endswith(".deb")]
    print(f"The node fetched {len(packages)} packages, of {sum(it.stat().st_size for it in packages) >> 20} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snugfit")
    parser.add_argument("--user", default="root", help="run the server as an ordinary user of this name")
    parser.add_argument("--orphan", action="store_true", help="kill the server, so that the node must end itself")
    options = parser.parse_args()
    with isolated("node") as folder:
        aws = Aws(folder)
        server = Server(folder, aws, options.snugfit, options.user)
        fleet = Fleet(folder, aws, server)
        try:
            for case in CASES:
                began = time.monotonic()
                case(fleet, server)
                print(f"{time.monotonic() - began:5.0f} s  {case.__name__.replace('_', ' ')}")
            print_phases(fleet)
            assert "apt-daily" not in fleet.shell("systemctl list-timers"), "upgrades are still on"
            assert not fleet.shell("systemctl --failed --no-legend"), "a unit has failed"
            guest = fleet.guest
            assert guest
            guest.save_logs()
            if options.orphan:
                server.process.kill()
                wait_until("the node to power off", lambda: not guest.is_running())
            else:
                server.call("/api/v1/down", {})
                fleet.until("the node to go", lambda: aws.query("state") == {"nodes": [], "volumes": []})
            assert not aws.query("violations")
            print("The node has gone")
        except BaseException:
            if fleet.guest:
                fleet.guest.save_logs()
            raise
        finally:
            if fleet.guest:
                fleet.guest.end()
            server.end()


CASES = [
    a_container_outgrows_its_scratch,
    a_container_has_its_request_though_it_reserves_less,
    a_container_over_its_memory_is_retried,
    sbatch_and_srun_reach_the_node,
]

if __name__ == "__main__":
    main()
