import json
import socket
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

MAX_BODY_BYTES = 64 * 2**20


@dataclass(slots=True)
class AgentRequest:
    method: str
    # What follows the token and the service's name, with no leading slash.
    path: str
    query: str = ""
    # By lower-case name.
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    connection: socket.socket | None = None

    def hung_up(self) -> bool:
        """Whether the client has stopped waiting for the answer."""
        try:
            return bool(
                self.connection and not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
            )
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def json(self) -> dict[str, Any]:
        try:
            document = json.loads(self.body)
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict):
            raise BadRequest("The body must be a JSON object.")
        return document


@dataclass(slots=True)
class ServiceResponse:
    # An iterator is sent a chunk at a time.
    body: bytes | Iterator[bytes] = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


class BadRequest(Exception):
    pass


# Takes over the connection, handshake included, and returns when it is done with it.
Upgrade = Callable[[socket.socket], None]
Service = Callable[[AgentRequest], ServiceResponse | Upgrade]


def json_response(document: Any, status: int = 200) -> ServiceResponse:
    return ServiceResponse(json.dumps(document).encode(), status, {"Content-Type": "application/json"})


def error_response(status: int, code: str, message: str) -> ServiceResponse:
    return json_response({"error": {"code": code, "message": message}}, status)
