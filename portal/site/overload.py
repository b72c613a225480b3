"""Admission control: the ASGI app in front of the others, which answers 503 when the server is too busy.

Traces, health checks, reads and writes each have their own pool of the threads, so that none can starve
another. A request's body is received before it takes a thread, so a slow sender holds none. The bodies in a
pool also have a limit on their total size.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from io import BytesIO
from typing import Any

from django.core.exceptions import SuspiciousOperation
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest

from portal.runs import ingest
from portal.site.errors import content_security_policy, refusal_response
from portal.site.mcp import asgi
from portal.site.wsgi import TRACES_PATH, body_limit
from portal.traces.limits import MAX_UPLOAD_BYTES
from portal.traces.otlp import MAX_BODY_BYTES
from replayproof.common.refusals import Refusal

# More threads would only share the same interpreter, and each may unpack a body of the largest size.
TRACES_THREADS = 4
HEALTH_THREADS = 2
MOST_WAITING = 256
LONGEST_WAIT_SECONDS = 10
# The limit on all bodies in one pool, with room for two of the largest.
MOST_HELD_BYTES = 2 * max(MAX_BODY_BYTES, MAX_UPLOAD_BYTES)
LONGEST_SILENCE_SECONDS = 30

Message = dict[str, Any]


def overloaded() -> Refusal:
    message = "The server has more requests than it can take, so nothing was done. Send this again shortly."
    return Refusal("overloaded", message, 503)


class RequestPool:
    """The threads and the waiting requests of one kind. Only the event loop uses it, so it needs no lock."""

    def __init__(self, threads: int) -> None:
        self.threads = asyncio.Semaphore(threads)
        self.waiting = 0
        self.held_bytes = 0

    @asynccontextmanager
    async def thread(self) -> AsyncIterator[None]:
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
    """A request's body, which counts against its pool until `release`."""

    def __init__(self, pool: RequestPool, receive: Any) -> None:
        self.pool, self.receive = pool, receive
        self.messages: deque[Message] = deque()
        self.size = 0

    async def receive_all(self, limit: int) -> bool:
        """False if the sender hung up. It stops past the limit, which is enough for the app to refuse."""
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
            if self.pool.held_bytes + size > MOST_HELD_BYTES:
                raise overloaded()
            self.size += size
            self.pool.held_bytes += size
            self.messages.append(message)
            if not message.get("more_body"):
                break
        return True

    async def receive_again(self) -> Any:
        return self.messages.popleft() if self.messages else await self.receive()

    def release(self) -> None:
        self.pool.held_bytes -= self.size
        self.size = 0
        self.messages.clear()


class AdmissionControl:
    def __init__(self, app: Any, threads: int) -> None:
        self.app = app
        self.traces, self.health = RequestPool(TRACES_THREADS), RequestPool(HEALTH_THREADS)
        # A write may wait for a judge or for the database's lock, while reads go on.
        reading = threads // 4
        self.reads = RequestPool(reading)
        self.writes = RequestPool(threads - reading - TRACES_THREADS - HEALTH_THREADS)

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        pool, headers = self._pool_for(scope), dict(scope["headers"])
        body = BufferedBody(pool, receive)
        limit = body_limit(scope["path"], headers.get(b"content-type", b"").decode("latin-1"))
        try:
            # The app refuses a body that is declared too large, unread.
            if int(headers.get(b"content-length", 0)) > limit or await body.receive_all(limit):
                async with pool.thread():
                    await self.app(scope, body.receive_again, send)
        except Refusal as refusal:
            body.release()
            await _refuse(scope, send, refusal)
        finally:
            body.release()

    def _pool_for(self, scope: dict[str, Any]) -> RequestPool:
        if scope["path"] == TRACES_PATH:
            return self.traces
        if scope["path"] in ("/healthz", "/healthz/strict", "/metrics"):
            return self.health
        return self.reads if scope["method"] in ("GET", "HEAD") else self.writes


async def _refuse(scope: dict[str, Any], send: Any, refusal: Refusal) -> None:
    """Send the refusal in the format of the requested route, with no thread and no database."""
    if scope["path"] in asgi.PATHS:
        await asgi.refuse(send, refusal, {})
        return
    request: HttpRequest
    try:
        request = ASGIRequest(scope, BytesIO())
    except (ValueError, SuspiciousOperation):
        request = ASGIRequest(scope | {"headers": [], "query_string": b""}, BytesIO())
    answer = ingest.otlp_refusal if scope["path"] == TRACES_PATH else refusal_response
    response = content_security_policy(lambda each: answer(each, refusal))(request)
    response["Content-Length"] = len(response.content)
    headers = [(name.encode(), value.encode()) for name, value in response.items()]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.content})
