"""Admission control: the ASGI app in front of all others. What does not fit gets a 503 and Retry-After.

Each kind of request has its own share of the threads, so that none can starve another. A body is received
before its request takes a thread, so a slow sender holds none, and all bodies together have a limit.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from io import BytesIO
from typing import Any

from django.conf import settings
from django.core.exceptions import SuspiciousOperation
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest

from portal.runs import otlp
from portal.site.errors import refusal_response
from portal.site.mcp import asgi
from portal.site.middleware import content_security_policy
from portal.traces.limits import MAX_UPLOAD_BYTES
from portal.traces.otlp import MAX_BODY_BYTES
from replayproof.common.refusals import Refusal

TRACES_PATH = "/v1/traces"
# More would only share the same interpreter, and each may unpack a body of the largest size.
TRACES_THREADS = 4
HEALTH_THREADS = 2
MOST_WAITING = 256
LONGEST_WAIT_SECONDS = 10
# Of the bodies in one lane. Room for two of the largest.
MOST_HELD_BYTES = 2 * max(MAX_BODY_BYTES, MAX_UPLOAD_BYTES)
LONGEST_SILENCE_SECONDS = 30

Message = dict[str, Any]


def overloaded() -> Refusal:
    message = "The server has more requests than it can take, so nothing was done. Send this again shortly."
    return Refusal("overloaded", message, 503)


class RequestPool:
    """Only the event loop touches it."""

    def __init__(self, threads: int) -> None:
        self.threads = asyncio.Semaphore(threads)
        self.waiting = 0
        self.held_bytes = 0

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        if self.waiting >= MOST_WAITING:
            raise overloaded()
        self.waiting += 1
        try:
            async with asyncio.timeout(LONGEST_WAIT_SECONDS):
                await self.threads.acquire()
        except TimeoutError:
            raise overloaded() from None
        finally:
            self.waiting -= 1
        try:
            yield
        finally:
            self.threads.release()


class BufferedBody:
    """A request's body, counted against its lane until `release`."""

    def __init__(self, lane: RequestPool, receive: Any) -> None:
        self.lane, self.receive = lane, receive
        self.messages: deque[Message] = deque()
        self.size = 0

    async def arrives(self, limit: int) -> bool:
        """False if the sender hung up. Stops once past the limit, which is enough for the app to refuse."""
        while self.size <= limit:
            try:
                async with asyncio.timeout(LONGEST_SILENCE_SECONDS):
                    message = await self.receive()
            except TimeoutError:
                advice = (
                    f"The body stopped for {LONGEST_SILENCE_SECONDS} s, so nothing was done. Send it again."
                )
                raise Refusal("request_timeout", advice, 408) from None
            if message["type"] == "http.disconnect":
                return False
            size = len(message.get("body", b""))
            if self.lane.held_bytes + size > MOST_HELD_BYTES:
                raise overloaded()
            self.size += size
            self.lane.held_bytes += size
            self.messages.append(message)
            if not message.get("more_body"):
                break
        return True

    async def receive_again(self) -> Any:
        return self.messages.popleft() if self.messages else await self.receive()

    def release(self) -> None:
        self.lane.held_bytes -= self.size
        self.size = 0
        self.messages.clear()


class AdmissionControl:
    def __init__(self, app: Any, threads: int) -> None:
        self.app = app
        self.traces, self.health = RequestPool(TRACES_THREADS), RequestPool(HEALTH_THREADS)
        # A write may wait for a judge or for the database's lock, while reads go on.
        reading = threads // 4
        self.reads, self.writes = (
            RequestPool(reading),
            RequestPool(threads - reading - TRACES_THREADS - HEALTH_THREADS),
        )

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        lane, headers = self._lane(scope), dict(scope["headers"])
        body, limit = BufferedBody(lane, receive), body_limit(scope["path"], headers)
        try:
            # The app refuses a body that is declared too large, unread.
            if int(headers.get(b"content-length", 0)) > limit or await body.arrives(limit):
                async with lane.turn():
                    await self.app(scope, body.receive_again, send)
        except Refusal as refusal:
            body.release()
            await _refuse(scope, send, refusal)
        finally:
            body.release()

    def _lane(self, scope: dict[str, Any]) -> RequestPool:
        if scope["path"] == TRACES_PATH:
            return self.traces
        if scope["path"] in ("/healthz", "/healthz/strict", "/metrics"):
            return self.health
        return self.reads if scope["method"] in ("GET", "HEAD") else self.writes


def body_limit(path: str, headers: dict[bytes, bytes]) -> int:
    if path == TRACES_PATH:
        return MAX_BODY_BYTES
    if headers.get(b"content-type", b"").lower().startswith(b"multipart/form-data"):
        return MAX_UPLOAD_BYTES
    return settings.DATA_UPLOAD_MAX_MEMORY_SIZE


async def _refuse(scope: dict[str, Any], send: Any, refusal: Refusal) -> None:
    """In the form that the address's own refusals have. It needs no thread and no database."""
    if scope["path"] in asgi.PATHS:
        await asgi.refuse(send, refusal, {})
        return
    request: HttpRequest
    try:
        request = ASGIRequest(scope, BytesIO())
    except (ValueError, SuspiciousOperation):
        request = ASGIRequest(scope | {"headers": [], "query_string": b""}, BytesIO())
    answer = otlp.refuse if scope["path"] == TRACES_PATH else refusal_response
    response = content_security_policy(lambda asked: answer(asked, refusal))(request)
    response["Content-Length"] = len(response.content)
    headers = [(name.encode(), value.encode()) for name, value in response.items()]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.content})
