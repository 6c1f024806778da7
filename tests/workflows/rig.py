"""A server, and perhaps an S3, for one engine to work against."""

import json
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from os import environ
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

HERE = Path(__file__).resolve().parent
MANUAL = HERE.parent.parent / "docs/reference/workflow-engines.md"
SERVER_PORT = 8000
S3_PORT = 5000
S3 = f"http://127.0.0.1:{S3_PORT}"
BUCKET = f"{S3}/my-bucket"
S3_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": S3,
    "AWS_ALLOW_HTTP": "true",
    "SNAKEMAKE_STORAGE_S3_ACCESS_KEY": "testing",
    "SNAKEMAKE_STORAGE_S3_SECRET_KEY": "testing",
    "SNAKEMAKE_STORAGE_S3_ENDPOINT_URL": S3,
}
TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Rig:
    snugfit: Path
    work: Path
    tool: Path
    environment: dict[str, str]

    def copy(self, source: str, name: str) -> None:
        shutil.copy(HERE / source, self.work / name)

    def write(self, name: str, text: str) -> Path:
        (self.work / name).write_text(text)
        return self.work / name

    def follow_manual(self, heading: str, status: int = 0) -> None:
        """Writes the section's files, and runs its commands, which must end with `status`."""
        section = MANUAL.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
        for name, text in re.findall(r'```\w+ title="(.+?)"\n(.*?)```', section, re.DOTALL):
            self.write(name, text.replace('"TOKEN"', f'"{self.environment["SNUGFIT_TOKEN"]}"'))
        [command] = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
        self.run("bash", "-c", command, status=status)

    def run(self, *argv: str | Path, status: int = 0) -> str:
        done = subprocess.run(
            argv,
            cwd=self.work,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )
        assert done.returncode == status, f"{argv} ended with {done.returncode}:\n{done.stdout[-8000:]}"
        return done.stdout

    def get(self, path: str) -> Any:
        headers = {"Authorization": f"Bearer {self.environment['SNUGFIT_TOKEN']}"}
        with urlopen(Request(f"http://127.0.0.1:{SERVER_PORT}{path}", headers=headers)) as reply:
            return json.load(reply)

    def tasks(self) -> list[dict[str, Any]]:
        return list(self.get("/v1/tasks?view=FULL")["tasks"])

    def completed(self, at_least: int) -> None:
        states = [task["state"] for task in self.tasks()]
        assert len(states) >= at_least and set(states) == {"COMPLETE"}, states

    def objects(self, suffix: str) -> list[str]:
        """The contents of the objects whose names end in `suffix`."""
        keys = re.findall("<Key>(.*?)</Key>", self.ask_s3("GET", ""))
        return sorted(self.ask_s3("GET", f"/{key}") for key in keys if key.endswith(suffix))

    def ask_s3(self, method: str, path: str) -> str:
        # moto checks no signature, but it hides objects from a request that has none.
        signed = {"Authorization": "AWS4-HMAC-SHA256 Credential=testing/20260101/us-east-1/s3/aws4_request"}
        with urlopen(Request(BUCKET + path, method=method, headers=signed)) as reply:
            return str(reply.read(), "utf-8")


@contextmanager
def running(
    snugfit: Path,
    tool: Path,
    folder: Path,
    needs_s3: bool,
    settings: tuple[str, ...],
    variables: dict[str, str] | None = None,
) -> Iterator[Rig]:
    work = folder / "work"
    work.mkdir()
    environment = {
        "PATH": f"{tool}/bin:{environ['PATH']}",
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "SNUGFIT_TOKEN": secrets.token_hex(16),
        **(S3_ENVIRONMENT if needs_s3 else {}),
        **(variables or {}),
    }
    rig = Rig(snugfit, work, tool, environment)
    # The host stands in for the image, so it must show tasks the engine and its interpreter.
    shown = f"runner.host_paths={tool},{sys.base_prefix}"
    with ExitStack() as stack:
        if needs_s3:
            moto = [tool.parent / "moto/bin/moto_server", "--host", "127.0.0.1", "--port", str(S3_PORT)]
            stack.enter_context(daemon(moto, S3_PORT, environment, folder / "moto.log"))
            rig.ask_s3("PUT", "")
        serve = [snugfit, "serve", "--runtime", "host", "--allow-path", work, "--set", shown]
        serve += [word for setting in settings for word in ("--set", setting)]
        stack.enter_context(daemon(serve, SERVER_PORT, environment, folder / "server.log"))
        try:
            yield rig
        except BaseException:
            print((folder / "server.log").read_text()[-4000:], file=sys.stderr)
            print(json.dumps([task.get("logs") for task in rig.tasks()[:3]], indent=1)[-8000:], file=sys.stderr)
            raise
        finally:
            subprocess.run([snugfit, "down", "--now"], env=environment, check=False, capture_output=True)


@contextmanager
def daemon(argv: list[Any], port: int, environment: dict[str, str], log: Path) -> Iterator[None]:
    with log.open("w") as output, subprocess.Popen(argv, env=environment, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not is_listening(port):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.1)
            yield
        finally:
            process.terminate()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
