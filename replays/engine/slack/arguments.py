"""A Web API call's arguments, which come as JSON, as a form or in the query."""

import json
import math
from typing import Any
from urllib.parse import parse_qsl

from replays.engine.slack.workspace import Document, SlackError
from replays.engine.world.server import AgentRequest

MAX_BODY_BYTES = 2**20
MAX_DEPTH = 32


def arguments_of(request: AgentRequest) -> Document:
    if len(request.body) > MAX_BODY_BYTES:
        raise SlackError("msg_too_long", f"the twin takes at most {MAX_BODY_BYTES // 2**20} MiB a call")
    given: Document = dict(parse_qsl(request.query, keep_blank_values=True))
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if not request.body:
        return given
    if kind == "application/json":
        document = _parsed(request.body, "invalid_json")
        if not isinstance(document, dict):
            raise SlackError("json_not_object")
        return given | document
    if kind not in ("application/x-www-form-urlencoded", "text/plain"):
        raise SlackError("invalid_post_type" if kind else "missing_post_type")
    try:
        return given | dict(parse_qsl(request.body.decode(), keep_blank_values=True))
    except ValueError:
        raise SlackError("invalid_form_data") from None


def _parsed(text: str | bytes, otherwise: str) -> Any:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        raise SlackError(otherwise) from None
    level = [document]
    for _ in range(MAX_DEPTH):
        holders = [each for each in level if isinstance(each, dict | list)]
        level = [inner for each in holders for inner in (each.values() if isinstance(each, dict) else each)]
    if level:
        raise SlackError(otherwise, f"nested more than {MAX_DEPTH} deep")
    return document


class SlackArguments:
    """Reads each as the type that the method needs: in a form, everything is text."""

    def __init__(self, given: Document) -> None:
        self._given = {name: value for name, value in given.items() if value is not None}

    def __contains__(self, name: str) -> bool:
        return name in self._given

    def text(self, name: str) -> str:
        value = self._given.get(name, "")
        if isinstance(value, dict | list):
            raise SlackError("invalid_arguments", f"must provide a string [json-pointer:/{name}]")
        return str(value)

    def required(self, name: str) -> str:
        if name not in self:
            raise SlackError("invalid_arguments", f"missing required field: {name}")
        return self.text(name)

    def flag(self, name: str) -> bool:
        return self.text(name).lower() in ("1", "true")

    def number(self, name: str, otherwise: str) -> float:
        """Zero when it is absent, as in Slack."""
        try:
            number = float(self.text(name) or 0)
        except ValueError:
            raise SlackError(otherwise) from None
        if not 0 <= number < math.inf:
            raise SlackError(otherwise)
        return number

    def structure(self, name: str, otherwise: str) -> Any:
        value = self._given.get(name)
        return _parsed(value, otherwise) if value and isinstance(value, str) else value

    def objects(self, name: str, otherwise: str) -> list[Document]:
        value = self.structure(name, otherwise) or []
        if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
            raise SlackError(otherwise, f"must provide an array of objects [json-pointer:/{name}]")
        return value
