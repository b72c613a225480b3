"""One request to /chat/completions. Whether to make another is for the caller's ledgers to say."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import httpx

from portal.gateway.answers import read_answer
from portal.gateway.config import Gateway
from portal.gateway.replies import Failure, Reply

MAX_REPLY_BYTES = 4 * 2**20
CONNECT_SECONDS = 10.0

# A proxy set for the internet must not see what is meant for a model on this machine.
_UNPROXIED = dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"])
_ssl_context = cache(httpx.create_ssl_context)


def request_body(
    gateway: Gateway,
    model: str,
    messages: Sequence[Mapping[str, str]],
    schema: Mapping[str, Any],
    max_completion_tokens: int,
) -> bytes:
    """Exactly what `send` sends. There is no temperature or seed, which reasoning models refuse."""
    body: dict[str, Any] = {
        "model": model,
        "messages": messages,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "verdict", "strict": True, "schema": schema},
        },
    }
    if gateway.is_openrouter:
        # Many endpoints list only the older name, and require_parameters would rule them all out.
        body["max_tokens"] = max_completion_tokens
        body["provider"] = {"require_parameters": True, "data_collection": "deny"}
        # For small models OpenRouter would otherwise drop the middle of the evidence, unmarked.
        body["plugins"] = [{"id": "context-compression", "enabled": False}]
    else:
        body["max_completion_tokens"] = max_completion_tokens
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    return text.encode(errors="replace")


def send(gateway: Gateway, body: bytes) -> Reply | Failure:
    # httpx times each read, and only its async client can be stopped at a deadline. The thread is
    # for callers that already run an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, _Call(gateway).make(body)).result()


class _Call:
    def __init__(self, gateway: Gateway) -> None:
        self.gateway = gateway
        self.began_sending = False
        self.response: httpx.Response | None = None

    async def make(self, body: bytes) -> Reply | Failure:
        try:
            async with asyncio.timeout(self.gateway.timeout_seconds):
                content = await self._exchange(body)
        # TLS, proxies and name lookup raise more than httpx's own errors.
        except Exception as error:
            if self.response is None or self.response.is_success:
                return self._broken(error)
            content = b""
        assert self.response is not None
        retry_after = self.response.headers.get("Retry-After")
        return read_answer(self.response.status_code, retry_after, content, self.gateway.api_key)

    async def _exchange(self, body: bytes) -> bytes:
        """The reply's body, or nothing if it is too large."""
        # Uncompressed, so that the bound on what is read is a bound on memory.
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if self.gateway.api_key:
            headers["Authorization"] = f"Bearer {self.gateway.api_key}"
        url = f"{self.gateway.base_url.rstrip('/')}/chat/completions"
        timeout = httpx.Timeout(None, connect=CONNECT_SECONDS)
        async with (
            httpx.AsyncClient(timeout=timeout, verify=_ssl_context(), mounts=_UNPROXIED) as client,
            client.stream(
                "POST", url, content=body, headers=headers, extensions={"trace": self._note}
            ) as got,
        ):
            self.response = got
            content = bytearray()
            async for chunk in got.aiter_raw():
                content += chunk
                if len(content) > MAX_REPLY_BYTES:
                    return b""
            return bytes(content)

    async def _note(self, event: str, details: dict[str, Any]) -> None:
        # Asking a proxy for a tunnel sends nothing of the request.
        if event.endswith("send_request_headers.started") and details["request"].method != b"CONNECT":
            self.began_sending = True

    def _broken(self, error: Exception) -> Failure:
        host = self.gateway.host
        if not self.began_sending:
            message = (
                f"Could not connect to {host} ({type(error).__name__}), so nothing was sent. "
                "Check the judge's address, its certificate and that the server is running."
            )
            return Failure("judge_unreachable", message, "no", retryable=True)
        if isinstance(error, TimeoutError | httpx.TimeoutException):
            message = (
                f"{host} did not finish answering in {self.gateway.timeout_seconds:g} seconds, and may still "
                "bill the call. Choose a faster model, or raise REPLAYPROOF_JUDGE_TIMEOUT_SECONDS."
            )
            return Failure("judge_timeout", message, "maybe")
        message = (
            f"The connection to {host} broke before the answer was complete, and the call may still be "
            "billed. Check the provider before you ask again."
        )
        return Failure("judge_connection_lost", message, "maybe")
