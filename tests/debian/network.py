"""A network with no route out, whose one other machine serves Debian's packages and a container image."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parent.parent
CACHE = REPOSITORY / "target/debian"
HUB = "10.13.0.1"
BRIDGE = "lan"
IMAGE = f"{HUB}:5000/busybox:1"
TIMEOUT_SECONDS = 2400
IS_ISOLATED = "SNUGFIT_TEST_IS_ISOLATED"


def run(*argv: str | Path, stdin: bytes = b"") -> str:
    """Returns the output of a command that must succeed."""
    done = subprocess.run(argv, input=stdin, capture_output=True, timeout=TIMEOUT_SECONDS, check=False)
    output, errors = (it.decode(errors="replace") for it in (done.stdout, done.stderr))
    assert done.returncode == 0, f"{argv} ended with {done.returncode}:\n{output}{errors}"
    return output.strip()


def wait_until(what: str, condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.5)


@contextmanager
def isolated(name: str) -> Iterator[Path]:
    """Starts this program again in namespaces of its own, so that its processes, mounts and links end with it.

    Yields a temporary folder. Logs go to the folder `CACHE / name`, which is kept.
    """
    if IS_ISOLATED not in os.environ:
        subprocess.run([HERE / "build.sh", CACHE], check=True)
        spaces = ["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        # As the first process, catatonit reaps the daemons that lose their parents.
        argv = ["unshare", *spaces, "catatonit", "--", sys.executable, "-Bu", *sys.argv]
        os.execvpe("unshare", argv, os.environ | {IS_ISOLATED: "1"})
    shutil.rmtree(CACHE / name, ignore_errors=True)
    (CACHE / name).mkdir()
    run("ip", "link", "set", "lo", "up")
    run("ip", "link", "add", BRIDGE, "up", "address", "02:00:0a:0d:00:01", "type", "bridge")
    run("ip", "address", "add", f"{HUB}/24", "dev", BRIDGE)
    registry = [sys.executable, str(REPOSITORY / "tests/clouds/python/registry.py"), HUB, "5000"]
    with (
        tempfile.TemporaryDirectory(dir=CACHE) as folder,
        subprocess.Popen(registry, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL),
    ):
        threading.Thread(target=ThreadingHTTPServer((HUB, 80), Handler).serve_forever, daemon=True).start()
        yield Path(folder)


def stripped(snugfit: str, folder: Path) -> Path:
    """A debug build's symbols would take a guest long to download."""
    run("strip", "-o", folder / "snugfit", snugfit)
    return folder / "snugfit"


PAGES: dict[str, bytes] = {}
"""What is served besides the packages. A test adds the page that a task is waiting for."""
DOWNLOADS: list[tuple[str, str]] = []
"""The client's address and the path of each request."""


class Handler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments, directory=str(CACHE))

    def do_GET(self) -> None:
        DOWNLOADS.append((self.client_address[0], self.path))
        if self.path.startswith("/packages/"):
            super().do_GET()
        elif content := PAGES.get(self.path):
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)
        else:
            self.send_error(404)

    def log_message(self, format: str, *args: Any) -> None:
        pass
