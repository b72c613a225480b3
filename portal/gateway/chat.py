"""Makes one call to /chat/completions, and detects a server that silently read only part of the prompt."""

import asyncio
import json
import re
import ssl
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import httpx
import httpx2

from portal.gateway.config import Gateway, may_need_max_tokens
from portal.gateway.replies import (
    ModelFailure,
    ModelReply,
    member,
    parse_json,
    prompt_cut,
    read_answer,
    refuses_max_tokens,
    token_count,
)

# No server cuts a prompt to fewer tokens. A smaller count leaves out a cache, or is a proxy's placeholder.
SMALLEST_CUT = 1024
# The context sizes that Ollama gives a model by default.
OLLAMA_WINDOWS = (2048, 4096, 32_768, 262_144)

# Tokenizers split a text at about these places before they merge, so each piece is at least one token.
_PIECE = re.compile(
    r"[\u0e00-\u0e7f]{1,8}|[\u3040-\u30ff\u3400-\u9fff]{1,4}"
    r"|(?:[^\w\s]|_)?[^\W\d_\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff][^\s!-@\[-`{-~]{0,19}"
    r"|\d{1,16}|[!-/:-@\[-`{-~]{1,128}"
)
# Leaves room for a tokenizer that merges across those places.
_TOKENS_A_PIECE = 0.6


MAX_REPLY_BYTES = 4 * 2**20
CONNECT_SECONDS = 10.0
LISTING_SECONDS = 3.0

# A proxy set for the internet must not see what is meant for a model on this machine.
UNPROXIED = dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"])
# Trust the system's certificates, as the openai client does. httpx would trust only its own list.
ssl_context = cache(httpx2.create_ssl_context)


def request_body(
    gateway: Gateway,
    model: str,
    messages: Sequence[Mapping[str, str]],
    schema: Mapping[str, Any],
    max_completion_tokens: int,
) -> bytes:
    """Builds the body for `send`. It has no temperature or seed, because reasoning models refuse them."""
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
        if may_need_max_tokens(gateway.base_url):
            body["max_tokens"] = max_completion_tokens
    return _encoded(body)


