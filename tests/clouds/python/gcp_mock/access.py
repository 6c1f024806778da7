"""Tokens, and what they permit. The roles are read from docs/reference/gcp.md, to test that page."""

import json
import re
from pathlib import Path

from mockcloud import Reply, Request, require

from .hardware import REPOSITORY
from .model import Parsed
from .things import PROJECT, ApiError

SERVER_TOKEN, MACHINE_TOKEN = "ya29.secret-of-the-server", "ya29.secret-of-the-machine"
USER = {"client_id": "mock.apps.example", "client_secret": "secret-of-the-client", "refresh_token": "secret-refresh"}
EXPIRED = ApiError(401, "authError", "Request had invalid authentication credentials.")

# Any other method needs only the permission of its own name.
PERMISSIONS = {
    "compute.instances.insert": ["compute.instances.create", "compute.disks.create", "compute.subnetworks.use"],
    "compute.instances.attachDisk": ["compute.instances.attachDisk", "compute.disks.use", "iam.serviceAccounts.actAs"],
    "compute.disks.insert": ["compute.disks.create"],
    "compute.images.getFromFamily": [],
    "compute.subnetworks.testIamPermissions": ["compute.subnetworks.list"],
    "cloudbilling.services.skus.list": [],
    "testIamPermissions": [],
}
FOR_INSTANCE_FIELDS = {
    "labels": ["compute.instances.setLabels", "compute.disks.setLabels"],
    "metadata": ["compute.instances.setMetadata"],
    "tags": ["compute.instances.setTags"],
    "serviceAccounts": ["compute.instances.setServiceAccount", "iam.serviceAccounts.actAs"],
}


def role(title: str) -> set[str]:
    page = (REPOSITORY / "docs/reference/gcp.md").read_text()
    (block,) = re.findall(f"```yaml\ntitle: {title}\n(.*?)```", page, re.DOTALL)
    return set(re.findall(r"^- (\S+)", block, re.MULTILINE))


def needed(parsed: Parsed) -> list[str]:
    names = list(PERMISSIONS.get(parsed.method, [parsed.method]))
    if parsed.method == "compute.disks.insert" and "labels" in parsed.body:
        names.append("compute.disks.setLabels")
    if parsed.method == "compute.instances.insert":
        names += [name for field, more in FOR_INSTANCE_FIELDS.items() if field in parsed.body for name in more]
        if "accessConfigs" in parsed.body["networkInterfaces"][0]:
            names.append("compute.subnetworks.useExternalIp")
        if parsed.body["disks"][0]["initializeParams"]["sourceImage"].startswith(f"projects/{PROJECT}/"):
            names.append("compute.images.useReadOnly")
    return names


def denial(permission: str) -> ApiError:
    return ApiError(403, "forbidden", f"Required '{permission}' permission for 'projects/{PROJECT}'")


def token_reply(token: str) -> Reply:
    document = {"access_token": token, "expires_in": 3599, "token_type": "Bearer"}
    return Reply.json(document, headers={"Metadata-Flavor": "Google"})


def write_credentials(folder: Path, url: str) -> Path:
    """Writes the credentials file that `gcloud auth application-default login` would."""
    file = folder / "application_default_credentials.json"
    file.write_text(json.dumps({"type": "authorized_user", "token_uri": f"{url}/token", **USER}))
    return file


def exchange(request: Request) -> Reply:
    sent = request.json()
    require(sent["grant_type"] == "refresh_token" and USER.items() <= sent.items(), "not the credentials in the file")
    return token_reply(SERVER_TOKEN)


class Access:
    def __init__(self) -> None:
        machine = role("snugfit standalone") | role("snugfit node")
        self.roles = {SERVER_TOKEN: role("snugfit server"), MACHINE_TOKEN: machine}

    def granted(self, request: Request) -> set[str]:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        require(scheme == "Bearer" and token in self.roles, "no token of this mock's")
        return self.roles[token]

    def check(self, request: Request, parsed: Parsed) -> None:
        granted = self.granted(request)
        for permission in needed(parsed):
            if permission not in granted:
                raise denial(permission)
