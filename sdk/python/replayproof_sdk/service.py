"""Requests to the trial's tool service, over kept connections.

The service is on loopback and always sends Content-Length, so a socket is client enough. No proxy is
consulted, and nothing is sent twice: a repeated write would be counted twice.
"""

import _socket
import os
import sys

from replayproof_sdk.errors import ServiceError
from replayproof_sdk.jsontext import dumps, loads

TYPE_CHECKING = False
if TYPE_CHECKING:
    import socket
    from typing import Any

URL_VARIABLE = "REPLAYPROOF_TOOLS_URL"
TIMEOUT_VARIABLE = "REPLAYPROOF_TOOLS_TIMEOUT_SECONDS"
# A simulated answer waits for a model.
CALL_SECONDS = 600.0
ANNOUNCE_SECONDS = 5.0
MAX_HEAD_BYTES = 2**16


class Service:
    def __init__(self, url: str) -> None:
        self.url = url
        self.announced: set[str] = set()
        # Those of them that the trial takes for writes.
        self.writes: set[str] = set()
        # A connection is in no list while in use. `pop` and `append` are atomic, so there is no lock.
        self._idle: list[_socket.socket] = []
        self._idle_async: list[socket.socket] = []
        self.timeout = _timeout()

    def post(self, route: str, document: object, timeout: float | None) -> "dict[str, Any]":
        address, request = self._request(route, document)
        connection, answer = _take(self._idle), _Answer()
        try:
            if fresh := connection is None:
                connection = _socket.socket(_family(address))
            assert connection is not None
            if connection.gettimeout() != timeout:
                connection.settimeout(timeout)
            if fresh:
                connection.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)
                connection.connect(address)
            connection.sendall(request)
            while not answer.feed(connection.recv(2**16)):
                pass
            if answer.keep_alive:
                self._idle.append(connection)
                connection = None
        except OSError as error:
            raise _unreachable(error) from error
        finally:
            if connection is not None:
                connection.close()
        return answer.document()

    async def post_async(self, route: str, document: object, timeout: float | None) -> "dict[str, Any]":
        if (loop := running_loop()) is None:
            if trio := sys.modules.get("trio"):
                found: dict[str, Any] = await trio.to_thread.run_sync(self.post, route, document, timeout)
                return found
            return self.post(route, document, timeout)
        import asyncio
        import socket

        address, request = self._request(route, document)
        connection, answer = _take(self._idle_async), _Answer()
        try:
            async with asyncio.timeout(timeout):
                if connection is None:
                    connection = socket.socket(_family(address))
                    connection.setblocking(False)
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    await loop.sock_connect(connection, (address[0].decode(), address[1]))
                await loop.sock_sendall(connection, request)
                while not answer.feed(await loop.sock_recv(connection, 2**16)):
                    pass
            if answer.keep_alive:
                self._idle_async.append(connection)
                connection = None
        except OSError as error:
            raise _unreachable(error) from error
        finally:
            if connection is not None:
                connection.close()
        return answer.document()

    def announce(self) -> None:
        """Never fails: a tool that the service has not heard of gives no pass, which is the safe side."""
        names = _wrapped - self.announced
        try:
            if names:
                answer = self.post("wrapped", {"tools": sorted(names)}, min(self.timeout, ANNOUNCE_SECONDS))
                self.writes.update(answer.get("writes") or ())
        except ServiceError:
            return
        self.announced |= names

    def disconnect(self) -> None:
        while connection := _take(self._idle) or _take(self._idle_async):
            connection.close()

    __del__ = disconnect

    def _request(self, route: str, document: object) -> tuple[tuple[bytes, int], bytes]:
        authority, _, path = self.url.removeprefix("http://").partition("/")
        host, _, port = authority.rpartition(":")
        if not (self.url.startswith("http://") and host and port.isdecimal() and int(port) < 2**16):
            raise ServiceError(
                f"{URL_VARIABLE} is not a tool service's address. `replayproof run` sets it; "
                "unset it everywhere else.",
                "bad_address",
            )
        # A lone surrogate becomes its own JSON escape.
        body = dumps(document).encode(errors="backslashreplace")
        head = (
            f"POST {f'/{path}'.rstrip('/')}/{route} HTTP/1.1\r\nHost: {authority}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        # The host is bytes, since text would import the IDNA codec.
        return (host.strip("[]").encode(), int(port)), head.encode() + body


class _Answer:
    def __init__(self) -> None:
        self.keep_alive = False
        self._data = bytearray()
        self._status = 0
        self._length: int | None = None

    def feed(self, data: bytes) -> bool:
        """True once the answer is whole."""
        if not data:
            raise ConnectionError("it closed the connection")
        self._data += data
        if self._length is None:
            if (end := self._data.find(b"\r\n\r\n")) < 0:
                if len(self._data) > MAX_HEAD_BYTES:
                    raise bad_answer("is not HTTP")
                return False
            head = self._data[: end + 2].lower()
            length = head.partition(b"\r\ncontent-length:")[2].partition(b"\r\n")[0].strip()
            if not (head.startswith(b"http/1.") and head[9:12].isdigit() and length[:20].isdigit()):
                raise bad_answer("is not HTTP with a Content-Length")
            self._status, self._length = int(head[9:12]), int(length[:20])
            self.keep_alive = head.startswith(b"http/1.1") and b"\r\nconnection: close" not in head
            del self._data[: end + 4]
        if len(self._data) > self._length:
            raise bad_answer("is longer than it says")
        return len(self._data) == self._length

    def document(self) -> "dict[str, Any]":
        try:
            document = loads(self._data.decode())
        except (ValueError, RecursionError):
            document = None
        if not isinstance(document, dict):
            raise bad_answer(f"(HTTP {self._status}) is not a JSON object")
        if self._status == 200:
            return document
        if isinstance(error := document.get("error"), dict) and "message" in error:
            raise ServiceError(str(error["message"]), str(error.get("code", "refused")))
        raise bad_answer(f"is HTTP {self._status}")


_wrapped: set[str] = set()
_current: Service | None = None


def current() -> Service:
    """Follows the variable, which a forked worker sets anew. Once it is removed, the last address stands."""
    global _current
    url, service = os.environ.get(URL_VARIABLE), _current
    if service is None or (url and url != service.url):
        service = _current = Service(url or "")
        service.announce()
    return service


def announce(name: str) -> set[str]:
    """Returns the wrapped tools that write."""
    service = current()
    _wrapped.add(name)
    service.announce()
    return service.writes


def running_loop() -> "Any":
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio and asyncio.get_running_loop()
    except RuntimeError:
        return None


def bad_answer(problem: str) -> ServiceError:
    return ServiceError(f"The tool service's answer {problem}. Check that {URL_VARIABLE} is this trial's.")


def _unreachable(error: OSError) -> ServiceError:
    if isinstance(error, TimeoutError):
        message = f"The tool service did not answer in time. To wait longer, set {TIMEOUT_VARIABLE}."
        return ServiceError(message, "timed_out")
    return ServiceError(
        f"The tool service cannot be reached ({error}). Outside `replayproof run`, unset {URL_VARIABLE}.",
        "unreachable",
    )


def _timeout() -> float:
    try:
        seconds = float(os.environ.get(TIMEOUT_VARIABLE) or CALL_SECONDS)
    except ValueError:
        seconds = 0
    if not 0 < seconds <= 86_400:
        raise ServiceError(f"Set {TIMEOUT_VARIABLE} to a number above 0, up to 86400.", "bad_timeout")
    return seconds


def _family(address: tuple[bytes, int]) -> int:
    return _socket.AF_INET6 if b":" in address[0] else _socket.AF_INET


def _take(idle: "list[Any]") -> "Any":
    try:
        return idle.pop()
    except IndexError:
        return None


def _after_fork() -> None:
    # Sharing the parent's connections would hand one process the other's answers.
    if _current is not None:
        _current.disconnect()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
