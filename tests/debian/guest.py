"""A QEMU guest that boots the root of build.sh, and gets its user data and a login from cloud-init."""

import json
import socket
import subprocess
from pathlib import Path
from typing import Any

from network import BRIDGE, CACHE, HUB, TIMEOUT_SECONDS, run, wait_until

ADDRESS = "10.13.0.2"
MAC = "02:00:0a:0d:00:02"
GIB = 1 << 30
# tests/kernel/guest/boot.sh explains the last four.
KERNEL_OPTIONS = (
    "root=LABEL=root ro console=ttyS0 quiet panic=-1 no_timer_check norandmaps mitigations=off init_on_alloc=0"
)


class Guest:
    """It has one cpu and 4 GiB, as an m7a.medium has. Only one can run at a time."""

    def __init__(self, folder: Path, logs: Path, user_data: str, disks: dict[str, int]) -> None:
        """`disks` has the GiB of each blank disk, by its serial number."""
        self.folder, self.logs, self.disks = folder, logs, dict(disks)
        folder.mkdir()
        self._write_seed(user_data)
        run("ip", "tuntap", "add", "tap", "mode", "tap")
        run("ip", "link", "set", "tap", "up", "master", BRIDGE)
        run("cp", "--sparse=always", CACHE / "root.ext4", folder / "root")
        run("truncate", "-s", "8G", folder / "root")
        options = [
            ("-accel", "tcg"),
            ("-m", "4096"),
            ("-display", "none"),
            ("-serial", f"file:{logs}/console"),
            ("-qmp", "stdio"),
            ("-kernel", f"{CACHE}/root/vmlinuz"),
            ("-initrd", f"{CACHE}/root/initrd.img"),
            ("-append", KERNEL_OPTIONS),
            ("-device", "virtio-rng"),
            ("-nic", f"tap,ifname=tap,script=no,downscript=no,model=virtio,mac={MAC}"),
            ("-blockdev", json.dumps(self._drive("root"))),
            ("-device", "nvme,drive=root,serial=root"),
            ("-blockdev", f"vvfat,node-name=seed,dir={folder}/seed,label=CIDATA,read-only=on"),
            ("-device", "virtio-blk,drive=seed"),
        ]
        # These are not NVMe disks, because QEMU cannot enlarge one.
        for serial, gib in disks.items():
            run("truncate", "-s", f"{gib}G", folder / serial)
            options += [("-blockdev", json.dumps(self._drive(serial)))]
            options += [("-device", f"virtio-blk,drive={serial},serial={serial}")]
        argv = ["qemu-system-x86_64", "-nodefaults", "-no-reboot", *(word for pair in options for word in pair)]
        self.qemu = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self._command("qmp_capabilities", {})

    def _write_seed(self, user_data: str) -> None:
        run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / "key")
        name = f"ip-{ADDRESS.replace('.', '-')}"
        keys = [(self.folder / "key.pub").read_text()]
        link = {"match": {"macaddress": MAC}, "addresses": [f"{ADDRESS}/24"], "routes": [{"to": "default", "via": HUB}]}
        files = {
            "user-data": user_data,
            "meta-data": json.dumps({"instance-id": name, "local-hostname": name, "public-keys": keys}),
            "network-config": json.dumps({"version": 2, "ethernets": {"lan": link}}),
        }
        (self.folder / "seed").mkdir()
        for file, text in files.items():
            (self.folder / "seed" / file).write_text(text)

    def _drive(self, name: str) -> dict[str, Any]:
        """Zeros take no room on this machine."""
        options = {"cache": {"no-flush": True}, "discard": "unmap", "detect-zeroes": "unmap"}
        return {"driver": "file", "node-name": name, "filename": str(self.folder / name), **options}

    def _command(self, name: str, arguments: dict[str, Any]) -> None:
        assert self.qemu.stdin and self.qemu.stdout
        print(json.dumps({"execute": name, "arguments": arguments}), file=self.qemu.stdin, flush=True)
        replies = (json.loads(line) for line in self.qemu.stdout)
        reply: dict[str, Any] = next((it for it in replies if it.keys() & {"return", "error"}), {})
        assert "return" in reply, f"QEMU did not carry out {name}: {reply}"

    def attach(self, serial: str, gib: int) -> None:
        """Plugs in a blank NVMe disk."""
        run("truncate", "-s", f"{gib}G", self.folder / serial)
        self._command("blockdev-add", self._drive(serial))
        self._command("device_add", {"driver": "nvme", "drive": serial, "serial": serial})
        self.disks[serial] = gib

    def enlarge(self, serial: str, gib: int) -> None:
        self._command("block_resize", {"node-name": serial, "size": gib * GIB})
        self.disks[serial] = gib

    def is_running(self) -> bool:
        return self.qemu.poll() is None

    def _ssh(self) -> list[str]:
        options = {
            "IdentityFile": self.folder / "key",
            "IdentityAgent": "none",
            "UserKnownHostsFile": self.folder / "known-hosts",
            "StrictHostKeyChecking": "accept-new",
            "BatchMode": "yes",
            "ControlMaster": "auto",
            "ControlPath": self.folder / "ssh",
            "ControlPersist": TIMEOUT_SECONDS,
        }
        return ["ssh", "-q", "-Fnone", *(f"-o{key}={value}" for key, value in options.items()), f"debian@{ADDRESS}"]

    def _accepts_logins(self) -> bool:
        assert self.is_running(), "the guest has powered off"
        with socket.socket() as probe:
            if probe.connect_ex((ADDRESS, 22)) != 0:
                return False
        return subprocess.run([*self._ssh(), "true"], stdin=subprocess.DEVNULL, check=False).returncode == 0

    def await_login(self) -> None:
        wait_until("a login", self._accepts_logins)

    def shell(self, script: str) -> str:
        """Runs a script as root, which must succeed."""
        return run(*self._ssh(), "sudo bash -euo pipefail", stdin=f"{{\n{script}\n}} < /dev/null".encode())

    def install(self, source: Path, target: str, mode: str) -> None:
        run(*self._ssh(), f"sudo install -D -m {mode} /dev/stdin {target}", stdin=source.read_bytes())

    def forward(self, port: int) -> None:
        """Offers a port of this machine's loopback on the guest's."""
        run(*self._ssh(), "-Oforward", f"-R{port}:127.0.0.1:{port}")

    def save_logs(self) -> None:
        if self.is_running() and self._accepts_logins():
            (self.logs / "journal").write_text(self.shell("journalctl -o short-monotonic"))
            (self.logs / "files").write_text(self.shell("tail -n+1 /var/log/{cloud-init-output.log,slurm/*} || true"))

    def end(self) -> None:
        self.qemu.kill()
        self.qemu.wait()
        run("ip", "link", "delete", "tap")
