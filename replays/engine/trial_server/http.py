"""The requests and responses that a trial's services see. It imports no web library."""

import json
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import Transport

MAX_BODY_BYTES = 64 * 2**20
MAX_WEBSOCKET_MESSAGE_BYTES = 2**20


class BadRequest(Exception):
    """Raised by a service to answer HTTP 400 with this message."""


@dataclass(slots=True)
class AgentRequest:
    method: str
    # What follows the token and the service's name, still percent-encoded and with no leading slash.
    path: str
    query: str = ""
    # The names are in lower case.
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    is_websocket: bool = False
    connection: "Transport | None" = None

    def is_disconnected(self) -> bool:
        return self.connection is not None and self.connection.is_closing()

    def json(self) -> dict[str, Any]:
        if not isinstance(document := json_or_none(self.body), dict):
            raise BadRequest("The body must be a JSON object.")
        return document


@dataclass(slots=True)
class ServiceResponse:
    # A generator is sent chunk by chunk, and is always closed. If it raises ConnectionAbortedError, the
    # connection is dropped, so the agent can tell that the body is incomplete.
    body: bytes | Generator[bytes, None, None] = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class AgentWebSocket:
    # Returns at once, from any thread. A message to an agent that has disconnected is dropped.
    send: Callable[[str], None]
    # The agent's text messages. The iterator blocks, and ends when the connection does.
    messages: Iterator[str]


# A service accepts a WebSocket by returning one of these in place of a response.
WebSocketHandler = Callable[[AgentWebSocket], None]
Service = Callable[[AgentRequest], ServiceResponse | WebSocketHandler]


def json_or_none(text: Any) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def json_object(text: str | bytes) -> dict[str, Any]:
    """Returns an empty object if the text is anything but a JSON object."""
    document = json_or_none(text)
    return document if isinstance(document, dict) else {}


def json_response(document: Any, status: int = 200) -> ServiceResponse:
    return ServiceResponse(json.dumps(document).encode(), status, {"Content-Type": "application/json"})


def error_response(status: int, code: str, message: str) -> ServiceResponse:
    return json_response({"error": {"code": code, "message": message}}, status)
