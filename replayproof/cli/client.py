"""Talks to the portal that REPLAYPROOF_URL names."""

import os
from typing import Any

import httpx

from replayproof.cli.output import Failure

DEFAULT_URL = "http://127.0.0.1:8000"
# Scoring one subject waits for the answer, which may take minutes.
TIMEOUT = httpx.Timeout(360, connect=10)


def portal_url() -> str:
    return (os.environ.get("REPLAYPROOF_URL") or DEFAULT_URL).strip().rstrip("/")


def connect() -> httpx.Client:
    key = os.environ.get("REPLAYPROOF_API_KEY", "").strip()
    if not key:
        message = (
            "Set REPLAYPROOF_API_KEY. Admins create keys in the portal under Settings, "
            "or on the server with `replayproof admin create-key`."
        )
        raise Failure("unauthenticated", message)
    if not (key.isascii() and key.isprintable()):
        raise Failure("key_invalid", "REPLAYPROOF_API_KEY holds characters that no key has. Copy it again.")
    return httpx.Client(headers={"Authorization": f"Bearer {key}"}, timeout=TIMEOUT)


def send(client: httpx.Client, method: str, path: str, **options: Any) -> httpx.Response:
    try:
        return client.request(method, portal_url() + path, **options)
    except (httpx.TransportError, httpx.InvalidURL) as error:
        message = (
            f"No answer from {portal_url()} ({error}). "
            "Start the portal with `replayproof serve`, or set REPLAYPROOF_URL to its http(s) address."
        )
        raise Failure("unreachable", message) from None
    except UnicodeEncodeError:
        raise Failure("invalid_argument", "An argument is not UTF-8 text. Type it again.") from None


def call(client: httpx.Client, method: str, path: str, **options: Any) -> dict[str, Any]:
    response = send(client, method, path, **options)
    try:
        answer: dict[str, Any] = response.json()
        if response.is_success:
            return answer
        raise Failure(answer["error"]["code"], answer["error"]["message"])
    except (ValueError, KeyError, TypeError):
        raise unexpected(response) from None


def unexpected(response: httpx.Response) -> Failure:
    answer = f"{portal_url()} answered HTTP {response.status_code}, and not as a portal does."
    return Failure("unexpected_answer", f"{answer} Check REPLAYPROOF_URL.")