def _encoded(body: Mapping[str, Any]) -> bytes:
    text = json.dumps(body, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    return text.encode(errors="replace")


def send(gateway: Gateway, body: bytes) -> ModelReply | ModelFailure:
    """Makes the call. If the server refuses max_tokens beside the newer cap, it is sent again without."""
    # httpx times each read, and only its async client can be stopped at a deadline. The thread is
    # for callers that already run an event loop.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, _ChatCall(gateway, body).make()).result()


def certificate_fault(error: BaseException | None) -> str | None:
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    if error is None:
        return None
    why = getattr(error, "verify_message", None) or "verification failed"
    return (
        f"Its certificate is not trusted ({why}). Renew or correct it, add its issuer to the system's "
        "certificate store, or name the issuer's file in SSL_CERT_FILE."
    )


class _ChatCall:
    def __init__(self, gateway: Gateway, body: bytes) -> None:
        self.gateway, self.body, self.request = gateway, body, json.loads(body)
        self.began_sending = False
        self.response: httpx.Response | None = None

    async def make(self) -> ModelReply | ModelFailure:
        try:
            async with asyncio.timeout(self.gateway.timeout_seconds):
                content = await self._complete()
        # TLS, proxies and name lookup raise more than httpx's own errors.
        except Exception as error:
            if self.response is None or self.response.is_success:
                return self._broken(error)
            content = b""
        assert self.response is not None
        retry_after = self.response.headers.get("Retry-After")
        answer = read_answer(self.response.status_code, retry_after, content, self.gateway.api_key)
        if self.response.is_success and await self._was_cut(parse_json(content)):
            return prompt_cut(answer.usage)
        return answer

    async def _complete(self) -> bytes:
        url, model = f"{self.gateway.base_url.rstrip('/')}/chat/completions", self.request["model"]
        if not self.request.keys() >= {"max_tokens", "max_completion_tokens"}:
            return await self._exchange("POST", url, self.body)
        if model not in self.gateway.refusing_max_tokens:
            content = await self._exchange("POST", url, self.body)
            if not (self.response and refuses_max_tokens(self.response.status_code, content)):
                return content
            self.gateway.refusing_max_tokens.add(model)
        rest = {name: value for name, value in self.request.items() if name != "max_tokens"}
        return await self._exchange("POST", url, _encoded(rest))

    async def _was_cut(self, document: Any) -> bool:
        windows = (
            ollama_windows(await self._loaded_models(), self.request["model"]) if is_ollama(document) else ()
        )
        return was_cut((message["content"] for message in self.request["messages"]), document, windows)

    async def _loaded_models(self) -> Any:
        url = f"{self.gateway.base_url.rstrip('/').removesuffix('/v1')}/api/ps"
        with suppress(Exception):
            async with asyncio.timeout(LISTING_SECONDS):
                return parse_json(await self._exchange("GET", url))
        return None

    async def _exchange(self, method: str, url: str, body: bytes | None = None) -> bytes:
        """The reply's body, or nothing if it is too large."""
        self.response = None
        # Uncompressed, so that the bound on what is read is a bound on memory.
        headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
        if self.gateway.api_key:
            headers["Authorization"] = f"Bearer {self.gateway.api_key}"
        timeout = httpx.Timeout(None, connect=CONNECT_SECONDS)
        async with (
            httpx.AsyncClient(timeout=timeout, verify=ssl_context(), mounts=UNPROXIED) as client,
            client.stream(
                method, url, content=body, headers=headers, extensions={"trace": self._note}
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

    def _broken(self, error: Exception) -> ModelFailure:
        host = self.gateway.host
        if not self.began_sending:
            remedy = certificate_fault(error) or "Check the judge's address, and that the server is running."
            message = f"Could not connect to {host} ({type(error).__name__}), so nothing was sent. {remedy}"
            return ModelFailure("judge_unreachable", message, "no", retryable=True)
        if isinstance(error, TimeoutError | httpx.TimeoutException):
            message = (
                f"{host} did not finish answering in {self.gateway.timeout_seconds:g} seconds, and may still "
                "bill the call. Choose a faster model, or raise REPLAYPROOF_JUDGE_TIMEOUT_SECONDS."
            )
            return ModelFailure("judge_timeout", message, "maybe")
        message = (
            f"The connection to {host} broke before the answer was complete, and the call may still be "
            "billed. Check the provider before you ask again."
        )
        return ModelFailure("judge_connection_lost", message, "maybe")


def is_ollama(document: Any) -> bool:
    return bool(member(document, "system_fingerprint") == "fp_ollama")


def ollama_windows(running: Any, model: str) -> Sequence[int]:
    """The model's context size from Ollama's /api/ps, or the default sizes if a proxy hides that route."""
    models = member(running, "models")
    names = (model.lower(), f"{model.lower()}:latest")
    loaded = (
        token_count(member(each, "context_length"))
        for each in (models if isinstance(models, list) else ())
        if str(member(each, "name")).lower() in names
    )
    return [window for window in loaded if window and window > 1] or OLLAMA_WINDOWS


def was_cut(texts: Iterable[str], document: Any, windows: Sequence[int]) -> bool:
    """Whether the server read only a part of the prompt. `windows` is empty unless the server is Ollama."""
    usage = member(document, "usage")
    read = token_count(member(usage, "prompt_tokens")) or 0
    # Ollama cuts a prompt to fill the window. Later releases cut it to half the window and a few more tokens.
    # A whole prompt seldom has exactly that count, and no estimate from the text is reliable in every
    # language.
    if any(window - 1 <= read <= window or 0 <= read - window // 2 <= 4 for window in windows):
        return True
    if read < SMALLEST_CUT:
        return False
    pieces = sum(len(_PIECE.findall(text)) for text in texts)
    cached = 0 if windows else _cached_tokens(usage)
    return read + cached < pieces * _TOKENS_A_PIECE


def _cached_tokens(usage: Any) -> int:
    """Some providers count these in the prompt's tokens, and some beside them."""
    counts = (
        member(usage, "prompt_tokens_details", "cached_tokens"),
        member(usage, "cache_read_input_tokens"),
        member(usage, "cache_creation_input_tokens"),
    )
    return sum(token_count(count) or 0 for count in counts)
