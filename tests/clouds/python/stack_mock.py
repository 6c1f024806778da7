"""moto's CloudFormation, EC2 and S3 behind one address, for whole installations.

Each request must be the one that botocore would send and sign. moto changes a stack at once and never fails, so a test
can script the statuses and events that CloudFormation would show instead.
"""

import hashlib
import logging
import warnings
from base64 import b64decode
from functools import cache
from pathlib import Path
from typing import Any

from aws_mock.account import ACCOUNT, REGION
from aws_mock.model import Api, Refused
from aws_mock.signing import USER, verify
from mockcloud import Call, Cloud, Connection, Json, Node, Refusal, Reply, Request, Sample, Volume, require, serve
from moto.autoscaling.models import autoscaling_backends
from moto.cloudformation.models import Event, cloudformation_backends
from moto.ec2.models import ec2_backends
from moto.ec2.models.amis import Ami
from moto.iam.models import iam_backends
from moto.s3.models import s3_backends
from moto.server import create_backend_app

DEBIAN = "136693071363"
IMAGES = {
    "ami-0d132026": ("debian-13-amd64-20260101-1", DEBIAN),
    "ami-0d132027": ("debian-13-amd64-20270101-2", DEBIAN),
    "ami-0da11eee": ("debian-13-amd64-daily-20280101-3", DEBIAN),
    "ami-0bad2029": ("debian-13-amd64-20290101-4", "210987654321"),
}

api = cache(Api)


@cache
def client(service: str) -> Any:
    return create_backend_app(service).test_client()


class Stacks(Cloud[Node, Volume]):
    def __init__(self) -> None:
        super().__init__()
        self.ec2 = ec2_backends[ACCOUNT][REGION]
        self.s3 = s3_backends[ACCOUNT]["aws"]
        self.cloudformation = cloudformation_backends[ACCOUNT][REGION]
        self.script: list[Json] = []
        self.changes: list[str] = []
        self.addresses: dict[str, str] = {}
        for year, (image, (name, owner)) in enumerate(IMAGES.items(), 2026):
            self.ec2.amis[image] = Ami(self.ec2, image, name=name, owner_id=owner, public=True, architecture="x86_64")
            self.ec2.amis[image].creation_date = self.ec2.amis[image].creation_date.replace(year=year)

    def connection(self, folder: Path) -> Connection:
        settings = {"cloud.region": REGION, "cloud.aws.endpoint": self.url, "cloud.aws.metadata_endpoint": self.url}
        env = {"AWS_ACCESS_KEY_ID": USER.key, "AWS_SECRET_ACCESS_KEY": USER.secret}
        return Connection(settings, env, Sample("m5.large", "m7g.large", max_volumes=26, enlargements=None))

    def route(self, request: Request) -> Call:
        _, service = verify(request)
        if service == "s3":
            digest = hashlib.sha256(request.body).hexdigest()
            require(request.headers.get("x-amz-content-sha256") == digest, "S3 wants the hash of the body")
            action = f"{request.method} {request.path.removeprefix('/').partition('/')[2]}".strip()
        else:
            action, _ = api(service).read(request)

        def act() -> Reply:
            if service == "pricing":
                return api(service).refusal(Refused("AccessDeniedException", "moto has no prices"))
            if action == "DescribeStacks" and self.script and self.cloudformation.stacks:
                self.play(self.script.pop(0))
            if action == "DeleteStack" and self.script:
                return api(service).reply(action, {})
            reply = client(service).open(
                request.target, method=request.method, headers=request.headers, data=request.body
            )
            if reply.status_code < 300 and not action.startswith(("Describe", "GET", "HEAD")):
                self.changes.append(action)
            return Reply(reply.status_code, reply.data)

        return Call(action, "other", act)

    def play(self, step: Json) -> None:
        (stack,) = self.cloudformation.stacks.values()
        stack.status = step["status"]
        for resource, status, reason in step.get("events", []):
            stack.events.append(Event(stack.stack_id, stack.name, resource, "", "", status, reason, None))

    def instances(self) -> list[Any]:
        return [it for it in self.ec2.all_instances() if it.state != "terminated"]

    def catch_up(self) -> None:
        """Gives each machine an address that is kept for documentation."""
        for instance in self.instances():
            address = self.addresses.setdefault(instance.id, f"203.0.113.{len(self.addresses) + 1}")
            instance.nics[0].public_ip = address

    def command(self, name: str, arguments: Json) -> object:
        match name:
            case "script":
                # Each later DescribeStacks takes one step. Until they are used up, DeleteStack does nothing.
                self.script = arguments["steps"]
            case "changes":
                changes, self.changes = self.changes, []
                return changes
            case "resources":
                return self.resources()
            case "server":
                (server,) = (it for it in self.instances() if hasattr(it, "autoscaling_group"))
                script = b64decode(str(server.user_data)).decode()
                return {"id": server.id, "image": server.image_id, "address": server.public_ip, "script": script}
            case "open_to":
                rules = [rule for group in self.ec2.describe_security_groups() for rule in group.ingress_rules]
                return sorted(f"{it.ip_range['CidrIp']}:{it.from_port}" for it in rules if it.ip_range)
            case "put":
                self.s3.put_object(arguments["bucket"], arguments["key"], arguments["text"].encode())
            case "get":
                found = self.s3.get_object(arguments["bucket"], arguments["key"])
                return found and found.value.decode()
            case "foreign_stack":
                template = '{"Resources": {"Queue": {"Type": "AWS::CloudFormation::WaitConditionHandle"}}}'
                self.cloudformation.create_stack(arguments["name"], template, {})
            case _:
                return super().command(name, arguments)
        return None

    def resources(self) -> dict[str, list[str]]:
        """All that a stack or a server could have made, by kind. Kinds with nothing are left out."""
        iam = iam_backends[ACCOUNT]["aws"]
        everything = {
            "stacks": [it.name for it in self.cloudformation.stacks.values()],
            "instances": [it.id for it in self.instances()],
            "volumes": self.ec2.volumes,
            "addresses": [it.public_ip for it in self.ec2.addresses],
            "security_groups": [it.id for it in self.ec2.describe_security_groups() if it.name != "default"],
            "launch_templates": self.ec2.launch_templates,
            "scaling_groups": autoscaling_backends[ACCOUNT][REGION].autoscaling_groups,
            "roles": [it.name for it in iam.roles.values()],
            "profiles": iam.instance_profiles,
            "buckets": self.s3.buckets,
        }
        return {kind: sorted(names) for kind, names in everything.items() if names}

    def refuse(self, request: Request, call: Call, refusal: Refusal) -> Reply:
        raise ValueError("moto takes no injected faults")

    def destroy(self, node: Node) -> None:
        self.ec2.terminate_instances([node.name])


warnings.filterwarnings("ignore", "Tried to parse AWS::(S3::BucketPolicy|CloudFormation::WaitConditionHandle)")
warnings.filterwarnings("ignore", "Unable to delete SshFrom")
logging.getLogger("moto").setLevel(logging.ERROR)
serve(Stacks())
