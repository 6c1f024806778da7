"""The metadata service of one instance."""

from mockcloud import Reply, Request, require

from .access import MACHINE_TOKEN, token_reply
from .things import PROJECT, Instance

PREFIX = "/computeMetadata/v1/"
FLAVOR = {"Metadata-Flavor": "Google"}


def answer(request: Request, guest: Instance | None) -> Reply:
    require(request.headers.get("metadata-flavor") == "Google", "no Metadata-Flavor header")
    require("authorization" not in request.headers, "a token was sent to the metadata service")
    if guest is None:
        return Reply(404)
    key = request.path.removeprefix(PREFIX)
    if key == "instance/service-accounts/default/token" and guest.account:
        return token_reply(MACHINE_TOKEN)
    values = {
        "project/project-id": PROJECT,
        "instance/name": guest.name,
        # This path has the project's number, not its id.
        "instance/zone": f"projects/271828182845/zones/{guest.zone}",
        "instance/preempted": "TRUE" if guest.is_interrupted else "FALSE",
    }
    return Reply(200, values[key].encode(), FLAVOR) if key in values else Reply(404, b"Not Found", FLAVOR)
