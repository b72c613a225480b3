"""One trial's HTTP server: on loopback, with everything behind a random token in the path."""

import secrets
import selectors
import socket
import threading
import traceback
from contextlib import suppress
from http import HTTPStatus
from typing import Self

import httptools

from replays.engine.trial_server.http import (
    MAX_BODY_BYTES,
    AgentRequest,
    BadRequest,
    Service,
    ServiceResponse,
    Upgrade,
    error_response,
)
from replays.engine.trial_server.log import Fault, TrialLog


class TrialServer:
    """On httptools, since http.server spends longer on a request's headers than a tool call may take."""

    def __init__(self, log: TrialLog) -> None:
        self.services: dict[str, Service] = {}
        self._log = log
        self._token = secrets.token_hex(16)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self._connections: set[socket.socket] = set()
        self._closing, self._close = socket.socketpair()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/{self._token}"

    def __enter__(self) -> Self:
        self._accepting.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._close.close()
        self._accepting.join()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with self._listener, self._closing, selectors.DefaultSelector() as selector:
            selector.register(self._listener, selectors.EVENT_READ)
            selector.register(self._closing, selectors.EVENT_READ)
            while all(key.fileobj is self._listener for key, _ in selector.select()):
                with suppress(OSError):
                    connection, _ = self._listener.accept()
                    self._connections.add(connection)
                    threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError, httptools.HttpParserError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while received := _Received.read(connection):
                answer = self._answer(received)
                if not isinstance(answer, ServiceResponse):
                    answer(connection)
                    break
                _send(connection, answer)
                if not received.keep_alive:
                    break
        self._connections.discard(connection)

    def _answer(self, received: "_Received") -> ServiceResponse | Upgrade:
        target, _, query = received.url.decode("latin-1").partition("?")
        _, token, name, path = [*target.split("/", 3), "", "", ""][:4]
        if not secrets.compare_digest(token.encode(), self._token.encode()) or name not in self.services:
            return error_response(404, "not_found", "Use the address that the trial put in the environment.")
        if len(received.body) > MAX_BODY_BYTES:
            return error_response(413, "too_large", f"Send at most {MAX_BODY_BYTES // 2**20} MiB.")
        body = bytes(received.body)
        request = AgentRequest(
            received.method, path.strip("/"), query, received.headers, body, received.connection
        )
        try:
            return self.services[name](request)
        except BadRequest as bad:
            return error_response(400, "bad_request", str(bad))
        except Exception as error:
            fault = Fault.of_harness(error)
            self._log.add("harness_error", traceback=traceback.format_exc())
            self._log.spoil(fault)
            return error_response(500, fault.code, fault.message)


class _Received:
    def __init__(self, connection: socket.socket) -> None:
        self.method, self.url, self.body = "", b"", bytearray()
        self.headers: dict[str, str] = {}
        self.complete = self.keep_alive = False
        self.connection = connection
        self._parser = httptools.HttpRequestParser(self)

    @classmethod
    def read(cls, connection: socket.socket) -> Self | None:
        """None when the client has gone. A body past the limit is left unread."""
        received, size = cls(connection), 0
        while not received.complete:
            size += len(data := connection.recv(2**16))
            if not data or size > 2 * MAX_BODY_BYTES:
                return None
            with suppress(httptools.HttpParserUpgrade):
                received._parser.feed_data(data)
            if len(received.body) > MAX_BODY_BYTES:
                received.keep_alive = False
                break
        return received

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        self.method, self.keep_alive = self._parser.get_method().decode(), self._parser.should_keep_alive()
        if self.headers.get("expect", "").lower() == "100-continue":
            self.connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.complete = True


def _send(connection: socket.socket, response: ServiceResponse) -> None:
    body, status = response.body, response.status
    phrase = HTTPStatus(status).phrase if status in _KNOWN else "Unknown"
    framing = f"Content-Length: {len(body)}" if isinstance(body, bytes) else "Transfer-Encoding: chunked"
    lines = [f"HTTP/1.1 {status} {phrase}", framing, *map(": ".join, response.headers.items()), "", ""]
    head = "\r\n".join(lines).encode("latin-1")
    if isinstance(body, bytes):
        connection.sendall(head + body)
        return
    connection.sendall(head)
    for chunk in filter(None, body):
        connection.sendall(b"%x\r\n%b\r\n" % (len(chunk), chunk))
    connection.sendall(b"0\r\n\r\n")


_KNOWN = frozenset(HTTPStatus)
