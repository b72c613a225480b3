"""Talks to the trial's tool service on loopback.

No proxy is used, and no request is ever sent twice, because a repeated write would be counted twice.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

from replayproof_sdk.errors import ServiceError

URL_VARIABLE = "REPLAYPROOF_TOOLS_URL"
TIMEOUT_VARIABLE = "REPLAYPROOF_TOOLS_TIMEOUT_SECONDS"
# This is long because a simulated answer waits for a model.
CALL_SECONDS = 600.0
ANNOUNCE_SECONDS = 5.0
_HEADERS = {"Content-Type": "application/json", "User-Agent": "replayproof-sdk"}


class ToolServiceClient:
    def __init__(self, url: str) -> None:
        self.url = url
        # The wrapped tools that the service has been told of, and those of them that it treats as writes.
        self.announced: set[str] = set()
        self.writes: set[str] = set()
        # A connection is not in this list while in use. `pop` and `append` are atomic, so there is no lock.
        self._idle: list[HTTPConnection] = []
        self.timeout = _timeout()

    def post(self, route: str, document: object, timeout: float | None) -> dict[str, Any]:
        with self._request(route, document, timeout) as connection:
            return _read_answer(connection)

    async def post_async(self, route: str, document: object, timeout: float | None) -> dict[str, Any]:
        """Like `post`, but lets other tasks run until the answer begins to arrive."""
        if (loop := running_loop()) is None:
            if trio := sys.modules.get("trio"):
                found: dict[str, Any] = await trio.to_thread.run_sync(self.post, route, document, timeout)
                return found
            return self.post(route, document, timeout)
        import asyncio

        with self._request(route, document, timeout) as connection:
            readable, descriptor = asyncio.Event(), connection.sock.fileno()
            loop.add_reader(descriptor, readable.set)
            try:
                async with asyncio.timeout(timeout):
                    await readable.wait()
            finally:
                loop.remove_reader(descriptor)
            # uvloop leaves a socket that it has watched non-blocking.
            connection.sock.settimeout(timeout)
            return _read_answer(connection)

    def announce(self) -> None:
        """Tells the service which tools are wrapped.

        A failure is ignored. That is safe, because a trial cannot pass with a tool that it was not told of.
        """
        names = _wrapped - self.announced
        try:
            if names:
                answer = self.post("wrapped", {"tools": sorted(names)}, min(self.timeout, ANNOUNCE_SECONDS))
                self.writes.update(answer.get("writes") or ())
        except ServiceError:
            return
        self.announced |= names

    def disconnect(self) -> None:
        while self._idle:
            self._idle.pop().close()

    __del__ = disconnect

    @contextmanager
    def _request(self, route: str, document: object, timeout: float | None) -> Iterator[HTTPConnection]:
        """Sends a request, and yields the connection to read its answer from.

        After any error or cancellation the connection is closed, so that no later call can get this answer.
        """
        host, port, path = self._address()
        # A lone surrogate becomes its own JSON escape.
        body = json.dumps(document, ensure_ascii=False).encode(errors="backslashreplace")
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = HTTPConnection(host, port)
        try:
            connection.timeout = timeout
            if connection.sock:
                connection.sock.settimeout(timeout)
            connection.request("POST", f"{path}/{route}", body, _HEADERS)
            yield connection
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError):
                raise _unreachable(error) from error
            if isinstance(error, HTTPException):
                raise bad_answer("is cut short or is not HTTP") from error
            raise
        self._idle.append(connection)

    def _address(self) -> tuple[str, int, str]:
        try:
            url = urlsplit(self.url)
            if url.scheme == "http" and url.hostname and url.port is not None:
                return url.hostname, url.port, url.path.rstrip("/")
        except ValueError:
            pass
        raise ServiceError(
            f"{URL_VARIABLE} is not a tool service's address. `replayproof run` sets it; "
            "unset it everywhere else.",
            "bad_address",
        )


def _read_answer(connection: HTTPConnection) -> dict[str, Any]:
    response = connection.getresponse()
    try:
        document = json.loads(response.read())
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise bad_answer(f"(HTTP {response.status}) is not a JSON object")
    if response.status == 200:
        return document
    if isinstance(error := document.get("error"), dict) and "message" in error:
        raise ServiceError(str(error["message"]), str(error.get("code", "refused")))
    raise bad_answer(f"is HTTP {response.status}")


_wrapped: set[str] = set()
_current: ToolServiceClient | None = None


def current() -> ToolServiceClient:
    """The client for the variable's address, which a forked worker may change. If unset, the last applies."""
    global _current
    url, service = os.environ.get(URL_VARIABLE), _current
    if service is None or (url and url != service.url):
        service = _current = ToolServiceClient(url or "")
        service.announce()
    return service


def announce(name: str) -> set[str]:
    """Tells the service that this tool is wrapped, and returns the wrapped tools that are writes."""
    service = current()
    _wrapped.add(name)
    service.announce()
    return service.writes


def running_loop() -> Any:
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


def _after_fork() -> None:
    # Sharing the parent's connections would hand one process the other's answers.
    if _current is not None:
        _current.disconnect()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
