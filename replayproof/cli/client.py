"""Sends requests to the portal that REPLAYPROOF_URL names."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from string import punctuation
from time import sleep
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from replayproof.cli.logins import stored_token
from replayproof.cli.output import warn
from replayproof.common.refusals import Refusal
from replayproof.common.wire import DEFAULT_URL

if TYPE_CHECKING:
    import httpx

# A request to score one run waits for the judge, which may take minutes.
TIMEOUT_SECONDS = 360
CONNECT_SECONDS = 10
# The longest that one request waits out the portal's rate limit, in all.
MAX_RATE_LIMIT_WAIT_SECONDS = 180


def portal_url() -> str:
    return (os.environ.get("REPLAYPROOF_URL") or DEFAULT_URL).strip().rstrip("/")


def api_key() -> str:
    return os.environ.get("REPLAYPROOF_API_KEY", "").strip()


def portal_is_named() -> bool:
    return bool(os.environ.get("REPLAYPROOF_URL", "").strip() or api_key() or stored_token(portal_url()))


def connect() -> httpx.Client:
    key = api_key()
    if not (key.isascii() and key.isprintable()):
        raise Refusal("key_invalid", "REPLAYPROOF_API_KEY holds characters that no key has. Copy it again.")
    if secret := key or stored_token(portal_url()):
        return client_with(secret)
    message = (
        f"Run `replayproof login` to sign in to {portal_url()}, or set REPLAYPROOF_API_KEY. Admins create "
        "keys in the portal under Settings, or on the server with `replayproof admin create-key`."
    )
    raise Refusal("unauthenticated", message)


def client_with(secret: str | None) -> httpx.Client:
    import httpx
    import httpx2

    # The client follows no redirect, so the secret goes only to this portal.
    headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    timeout = httpx.Timeout(TIMEOUT_SECONDS, connect=CONNECT_SECONDS)
    # Trust the system's certificates. httpx would trust only its own list.
    return httpx.Client(headers=headers, timeout=timeout, verify=httpx2.create_ssl_context())


def project_query(project: str | None) -> dict[str, str]:
    return {"project_id": project} if project else {}


def path_segment(text: str) -> str:
    return quote(text, safe="", errors="replace")


def write_headers(idempotency_key: str | None) -> dict[str, str]:
    headers = {"Content-Type": "application/json"}
    if idempotency_key:
        headers["Idempotency-Key"] = quote(idempotency_key, safe=punctuation + " ", errors="replace")
    return headers


def require_person() -> None:
    if api_key():
        message = (
            "Only a signed-in person can do this, and REPLAYPROOF_API_KEY is set. "
            "Unset it (`unset REPLAYPROOF_API_KEY`), and run `replayproof login` if you have not."
        )
        raise Refusal("human_session_required", message)
    if not stored_token(portal_url()):
        raise Refusal("unauthenticated", f"Run `replayproof login` to sign in to {portal_url()}.")


def portal_refusal(code: str, message: str) -> Refusal:
    if code == "key_invalid" and not api_key():
        # The portal cannot tell a login that it has forgotten from a wrong key.
        return Refusal("session_invalid", "The portal does not know this login. Run `replayproof login`.")
    return Refusal(code, message)


def send(client: httpx.Client, method: str, path: str, **options: Any) -> httpx.Response:
    seconds_left = MAX_RATE_LIMIT_WAIT_SECONDS
    while True:
        response = send_once(client, method, path, **options)
        wait = _rate_limit_wait(response)
        if wait is None or wait > seconds_left:
            return response
        warn(f"The portal's rate limit is reached. Waiting {wait} s.")
        sleep(wait)
        seconds_left -= wait


def _rate_limit_wait(response: httpx.Response) -> int | None:
    """A rate-limited request was never started, so even a write is safe to repeat. Other 429s are budgets."""
    try:
        if response.status_code == 429 and response.json()["error"]["code"] == "rate_limited":
            return max(1, int(response.headers["Retry-After"]))
    except (ValueError, KeyError, TypeError):
        pass
    return None


def send_once(client: httpx.Client, method: str, path: str, **options: Any) -> httpx.Response:
    import httpx

    try:
        return client.request(method, portal_url() + path, **options)
    except (httpx.TransportError, httpx.InvalidURL) as error:
        message = (
            f"No answer from {portal_url()} ({error}). "
            "Start the portal with `replayproof serve`, or set REPLAYPROOF_URL to its http(s) address."
        )
        raise Refusal("unreachable", message) from None
    except UnicodeEncodeError:
        raise Refusal("invalid_argument", "An argument is not UTF-8 text. Type it again.") from None


def call(client: httpx.Client, method: str, path: str, **options: Any) -> dict[str, Any]:
    """Returns the portal's JSON answer, or raises its refusal."""
    response = send(client, method, path, **options)
    try:
        answer: dict[str, Any] = response.json()
        if response.is_success:
            return answer
        raise portal_refusal(answer["error"]["code"], answer["error"]["message"])
    except (ValueError, KeyError, TypeError):
        raise unexpected_answer(response) from None


def unexpected_answer(response: httpx.Response) -> Refusal:
    answer = f"{portal_url()} answered HTTP {response.status_code}, and not as a portal does."
    return Refusal("unexpected_answer", f"{answer} Check REPLAYPROOF_URL.")


class PackedWriter:
    """Previews and confirms uploads with no prompt, since they only add what the user named."""

    def __init__(self, client: httpx.Client, project: str | None) -> None:
        self._client, self._query = client, project_query(project)

    def preview(self, route: str, packed: str) -> dict[str, Any]:
        return self._post(route, packed, {}, "preview")

    def confirm(self, route: str, packed: str, preview: dict[str, Any]) -> dict[str, Any]:
        return self._post(route, packed, {"confirm_token": preview["confirm_token"]}, "receipt")

    def write(self, route: str, packed: str) -> dict[str, Any]:
        return self.confirm(route, packed, self.preview(route, packed))

    def _post(self, route: str, packed: str, query: dict[str, str], part: str) -> dict[str, Any]:
        body = {"packed": packed}
        answer = call(self._client, "POST", f"/api/v1{route}", json=body, params=self._query | query)
        return dict(answer["structuredContent"][part])


@contextmanager
def packed_writer(project: str | None) -> Iterator[PackedWriter]:
    with connect() as client:
        yield PackedWriter(client, project)


def parsed_json(text: str, name: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal("invalid_json", f"{name} is not valid JSON: {error}.") from None
