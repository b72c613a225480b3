"""Sends a request to the provider that the agent would have called, and relays the response as it arrives."""

import threading
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self

import httpx

from portal.gateway.chat import UNPROXIED, certificate_fault, ssl_context
from portal.gateway.replies import was_turned_away
from replays.engine.model_proxy.apis.interface import ModelApi, ModelResponse
from replays.engine.model_proxy.failures import STOPPED_READING, is_providers_status, mentions_the_account
from replays.engine.model_proxy.providers import Route, own_hosts
from replays.engine.trial_server.http import AgentRequest, ServiceResponse

# This is as long as the openai client itself waits.
_TIMEOUT = httpx.Timeout(600, connect=10)
_HOP_HEADERS = frozenset(
    {"host", "connection", "keep-alive", "content-length", "transfer-encoding", "accept-encoding"}
    | {"expect", "te", "trailer", "upgrade", "proxy-authorization", "proxy-connection"}
)

_NEVER_SENT = (
    *(httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError),
    *(httpx.UnsupportedProtocol, httpx.InvalidURL),
)
_PASSED_HEADERS = ("content-type", "retry-after", "x-should-retry", "x-request-id", "x-ratelimit-")


@dataclass(frozen=True, slots=True)
class Destination:
    route: Route
    url: str


class Upstream:
    """The real providers, as an agent with this environment would reach them. A replay's trials share it."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self.own_hosts = own_hosts(environ)
        # The models for which the provider has rejected `max_tokens` during this replay.
        self.refusing_max_tokens: set[str] = set()
        self._client: httpx.Client | None = None
        self._lock = threading.Lock()

    @classmethod
    def from_environ(cls, environ: Mapping[str, str]) -> Self:
        return cls(dict(environ))

    def locate(self, route: Route, request: AgentRequest) -> Destination:
        return Destination(route, route.url(request, self.environ))

    def send(self, to: Destination, request: AgentRequest, body: bytes) -> httpx.Response:
        """Sends the agent's own headers, and so its own key. The caller reads and closes the response."""
        client, url = self._shared_client(), httpx.URL(to.url)
        given = {name: value for name, value in request.headers.items() if name not in _HOP_HEADERS}
        headers = [
            (name.encode("latin-1"), value.encode("latin-1"))
            for name, value in to.route.provider.authorized(
                request, str(url), given, body, self.environ
            ).items()
        ]
        # The client does not build this request, because it would add cookies from another trial's responses.
        prepared = httpx.Request(
            request.method, url, headers=headers, content=body, extensions={"timeout": _TIMEOUT.as_dict()}
        )
        return client.send(prepared, stream=True)

    def close(self) -> None:
        with self._lock:
            if self._client:
                self._client.close()

    def _shared_client(self) -> httpx.Client:
        # Loading certificates is slow, and a replay with recorded answers never needs them.
        with self._lock:
            if self._client is None:
                self._client = httpx.Client(
                    mounts=UNPROXIED, limits=httpx.Limits(max_connections=None), verify=ssl_context()
                )
            return self._client


@dataclass(slots=True)
class UpstreamOutcome:
    api: ModelApi
    response: ModelResponse
    # Whether a success without an answer is the provider's failure.
    needs_answer: bool
    # Always our own wording, since the provider's can quote the key.
    error: str | None = None
    provider_failed: bool = False
    # False only when no connection was made, or the provider turned the request away.
    billable: bool = True
    is_stream: bool = False
    # When the stream last brought data, on the monotonic clock.
    received_at: float = float("-inf")

    @property
    def is_delivered(self) -> bool:
        return self.is_stream and self.response.is_whole and not self.response.has_error

    def blame_provider(self, error: str) -> None:
        self.error, self.provider_failed = error, True


def forward(
    send: Callable[[], httpx.Response],
    to: Destination,
    outcome: UpstreamOutcome,
    ended: Callable[[], None],
    *,
    hide_usage: bool,
) -> ServiceResponse:
    """Fills in `outcome`, and calls `ended` exactly once, before the agent has the whole response."""
    passed = (*_PASSED_HEADERS, *to.route.provider.response_headers)
    address = "its address" if to.route.host else to.route.variable
    with ExitStack() as ending:
        ending.callback(ended)
        try:
            got = send()
            ending.callback(got.close)
            headers = {
                name: value
                for name, value in got.headers.items()
                if name.startswith(passed) and value.isascii()
            }
            if got.is_success and headers.get("content-type", "").startswith(outcome.response.stream_type):
                events = _relay(got, outcome, ending.pop_all(), hide_usage)
                # Start the generator here, so that closing it cleans up even if the agent never reads it.
                next(events)
                return ServiceResponse(events, got.status_code, headers)
            outcome.response.read_body(got.read())
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            outcome.billable = not isinstance(error, _NEVER_SENT)
            what = "broke off" if outcome.billable else "could not be reached"
            remedy = certificate_fault(error) or f"Check it, and {address}."
            message = f"The model provider {what} ({type(error).__name__}). {remedy}"
            outcome.blame_provider(message)
            return outcome.api.error(502, "provider_unreachable", message)
        outcome.billable = not was_turned_away(got.status_code, got.content)
        _note_status(outcome, got.status_code, "" if got.is_success else got.text)
        is_page = headers.get("content-type", "").startswith("text/html")
        if not outcome.error and (is_page or (outcome.needs_answer and not outcome.response.has_answer)):
            outcome.blame_provider(f"The model provider's reply holds no answer. Check {address}.")
        # HTTP defines no status above 599, and the trial's server cannot send one.
        return ServiceResponse(got.content, got.status_code if got.status_code < 600 else 502, headers)


def _relay(
    got: httpx.Response, outcome: UpstreamOutcome, ending: ExitStack, hide_usage: bool
) -> Generator[bytes, None, None]:
    last, response = b"", outcome.response
    with ending:
        outcome.is_stream, outcome.error = True, STOPPED_READING
        yield b""
        try:
            for event in response.events(got.iter_bytes()):
                is_usage = response.read_event(event)
                if not response.is_keep_alive(event):
                    outcome.received_at = time.monotonic()
                # Note an error before relaying it, since clients disconnect as soon as they read one.
                _note_status(outcome, got.status_code)
                if response.is_over:
                    last = event
                    break
                if not (is_usage and hide_usage):
                    yield event
        except httpx.HTTPError as error:
            outcome.blame_provider(f"The model provider broke off its stream ({type(error).__name__}).")
            # Drop the agent's connection too, so that it cannot mistake half an answer for a whole one.
            raise ConnectionAbortedError from None
        if not response.has_error:
            outcome.error = None
            if outcome.needs_answer and not (response.is_whole and response.has_answer):
                outcome.blame_provider("The model provider ended its stream before the answer was complete.")
    yield last


def _note_status(outcome: UpstreamOutcome, status: int, text: str = "") -> None:
    code = outcome.response.error_code
    detail = f" ({code})" if code else ""
    if not 200 <= status < 300:
        is_filtered = outcome.response.stopped_by == "filter"
        outcome.provider_failed = is_providers_status(status) or mentions_the_account(text) or is_filtered
        outcome.error = f"The model provider answered HTTP {status}{detail}."
    elif outcome.response.has_error:
        refused = (code or "").startswith(("invalid_", "context_length"))
        outcome.provider_failed = not refused or mentions_the_account(outcome.response.error_text)
        outcome.error = f"The model provider reported an error in place of an answer{detail}."
