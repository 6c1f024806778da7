"""The published model of one of Azure's services."""

import re
from dataclasses import dataclass

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from mockcloud import Json, Request, Violation, published_model, require

_TRANSPORT_HEADERS = {"host", "authorization", "user-agent", "content-length", "accept", "accept-encoding"}


class Model:
    def __init__(self, file: str, content_type: str) -> None:
        self.document, self.content_type = published_model(file), content_type

    def operation_of(self, request: Request) -> "Operation":
        for name, spec in self.document["operations"].items():
            pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", spec["path"].replace("{filePath}", "(?P<filePath>.+)"))
            if request.method == spec["method"] and (found := re.fullmatch(pattern, request.path, re.IGNORECASE)):
                self._check_request(request, spec)
                return Operation(self, name, spec, found.groupdict())
        raise Violation("the model has no such operation")

    def validate(self, document: object, schema: Json, what: str) -> None:
        error = best_match(Draft202012Validator({"$defs": self.document["$defs"], **schema}).iter_errors(document))
        if error:
            raise Violation(f"{what}, at {error.json_path}: {error.message}")

    def _check_request(self, request: Request, spec: Json) -> None:
        require(request.query.get("api-version") == spec["apiVersion"], f"the version should be {spec['apiVersion']}")
        require(set(request.query) <= {*spec["query"], "$skiptoken"}, "a query parameter is not in the model")
        unknown = set(request.headers) - _TRANSPORT_HEADERS - {name.lower() for name in spec["headers"]}
        require(not unknown, f"headers that are not in the model: {unknown}")
        if "body" not in spec:
            require(not request.body, "it takes no body")
            return
        require(request.headers.get("content-type") == self.content_type, f"the body should be {self.content_type}")
        self.validate(request.json(), spec["body"], "the body")


@dataclass(frozen=True)
class Operation:
    model: Model
    name: str
    spec: Json
    parameters: dict[str, str]
    """The parameters in the path."""

    def check_reply(self, status: int, document: Json | None) -> None:
        require(status in self.spec["status"] or "longRunning" in self.spec, f"the mock answers {status}")
        if document and "response" in self.spec:
            self.model.validate(document, self.spec["response"], "the mock's reply")
        if document and "pageItem" in self.spec:
            self.model.validate(document["value"], {"items": self.spec["pageItem"]}, "the mock's reply")
