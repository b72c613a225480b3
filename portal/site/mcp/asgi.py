"""The ASGI app at `/mcp`: it checks the origin, authenticates the caller and passes the request on."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from io import BytesIO
from typing import Any, TypeVar

from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.core.exceptions import DisallowedHost, SuspiciousOperation
from django.core.handlers.asgi import ASGIRequest
from django.db import InterfaceError, OperationalError, close_old_connections
from django.http import HttpRequest
from pydantic_core import from_json, to_json

from portal.core.actors import Actor, Channel
from portal.core.authentication import api_actor, base_url
from portal.core.oauth.clients import challenge
from portal.site.errors import database_unavailable, host_not_allowed, internal_error, malformed, too_large
from replayproof.common.refusals import Refusal

# People paste the address either way, and a client does not repeat its POST after a redirect.
PATHS = ("/mcp", "/mcp/")
_SERVER_MODULE = "portal.site.mcp.server"
# The first of the codes that JSON-RPC leaves to servers.
_SERVER_ERROR = -32000

# A caller can be authenticated and yet have no project. That refusal is then given as a tool's answer.
Caller = Actor | Refusal
Answer = TypeVar("Answer")

logger = logging.getLogger(__name__)


class McpApp:
    """Answers `/mcp` and passes every other path on. It shares Django's threads and their connections."""

    def __init__(self, others: Any, threads: Executor) -> None:
        self.others, self.threads = others, threads
        self.server: Any = None

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        if scope["path"] not in PATHS:
            await self.others(scope, receive, send)
            return
        try:
            request = ASGIRequest(scope, BytesIO())
        except (ValueError, SuspiciousOperation):
            await refuse(send, malformed(), {})
            return
        try:
            check_host_and_origin(request)
            body = await _read_body(request, receive)
            caller = await in_thread(self.threads, partial(authenticate, request, body))
            if not self.server:
                self.server = await in_thread(self.threads, partial(import_module, _SERVER_MODULE))
        except Refusal as refusal:
            challenge_header = (
                {"WWW-Authenticate": challenge(base_url(request))} if refusal.status == 401 else {}
            )
            await refuse(send, refusal, challenge_header)
            return
        unread = [{"type": "http.request", "body": body}]

        async def receive_again() -> Any:
            return unread.pop() if unread else await receive()

        await self.server.answer(caller, self.threads, scope, receive_again, send)


def check_host_and_origin(request: HttpRequest) -> None:
    """Refuse requests from other sites' pages, also from one whose DNS name points at this machine."""
    try:
        host = request.get_host()
    except DisallowedHost:
        raise host_not_allowed() from None
    if request.headers.get("Origin") not in (None, settings.PUBLIC_URL or None, f"{request.scheme}://{host}"):
        message = (
            "A page of another site cannot call /mcp. Connect from an MCP client, with no Origin header."
        )
        raise Refusal("origin_not_allowed", message, 403)


def authenticate(request: HttpRequest, body: bytes) -> Caller:
    # Cookies are ignored, because a browser would send them on another page's behalf.
    request.user = AnonymousUser()
    if project := _named_project(body):
        query = request.GET.copy()
        query["project_id"] = project
        request.GET = query  # type: ignore[assignment]
    try:
        return replace(api_actor(request, Channel.MCP), channel=Channel.MCP)
    except Refusal as refusal:
        if refusal.code not in ("project_required", "not_found"):
            raise
        return Refusal(refusal.code, refusal.message.replace("--project", "project_id"), refusal.status)


def _named_project(body: bytes) -> str | None:
    # The SDK answers a malformed message.
    with suppress(ValueError, LookupError, TypeError):
        project = from_json(body)["params"]["arguments"]["project_id"]
        return project if isinstance(project, str) else None
    return None


async def in_thread(threads: Executor, work: Callable[[], Answer]) -> Answer:
    """Run database work on one of Django's threads, as its request cycle would. Any error is a Refusal."""
    return await asyncio.get_running_loop().run_in_executor(threads, _as_a_request, work)


def _as_a_request(work: Callable[[], Answer]) -> Answer:
    try:
        close_old_connections()
        return work()
    except Refusal:
        raise
    except (OperationalError, InterfaceError) as error:
        logger.warning("The database is unavailable: %s", error)
        raise database_unavailable() from None
    except Exception:
        # Left to the SDK, the exception's text would go to the caller.
        logger.exception("An MCP request failed.")
        raise internal_error() from None
    finally:
        close_old_connections()


async def _read_body(request: ASGIRequest, receive: Any) -> bytes:
    body, more = bytearray(), True
    declared = int(request.headers.get("Content-Length") or 0)
    while max(declared, len(body)) <= settings.DATA_UPLOAD_MAX_MEMORY_SIZE:
        if not more:
            return bytes(body)
        message = await receive()
        body += message.get("body", b"")
        more = message.get("more_body", False)
    raise too_large()


async def refuse(send: Any, refusal: Refusal, more_headers: dict[str, str]) -> None:
    # The official client shows its caller a JSON-RPC error, and drops a body of any other shape.
    ours = {"code": refusal.code, "message": refusal.message}
    error = {"code": _SERVER_ERROR, "message": f"{refusal.code}: {refusal.message}", "data": ours}
    body = to_json({"jsonrpc": "2.0", "id": None, "error": error})
    headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
    headers |= refusal.headers | more_headers
    encoded = [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": "http.response.start", "status": refusal.status, "headers": encoded})
    await send({"type": "http.response.body", "body": body})
