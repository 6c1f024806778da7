"""Serves a mock on a free loopback port, prints how to reach it, and ends when standard input does."""

import json
import sys
import threading
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from .cloud import Cloud
from .control import Control
from .wire import Request


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, control: Control) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.control = control
        self.lock = threading.Lock()

    def handle_error(self, request: Any, client_address: Any) -> None:
        # Tests kill snugfit in the middle of a call.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def answer(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionResetError
        headers = {name.lower(): value for name, value in self.headers.items()}
        with self.server.lock:
            reply = self.server.control.answer(Request(self.command, self.path, headers, body))
        if reply is None:
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        for name, value in {**reply.headers, "Content-Length": str(len(reply.body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer


def serve(cloud: Cloud[Any, Any]) -> None:
    """The one argument of the program is a folder for the mock's files."""
    server = Server(Control(cloud))
    cloud.url = f"http://127.0.0.1:{server.server_port}"
    connection = cloud.connection(Path(sys.argv[1]))
    # Made-up prices that arrive at some moment would change what a server buys.
    connection.settings["fleet.price_refresh"] = "none"
    print(json.dumps({"url": cloud.url, **asdict(connection)}), flush=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    sys.stdin.read()
