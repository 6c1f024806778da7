"""Routing, permissions, rate limits and injected refusals."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from mockcloud import Call, Connection, Json, Refusal, Reply, Request, Sample, Verb

from . import account, instances, metadata, prices, volumes
from .model import Api, Refused
from .policy import Need, granting, needs
from .signing import ROLE, USER, Caller, verify
from .state import State

ACTIONS: dict[str, tuple[Verb, Callable[[State, Json], Json]]] = {
    "RunInstances": ("launch", instances.run_instances),
    "TerminateInstances": ("delete-node", instances.terminate_instances),
    "DescribeInstances": ("read", instances.describe_instances),
    "DescribeImages": ("read", instances.describe_images),
    "DescribeSubnets": ("read", instances.describe_subnets),
    "CreateVolume": ("create-volume", volumes.create_volume),
    "AttachVolume": ("attach", volumes.attach_volume),
    "ModifyInstanceAttribute": ("other", volumes.modify_instance_attribute),
    "ModifyVolume": ("enlarge", volumes.modify_volume),
    "DetachVolume": ("detach", volumes.detach_volume),
    "DeleteVolume": ("delete-volume", volumes.delete_volume),
    "CreateTags": ("other", volumes.create_tags),
    "DescribeVolumes": ("read", volumes.describe_volumes),
    "DescribeVolumesModifications": ("poll", volumes.describe_volumes_modifications),
    "DescribeInstanceTypes": ("price", prices.describe_instance_types),
    "DescribeInstanceTypeOfferings": ("price", prices.describe_instance_type_offerings),
    "DescribeSpotPriceHistory": ("price", prices.describe_spot_price_history),
    "GetProducts": ("price", prices.get_products),
}
LAUNCH_BURST, LAUNCHES_A_SECOND = 5.0, 2.0
CPU_QUOTA = "You have requested more vCPU capacity than your current vCPU limit of 32 allows for the instance bucket"
FREE_PLAN_TYPES = ("t3.micro", "t3.small", "t4g.micro", "t4g.small", "c7i-flex.large", "m7i-flex.large")
NOT_FREE = "The specified instance type is not eligible for Free Tier."
THROTTLED = Refused("RequestLimitExceeded", "Request limit exceeded.", 503)

api = cache(Api)


class Aws(State):
    def __init__(self) -> None:
        super().__init__()
        self.policies: dict[Caller, Json] = {}
        """A caller with no policy may do anything."""
        self.grants: set[str] = set()
        """Each `Sid Action` that has allowed a real call."""
        self.calls: list[tuple[str, str, Json]] = []
        self.role_lasts: float | None = 6 * 3600
        self.is_on_free_plan = False
        self.launch_bucket = LAUNCH_BURST, self.now()

    def connection(self, folder: Path) -> Connection:
        own = {
            "endpoint": self.url,
            "metadata_endpoint": self.url,
            "image": account.X86_IMAGE,
            "arm64_image": account.ARM_IMAGE,
            "gpu_image": account.GPU_IMAGE,
            "subnets": ",".join(list(account.SUBNETS)[:2]),
            "security_groups": account.SECURITY_GROUP,
            "instance_profile": account.INSTANCE_PROFILE,
        }
        settings = {"cloud.region": account.REGION} | {f"cloud.aws.{key}": value for key, value in own.items()}
        env = {"AWS_ACCESS_KEY_ID": USER.key, "AWS_SECRET_ACCESS_KEY": USER.secret}
        return Connection(settings, env, Sample("m5.large", "m7g.large", max_volumes=26, enlargements=4))

    def route(self, request: Request) -> Call:
        if request.path.startswith("/latest/"):
            return Call(request.path, "metadata", lambda: metadata.answer(request, self.guest, self.role_lasts))
        caller, service = verify(request)
        action, parameters = api(service).read(request)
        verb = "other" if service == "sts" or parameters.get("DryRun") else ACTIONS[action][0]
        filters = {each.get("Name") for each in parameters.get("Filters", [])}
        if filters - {"instance-state-name"} == {"tag:snugfit-cluster"}:
            verb = "list"

        def act() -> Reply:
            self.calls.append((caller.key, action, parameters))
            try:
                return api(service).reply(action, self.act(caller, service, action, parameters))
            except Refused as refused:
                return api(service).refusal(refused)

        return Call(action, verb, act)

    def act(self, caller: Caller, service: str, action: str, parameters: Json) -> Json:
        if action == "GetCallerIdentity":
            return {"UserId": "AIDMOCK", "Account": account.ACCOUNT, "Arn": caller.arn}
        self.authorize(caller, service, action, parameters)
        if parameters.get("DryRun"):
            if action == "RunInstances":
                instances.check_launch(parameters)
            raise Refused("DryRunOperation", "Request would have succeeded, but DryRun flag is set.", 412)
        if action == "RunInstances":
            self.spend_launch()
            if self.is_on_free_plan and parameters["InstanceType"] not in FREE_PLAN_TYPES:
                raise Refused("InvalidParameterCombination", NOT_FREE)
        return ACTIONS[action][1](self, parameters)

    def authorize(self, caller: Caller, service: str, action: str, parameters: Json) -> None:
        if caller not in self.policies:
            return
        for need in needs(self, service, action, parameters):
            statements = list(granting(self.policies[caller], need))
            if not statements:
                raise _denial(service, f"{caller.arn} is not authorized to perform: {need.action} on {need.resource}")
            if not parameters.get("DryRun"):
                self.grants |= {f"{statement} {need.action}" for statement in statements}

    def spend_launch(self) -> None:
        left, then = self.launch_bucket
        left = min(LAUNCH_BURST, left + (self.now() - then) * LAUNCHES_A_SECOND)
        if left < 1:
            raise THROTTLED
        self.launch_bucket = left - 1, self.now()

    def refuse(self, request: Request, call: Call, refusal: Refusal) -> Reply:
        if call.verb == "metadata":
            return Reply(403 if refusal == "denied" else 503)
        service, is_launch = verify(request)[1], call.verb == "launch"
        scarce = "InsufficientInstanceCapacity" if is_launch else "InsufficientVolumeCapacity"
        volume_quota = Refused("VolumeLimitExceeded", "You have exceeded your maximum gp3 storage limit")
        refusals = {
            "capacity": Refused(scarce, "We currently do not have sufficient capacity in that zone.", 500),
            "quota": Refused("VcpuLimitExceeded", CPU_QUOTA) if is_launch else volume_quota,
            "throttled": THROTTLED if service == "ec2" else Refused("ThrottlingException", "Rate exceeded"),
            "invalid": Refused("InvalidParameterCombination", "The parameters cannot be used together"),
            "denied": _denial(service, "You are not authorized to perform this operation"),
            "expired": Refused("RequestExpired" if service == "ec2" else "ExpiredToken", "Request has expired."),
            "server-error": Refused("InternalError", "An internal error has occurred", 500),
        }
        return api(service).refusal(refusals[refusal])

    def command(self, name: str, arguments: Json) -> object:
        match name:
            case "others":
                self.others = arguments
            case "policy":
                self.policies[{"user": USER, "role": ROLE}[arguments["of"]]] = arguments["policy"]
            case "granting":
                return list(granting(arguments["policy"], Need(*arguments["need"])))
            case "grants":
                return sorted(self.grants)
            case "calls":
                return [{"key": key, **it} for key, action, it in self.calls if action == arguments["action"]]
            case "fail_next":
                self.next_failures.append(arguments["reason"])
            case "free_plan":
                self.is_on_free_plan = True
            case "optimizing":
                self.optimizing = arguments["seconds"]
            case "role":
                self.role_lasts = arguments["lasts"]
            case "tag":
                (self.nodes.get(arguments["name"]) or self.volumes[arguments["name"]]).tags = arguments["tags"]
            case _:
                return super().command(name, arguments)
        return None


def _denial(service: str, message: str) -> Refused:
    if service == "ec2":
        return Refused("UnauthorizedOperation", f"{message}. Encoded authorization failure message: 4GIOHlTk", 403)
    return Refused("AccessDeniedException", message)
