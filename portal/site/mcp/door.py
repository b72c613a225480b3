"""The ASGI app at /mcp. The SDK takes a second to import, so the first admitted request imports it."""

from concurrent.futures import Executor
from functools import partial
from importlib import import_module
from io import BytesIO
from typing import Any

from django.conf import settings
from django.core.exceptions import SuspiciousOperation
from django.core.handlers.asgi import ASGIRequest
from pydantic_core import to_json

from portal.core.authentication import base_url
from portal.core.oauth.clients import challenge
from portal.site.errors import malformed, too_large
from portal.site.mcp.admission import admit, check_address
from portal.site.mcp.threads import in_thread
from replayproof.common.refusals import Refusal

# People paste the address either way, and a client does not repeat its POST after a redirect.
PATHS = ("/mcp", "/mcp/")
_PROTOCOL = "portal.site.mcp.protocol"
# The first of the codes that JSON-RPC leaves to servers.
_SERVER_ERROR = -32000


class McpDoor:
    """Answers /mcp, and passes every other address on. It shares Django's threads and their connections."""

    def __init__(self, others: Any, threads: Executor) -> None:
        self.others, self.threads = others, threads
        self.protocol: Any = None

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
            check_address(request)
            body = await _read_body(request, receive)
            caller = await in_thread(self.threads, partial(admit, request, body))
            if not self.protocol:
                self.protocol = await in_thread(self.threads, partial(import_module, _PROTOCOL))
        except Refusal as refusal:
            signing_in = {"WWW-Authenticate": challenge(base_url(request))} if refusal.status == 401 else {}
            await refuse(send, refusal, signing_in)
            return
        unread = [{"type": "http.request", "body": body}]

        async def receive_again() -> Any:
            return unread.pop() if unread else await receive()

        await self.protocol.answer(caller, self.threads, scope, receive_again, send)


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
