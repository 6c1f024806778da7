"""Requests and replies."""

import json
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, urlsplit

Json = dict[str, Any]


class Violation(Exception):
    """The request breaks the provider's published model, or a rule that no client should break. It fails the test."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise Violation(message)


@dataclass(frozen=True)
class Request:
    method: str
    target: str
    """The path and query, as sent."""
    headers: dict[str, str]
    """The headers, by lower-case name."""
    body: bytes

    @property
    def path(self) -> str:
        return urlsplit(self.target).path

    @property
    def query(self) -> dict[str, str]:
        return _fields(urlsplit(self.target).query)

    def form(self) -> dict[str, str]:
        return _fields(self.body.decode())

    def json(self) -> Json:
        document = json.loads(self.body)
        require(isinstance(document, dict), "the body is not a JSON object")
        return dict(document)


def _fields(text: str) -> dict[str, str]:
    pairs = parse_qsl(text, keep_blank_values=True)
    require(len(pairs) == len(dict(pairs)), f"a parameter is repeated in {text}")
    return dict(pairs)


@dataclass(frozen=True)
class Reply:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)

    @staticmethod
    def json(document: object, status: int = 200, headers: dict[str, str] | None = None) -> "Reply":
        return Reply(status, json.dumps(document).encode(), {"Content-Type": "application/json", **(headers or {})})
