"""Routes and validates by Google's discovery documents. It is stricter than the service, which skips unknown fields."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from mockcloud import Json, Request, Violation, published_model, require

TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "boolean": (bool,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
}


@dataclass(frozen=True)
class Parsed:
    """A request that the model allows."""

    method: str
    """The method's id, such as compute.instances.insert."""
    parameters: dict[str, str]
    body: Json


class Model:
    def __init__(self, file: str, method_ids: Iterable[str]) -> None:
        self.document = published_model(file)
        self.methods = {name: self._method(name) for name in method_ids}

    def _method(self, name: str) -> Json:
        _, *resources, method = name.split(".")
        holder = self.document
        for resource in resources:
            holder = holder["resources"][resource]
        return dict(holder["methods"][method])

    def read(self, request: Request) -> Parsed | None:
        for name, method in self.methods.items():
            template = f"/{self.document['servicePath']}{method['path']}"
            pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", re.sub(r"\{\+(\w+)\}", r"(?P<\1>.+)", template))
            if request.method == method["httpMethod"] and (found := re.fullmatch(pattern, request.path)):
                in_path = {key: unquote(value) for key, value in found.groupdict().items()}
                self._check_parameters(method, in_path, request.query)
                return Parsed(name, in_path | request.query, self._body(method, request))
        return None

    def _check_parameters(self, method: Json, in_path: dict[str, str], query: dict[str, str]) -> None:
        known = self.document["parameters"] | method["parameters"]
        for key in query:
            require(known.get(key, {}).get("location") == "query", f"{method['id']} has no query parameter {key}")
        given = in_path | query
        for key, parameter in known.items():
            require(key in given or not parameter.get("required"), f"{method['id']} needs {key}")
            if key in given:
                require(re.fullmatch(parameter.get("pattern", ".*"), given[key]), f"{key} cannot be {given[key]}")

    def _body(self, method: Json, request: Request) -> Json:
        require(request.method == "GET" or "content-length" in request.headers, "411 Length Required")
        if "request" not in method:
            require(not request.body, f"{method['id']} takes no body")
            return {}
        require(request.headers.get("content-type") == "application/json", "the body is not marked as JSON")
        self._check(request.json(), method["request"], "body", method["id"])
        return request.json()

    def reply(self, parsed: Parsed, document: Json) -> Json:
        """Validates the mock's own reply against the model, and cuts it down to the `fields` that were asked for."""
        schema = self.methods[parsed.method]["response"]
        self._check(document, schema, "the mock's reply", None)
        fields = parsed.parameters.get("fields")
        return dict(self._select(document, schema, fields)) if fields else document

    def _resolve(self, schema: Json) -> Json:
        return dict(self.document["schemas"][schema["$ref"]]) if "$ref" in schema else schema

    def _select(self, value: Any, schema: Json, fields: str) -> Any:
        schema = self._resolve(schema)
        if schema["type"] == "array":
            return [self._select(item, schema["items"], fields) for item in value]
        selected = {}
        for key, inner in re.findall(r"(\w+)(?:\(([\w,]+)\))?", fields):
            require(key in schema["properties"], f"no field {key} to select")
            if key in value:
                selected[key] = self._select(value[key], schema["properties"][key], inner) if inner else value[key]
        return selected

    def _check(self, value: Any, schema: Json, place: str, sent_to: str | None) -> None:
        require(not (sent_to and schema.get("readOnly")), f"{place} is for output only")
        schema = self._resolve(schema)
        require(type(value) in TYPES[schema["type"]], f"{place} is not a {schema['type']}: {value!r}")
        if isinstance(value, str):
            pattern = r"-?\d+" if schema.get("format") in ("int64", "uint64") else schema.get("pattern", "(?s).*")
            require(re.fullmatch(pattern, value) and value in schema.get("enum", [value]), f"{place} is {value!r}")
        elif isinstance(value, list):
            for index, item in enumerate(value):
                self._check(item, schema["items"], f"{place}[{index}]", sent_to)
        elif isinstance(value, dict):
            properties = schema.get("properties", {})
            for key, field in properties.items():
                is_required = sent_to in field.get("annotations", {}).get("required", [])
                require(key in value or not is_required, f"{place} lacks {key}")
            for key, item in value.items():
                if not (field := properties.get(key, schema.get("additionalProperties"))):
                    raise Violation(f"{place} has no field {key}")
                self._check(item, field, f"{place}.{key}", sent_to)
