"""moto's EC2, unchanged, behind the same control interface as the mocks."""

from base64 import b64decode
from pathlib import Path
from typing import Any

from mockcloud import Call, Cloud, Connection, Node, Refusal, Reply, Request, Sample, Volume, serve
from moto.ec2.models import ec2_backends
from moto.server import create_backend_app

ACCOUNT, REGION = "123456789012", "eu-west-1"


class Moto(Cloud[Node, Volume]):
    def __init__(self) -> None:
        super().__init__()
        self.ec2 = ec2_backends[ACCOUNT][REGION]
        self.client = create_backend_app("ec2").test_client()

    def connection(self, folder: Path) -> Connection:
        image = next(it for it in self.ec2.amis.values() if it.architecture == "x86_64" and not it.platform)
        settings = {
            "cloud.region": REGION,
            "cloud.aws.endpoint": self.url,
            "cloud.aws.metadata_endpoint": self.url,
            "cloud.aws.image": image.id,
            "cloud.aws.subnets": ",".join(it.id for it in self.ec2.describe_subnets()),
        }
        env = {"AWS_ACCESS_KEY_ID": "AKIDMOTO", "AWS_SECRET_ACCESS_KEY": "moto"}
        return Connection(settings, env, Sample("m5.large", "m7g.large", max_volumes=26, enlargements=None))

    def route(self, request: Request) -> Call:
        def act() -> Reply:
            reply = self.client.post(request.target, headers=request.headers, data=request.body)
            return Reply(reply.status_code, reply.data)

        return Call(request.form()["Action"], "other", act)

    def catch_up(self) -> None:
        """Mirrors what moto holds, for the `state` command."""
        self.nodes = {it.id: _node(it) for it in self.ec2.all_instances() if it.state != "terminated"}
        self.volumes = {it.id: _volume(it) for it in self.ec2.volumes.values()}

    def refuse(self, request: Request, call: Call, refusal: Refusal) -> Reply:
        raise ValueError("moto takes no injected faults")

    def destroy(self, node: Node) -> None:
        self.ec2.terminate_instances([node.name])


def _tags(thing: Any) -> dict[str, str]:
    return {tag["key"]: tag["value"] for tag in thing.get_tags()}


def _node(instance: Any) -> Node:
    return Node(
        name=instance.id,
        tags=_tags(instance),
        zone=instance.availability_zone,
        created_at=0,
        node_type=instance.instance_type,
        is_spot=instance.lifecycle == "spot",
        image=instance.image_id,
        script=b64decode(str(instance.user_data)).decode(),
        has_booted=True,
    )


def _volume(volume: Any) -> Volume:
    attachment = volume.attachment
    return Volume(
        name=volume.id,
        tags=_tags(volume),
        zone=volume.zone.name,
        created_at=0,
        size_gib=int(volume.size),
        is_boot=bool(attachment and attachment.device == attachment.instance.root_device_name),
        node=attachment and attachment.instance.id,
        goes_with_node=bool(
            attachment and attachment.instance.block_device_mapping[attachment.device].delete_on_termination
        ),
        device={"Ebs": volume.id},
    )


serve(Moto())
