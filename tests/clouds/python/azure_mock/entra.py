"""Entra ID's token endpoint. It has a port of its own, because the credential crate insists on TLS."""

import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

from .metadata import TOKEN


def start_entra(folder: Path, scope: str) -> tuple[str, str]:
    """Returns its URL, and the file of the certificate to trust. The one good secret or assertion is `right`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            proof = form.get("client_secret", form.get("client_assertion"))
            asked = (self.path, form["grant_type"], form["client_id"], form["scope"], proof)
            is_good = asked == ("/tenant/oauth2/v2.0/token", "client_credentials", "client", scope, "right")
            token = {"token_type": "Bearer", "expires_in": 3599, "access_token": TOKEN}
            error = {"error": "invalid_client", "error_description": "AADSTS7000215: Invalid client secret provided."}
            body = json.dumps(token if is_good else error).encode()
            self.send_response_only(200 if is_good else 401)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    certificate, key = folder / "entra.crt", folder / "entra.key"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=entra"
    command += " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
    subprocess.run([*command.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"https://127.0.0.1:{server.server_port}", str(certificate)
