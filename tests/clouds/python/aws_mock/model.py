"""Reading requests and writing replies by AWS's published models, as botocore ships them."""

import gzip
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import botocore
from botocore.model import ServiceModel
from botocore.serialize import create_serializer
from botocore.utils import percent_encode_sequence
from botocore.validate import ParamValidator
from mockcloud import Json, Reply, Request, require

VERSIONS = {"ec2": "2016-11-15", "sts": "2011-06-15", "pricing": "2017-10-15", "cloudformation": "2010-05-15"}
REQUEST_ID = "59dbff89-35bd-4eac-99ed-be587example"


class Refused(Exception):
    """An error that AWS itself would answer with."""

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        self.code, self.message, self.status = code, message, status


class Api:
    def __init__(self, name: str) -> None:
        path = Path(botocore.__file__).parent / "data" / name / VERSIONS[name] / "service-2.json.gz"
        self.name = name
        self.model = ServiceModel(json.loads(gzip.decompress(path.read_bytes())), name)
        self.protocol = {"ec2": "ec2", "pricing": "json"}.get(name, "query")

    def read(self, request: Request) -> tuple[str, Json]:
        """The action and its parameters, provided that botocore would send just this request for them."""
        require((request.method, request.target) == ("POST", "/"), "every call is a POST to /")
        if self.protocol == "json":
            operation = self.model.operation_model(request.headers["x-amz-target"].partition(".")[2])
            parameters = request.json()
        else:
            form = request.form()
            operation = self.model.operation_model(form["Action"])
            parameters = _decode(operation.input_shape, form, "") or {}
        report = ParamValidator().validate(parameters, operation.input_shape)
        require(not report.has_errors(), report.generate_report())
        _check_bounds(operation.input_shape, parameters)

        expected = create_serializer(self.protocol, include_validation=False).serialize_to_request(
            parameters, operation
        )
        for name, value in expected["headers"].items():
            require(request.headers.get(name.lower()) == value, f"botocore sends {name}: {value}")
        if self.protocol == "json":
            require(json.loads(expected["body"]) == parameters, f"botocore sends {expected['body']}")
        else:
            difference = set(percent_encode_sequence(expected["body"]).split("&")) ^ set(
                request.body.decode().split("&")
            )
            require(not difference, f"the form differs from botocore's in {sorted(difference)}")
        return operation.name, parameters

    def reply(self, action: str, result: Json) -> Reply:
        if self.protocol == "json":
            return Reply.json(result)
        members = _encode(self.model.operation_model(action).output_shape, result) if result else ""
        if self.protocol == "query":
            content = f"<{action}Result>{members}</{action}Result>"
        else:
            content = f"\n  <requestId>{REQUEST_ID}</requestId>{members or '<return>true</return>'}"
        namespace = f"http://{self.name}.amazonaws.com/doc/{VERSIONS[self.name]}/"
        return _xml(200, f'<{action}Response xmlns="{namespace}">{content}</{action}Response>')

    def refusal(self, refused: Refused) -> Reply:
        if self.protocol == "json":
            return Reply.json({"__type": refused.code, "Message": refused.message}, refused.status)
        error = f"<Error><Code>{refused.code}</Code><Message>{escape(refused.message)}</Message></Error>"
        if self.protocol == "query":
            return _xml(refused.status, f"<ErrorResponse>{error}<RequestId>{REQUEST_ID}</RequestId></ErrorResponse>")
        return _xml(refused.status, f"<Response><Errors>{error}</Errors><RequestID>{REQUEST_ID}</RequestID></Response>")


def _xml(status: int, document: str) -> Reply:
    return Reply(status, f'<?xml version="1.0" encoding="UTF-8"?>\n{document}'.encode(), {"Content-Type": "text/xml"})


def _decode(shape: Any, form: dict[str, str], key: str) -> Any:
    """What the form holds under `key`, or None. A field that the model lacks is missed, and so shows as a difference."""
    if shape.type_name in ("structure", "list"):
        prefix = f"{key}." if key else ""
        form = {name: value for name, value in form.items() if name.startswith(prefix)}
        if not form:
            return None
        if shape.type_name == "list":
            # Every service but EC2 puts this word before an item's number.
            prefix += "member." * any(name.startswith(f"{prefix}member.") for name in form)
            items = (_decode(shape.member, form, f"{prefix}{number}") for number in range(1, len(form) + 1))
            return [item for item in items if item is not None]
        members = {name: _decode(it, form, prefix + _field(name, it)) for name, it in shape.members.items()}
        return {name: value for name, value in members.items() if value is not None}
    if key not in form:
        return None
    if shape.type_name == "boolean":
        return form[key] == "true"
    return int(form[key]) if shape.type_name in ("integer", "long") else form[key]


def _field(name: str, shape: Any) -> str:
    location = shape.serialization.get("name", name)
    return str(shape.serialization.get("queryName", location[0].upper() + location[1:]))


def _check_bounds(shape: Any, value: Any) -> None:
    """Checks what botocore leaves to the service: enumerations and maximums."""
    if shape.type_name == "structure":
        for name, member in value.items():
            _check_bounds(shape.members[name], member)
    elif shape.type_name == "list":
        for item in value:
            _check_bounds(shape.member, item)
    # New instance types go on sale before the model lists them.
    elif shape.type_name == "string" and shape.enum and shape.name != "InstanceType":
        require(value in shape.enum, f"{value} is not a {shape.name}")
    elif "max" in shape.metadata:
        require(
            (len(value) if isinstance(value, str) else value) <= shape.metadata["max"], f"{shape.name} is too large"
        )


def _encode(shape: Any, value: Any) -> str:
    """Members go in the model's order and under its names, so a misspelt one is an error here."""
    if shape.type_name == "structure":
        require(value.keys() <= shape.members.keys(), f"{shape.name} lacks {value.keys() - shape.members.keys()}")
        present = ((name, it) for name, it in shape.members.items() if value.get(name) is not None)
        return "".join(_element(it, name, value[name]) for name, it in present)
    if shape.type_name == "list":
        return "".join(_element(shape.member, "member", item) for item in value)
    if shape.type_name == "timestamp":
        return datetime.fromtimestamp(value, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return str(value).lower() if isinstance(value, bool) else escape(str(value))


def _element(shape: Any, name: str, value: Any) -> str:
    tag, content = shape.serialization.get("name", name), _encode(shape, value)
    return f"\n  <{tag}>{content}</{tag}>" if content else f"\n  <{tag}/>"
