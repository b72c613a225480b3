"""Socket Mode: one WebSocket from the app. Imported when an app first connects."""

import json
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress

from wsproto import ConnectionType, WSConnection
from wsproto.events import AcceptConnection, CloseConnection, Event, Ping, TextMessage
from wsproto.utilities import LocalProtocolError, RemoteProtocolError

from replays.engine.slack.web_api import MAX_BODY_BYTES
from replays.engine.slack.workspace import APP, Document
from replays.engine.trial_server.http import AgentRequest, BadRequest


class AppSocket:
    def __init__(self, request: AgentRequest) -> None:
        self._protocol = WSConnection(ConnectionType.SERVER)
        self._connection: socket.socket | None = None
        # Events are sent from the trial's thread, and pongs from the connection's.
        self._lock = threading.Lock()
        headers = [(name.encode("latin-1"), text.encode("latin-1")) for name, text in request.headers.items()]
        try:
            self._protocol.initiate_upgrade_connection(headers, "/")
        except RemoteProtocolError as error:
            raise BadRequest(f"Open this address as a WebSocket ({error}).") from None

    def accept(self, connection: socket.socket) -> None:
        self._connection = connection
        self._send(AcceptConnection())
        self.send({"type": "hello", "num_connections": 1, "connection_info": {"app_id": APP}})

    def send(self, document: Document) -> None:
        self._send(TextMessage(json.dumps(document)))

    def _send(self, event: Event) -> None:
        # An app that has gone is noticed by the thread that reads, and by its silence.
        with self._lock, suppress(OSError, LocalProtocolError):
            if self._connection:
                self._connection.sendall(self._protocol.send(event))

    def acknowledgements(self) -> Iterator[str]:
        """The ids of the envelopes that the app acknowledges, until it goes."""
        text = ""
        while self._connection and len(text) <= MAX_BODY_BYTES and (data := self._connection.recv(2**16)):
            with self._lock:
                self._protocol.receive_data(data)
                events = list(self._protocol.events())
            for event in events:
                if isinstance(event, Ping | CloseConnection):
                    self._send(event.response())
                if isinstance(event, CloseConnection):
                    return
                if isinstance(event, TextMessage):
                    text += event.data
                    if event.message_finished:
                        with suppress(ValueError, LookupError, TypeError, RecursionError):
                            yield str(json.loads(text)["envelope_id"])
                        text = ""
