"""A container registry over plain HTTP that has one image, of busybox, under every name.

Usage: registry.py ADDRESS PORT. It prints a line once it listens, and ends when its standard input does.
"""

import gzip
import hashlib
import io
import json
import platform
import subprocess
import sys
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def layer() -> bytes:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        tar.add("/bin/busybox", "bin/busybox")
        for name in set(subprocess.check_output(["/bin/busybox", "--list"], text=True).split()) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
    return archive.getvalue()


def image() -> tuple[bytes, dict[str, bytes]]:
    """The manifest, and the blobs by their digests."""
    plain = layer()
    architecture = "arm64" if platform.machine() == "aarch64" else "amd64"
    files = {"type": "layers", "diff_ids": [digest(plain)]}
    config = json.dumps(
        {"architecture": architecture, "os": "linux", "config": {"Env": ["PATH=/bin"]}, "rootfs": files}
    )
    blobs = {"config.v1+json": config.encode(), "layer.v1.tar+gzip": gzip.compress(plain, 1)}
    first, *layers = (
        {"mediaType": f"application/vnd.oci.image.{kind}", "size": len(blob), "digest": digest(blob)}
        for kind, blob in blobs.items()
    )
    manifest = {"schemaVersion": 2, "mediaType": MANIFEST, "config": first, "layers": layers}
    return json.dumps(manifest).encode(), {digest(blob): blob for blob in blobs.values()}


class Handler(BaseHTTPRequestHandler):
    manifest, blobs = image()

    def do_GET(self) -> None:
        body = self.manifest if "/manifests/" in self.path else self.blobs.get(self.path.rsplit("/", 1)[1], b"{}")
        self.send_response(200)
        self.send_header("Content-Type", MANIFEST if body is self.manifest else "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """A client tries TLS first, which would be logged as an error."""


if __name__ == "__main__":
    server = ThreadingHTTPServer((sys.argv[1], int(sys.argv[2])), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print("listening", flush=True)
    sys.stdin.read()
