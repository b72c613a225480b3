"""Asks the trial before the agent connects anywhere else, since the trial cannot see such a call fail."""

import ipaddress
import socket
import sys
from typing import Any
from urllib.parse import urlsplit

from replayproof_sdk.errors import ServiceError
from replayproof_sdk.service import ANNOUNCE_SECONDS, ToolServiceClient


def watch_connections(url: str) -> None:
    trial = urlsplit(url)
    # A connection names only an address, so its port ties it to the allowed name that was looked up before.
    looked_up_ports: set[str] = set()

    def ask(host: str, port: str) -> None:
        try:
            ToolServiceClient(url).post("connect", {"host": host, "port": port}, ANNOUNCE_SECONDS)
        except ServiceError as error:
            raise ConnectionRefusedError(str(error)) from None

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        # A look-up that fails never leads to a connection, so it counts as the attempt.
        if event == "socket.getaddrinfo" and _is_remote_name(host := _text(arguments[0])):
            ask(host, port := _text(arguments[1]))
            looked_up_ports.add(port)
        elif event == "socket.connect" and _is_tcp(arguments[0]):
            host, port = map(_text, arguments[1][:2])
            if (host, port) != (trial.hostname, str(trial.port)) and port not in looked_up_ports:
                ask(host, port)

    sys.addaudithook(audit)


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value or "")


def _is_tcp(connection: socket.socket) -> bool:
    return connection.family in (socket.AF_INET, socket.AF_INET6) and connection.type == socket.SOCK_STREAM


def _is_remote_name(host: str) -> bool:
    """Servers look up addresses and local names in order to listen, so those count only once connected to."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host not in ("", "localhost", socket.gethostname())
    return False
