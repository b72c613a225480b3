"""Passes a request to the real provider, and its answer back as it arrives."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field

import httpx

from replays.engine.answers.hearing import Heard, server_sent_events
from replays.engine.answers.upstream import Upstream
from replays.engine.world.server import Request, Response, error_response

_NEVER_SENT = (
    *(httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError),
    *(httpx.UnsupportedProtocol, httpx.InvalidURL),
)
_PASSED_HEADERS = ("content-type", "retry-after", "x-should-retry", "x-request-id", "x-ratelimit-", "openai-")


@dataclass(slots=True)
class Outcome:
    heard: Heard = field(default_factory=Heard)
    # Our own words, never the provider's.
    error: str | None = None
    provider_failed: bool = False
    # False only when no connection was made.
    billable: bool = True

    def blame_provider(self, error: str) -> None:
        self.error, self.provider_failed = error, True


def forward(
    upstream: Upstream, request: Request, body: bytes, ended: Callable[[Outcome], None], *, hide_usage: bool
) -> Response:
    """Calls `ended` exactly once, before the agent has the end of the answer."""
    outcome = Outcome()
    with ExitStack() as ending:
        ending.callback(ended, outcome)
        try:
            got = upstream.send(request, body)
            ending.callback(got.close)
            headers = {
                name: value
                for name, value in got.headers.items()
                if name.startswith(_PASSED_HEADERS) and value.isascii()
            }
            if got.is_success and headers.get("content-type", "").startswith("text/event-stream"):
                events = _relay(got, outcome, ending.pop_all(), hide_usage)
                # Started here, so that it cleans up even if the agent never reads it.
                next(events)
                return Response(events, got.status_code, headers)
            outcome.heard.read_body(got.read())
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            outcome.billable = not isinstance(error, _NEVER_SENT)
            what = "broke off" if outcome.billable else "could not be reached"
            message = f"The model provider {what} ({type(error).__name__}). Check it, and OPENAI_BASE_URL."
            outcome.blame_provider(message)
            return error_response(502, "provider_unreachable", message)
        _note_status(outcome, got.status_code)
        return Response(got.content, got.status_code, headers)


def _relay(got: httpx.Response, outcome: Outcome, ending: ExitStack, hide_usage: bool) -> Iterator[bytes]:
    last = b""
    with ending:
        outcome.error = "The agent stopped reading before the answer was complete."
        yield b""
        try:
            for event in server_sent_events(got.iter_bytes()):
                is_usage = outcome.heard.read_event(event)
                if outcome.heard.is_over:
                    last = event
                    break
                if not (is_usage and hide_usage):
                    yield event
        except httpx.HTTPError as error:
            outcome.blame_provider(f"The model provider broke off its stream ({type(error).__name__}).")
            # Drops the agent's connection too, so that it cannot take half an answer for a whole one.
            raise ConnectionAbortedError from None
        except GeneratorExit:
            # Clients hang up when they read an error.
            if outcome.heard.has_error:
                _note_status(outcome, got.status_code)
            raise
        outcome.error = None
        _note_status(outcome, got.status_code)
        if not (outcome.heard.is_whole or outcome.error):
            outcome.blame_provider("The model provider ended its stream before the answer was complete.")
    yield last


def _note_status(outcome: Outcome, status: int) -> None:
    code = outcome.heard.error_code
    detail = f" ({code})" if code else ""
    if not 200 <= status < 300:
        outcome.error = f"The model provider answered HTTP {status}{detail}."
        outcome.provider_failed = status in (401, 402, 408, 429) or status >= 500
    elif outcome.heard.has_error:
        outcome.error = f"The model provider reported an error in place of an answer{detail}."
        outcome.provider_failed = not (code or "").startswith(("invalid_", "context_length"))
