"""The `login`, `logout` and `whoami` commands. `login` uses OAuth's device flow (RFC 8628)."""

import os
import socket
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from replayproof.cli import logins
from replayproof.cli.client import api_key, call, client_with, connect, portal_url, send, unexpected_answer
from replayproof.cli.output import AsJson, added_to_refusals, report, say, table, warn
from replayproof.common.refusals import Refusal
from replayproof.common.wire import LOGIN_CLIENT_ID

if TYPE_CHECKING:
    import httpx

NoBrowser = Annotated[bool, typer.Option("--no-browser", help="Print the address and do not open it.")]


def login(no_browser: NoBrowser = False, as_json: AsJson = False) -> None:
    """Sign in as yourself through the browser, for 12 hours."""
    url = portal_url()
    logins.prepare_folder(url)
    # This refuses a newer release's login file before anyone is asked to approve.
    logins.stored_token(url)
    try:
        with client_with(None) as client:
            code = request_code(client)
            page = code["verification_uri_complete"]
            prompt = (
                f"Open {page}\nand check that it shows the code {code['user_code']}. Waiting for approval…"
            )
            (warn if as_json else say)(prompt)
            if not no_browser and sys.stdin.isatty() and sys.stdout.isatty():
                _open(page)
            token = await_token(client, code)
    except KeyboardInterrupt:
        raise Refusal("interrupted", "Not signed in. Run `replayproof login` to start again.") from None
    earlier = logins.stored_token(url)
    logins.store_token(url, token)
    if earlier:
        with suppress(Refusal):
            _revoke(earlier)
    with client_with(token) as client:
        _report_identity(client, as_json)
    if api_key():
        warn("REPLAYPROOF_API_KEY is set, and commands use it first. Unset it to act as yourself.")


def logout(as_json: AsJson = False) -> None:
    """Revoke your login on the portal, and remove it from this computer."""
    url = portal_url()
    if token := logins.stored_token(url):
        with added_to_refusals("You are still signed in."):
            _revoke(token)
        logins.forget_token(url)
    text = f"Signed out of {url}." if token else f"You were not signed in to {url}."
    report({"url": url, "signed_out": bool(token)}, text, as_json)


def whoami(as_json: AsJson = False) -> None:
    """Show which key or login commands use, what it may do, and when it expires."""
    with connect() as client:
        _report_identity(client, as_json)


def _open(page: str) -> None:
    import subprocess
    import threading

    if page.startswith(("http://", "https://")):
        # Use a separate process, because `webbrowser` would give the browser our whole environment.
        command = [sys.executable, "-I", "-c", "import sys, webbrowser; webbrowser.open(sys.argv[1])", page]
        kept = {name: value for name, value in os.environ.items() if not name.startswith("REPLAYPROOF_")}
        # Some browsers return only when they are closed.
        threading.Thread(target=subprocess.run, args=[command], kwargs={"env": kept}, daemon=True).start()


def _revoke(token: str) -> None:
    try:
        with client_with(token) as client:
            call(client, "POST", "/api/auth/logout")
    except Refusal as failure:
        if failure.code not in ("session_expired", "session_revoked", "session_invalid", "key_invalid"):
            raise


def _report_identity(client: "httpx.Client", as_json: bool) -> None:
    who = call(client, "GET", "/api/auth/whoami")
    url, person = portal_url(), who["kind"] == "person"
    rights = "role" if person else "scopes"
    rows = [[each["project"], each[rights]] for each in who["projects"]]
    expiry = f"{who['expires_at'][:16].replace('T', ' ')} UTC" if who["expires_at"] else "never"
    lines = [
        f"Signed in to {url} as {who['name']}.",
        f"Credential: {f'your login, in {logins.login_file(url)}' if person else 'REPLAYPROOF_API_KEY'}",
        f"Expires: {expiry}\n",
        table(["project", rights], rows) if rows else "You are in no project. Ask an admin to invite you.",
    ]
    document = who | {"url": url, "credential": "login" if person else "REPLAYPROOF_API_KEY"}
    report(document, "\n".join(lines), as_json)


CLIENT = {"client_id": LOGIN_CLIENT_ID}
GRANT = "urn:ietf:params:oauth:grant-type:device_code"
CODE_FIELDS = {"device_code", "user_code", "verification_uri_complete", "expires_in", "interval"}


def request_code(client: "httpx.Client") -> dict[str, Any]:
    response = send(client, "POST", "/api/auth/device", data=CLIENT)
    code = _document(response)
    if not code.keys() >= CODE_FIELDS:
        raise _oauth_refusal(response)
    return code


def await_token(client: "httpx.Client", code: dict[str, Any]) -> str:
    form = CLIENT | {"grant_type": GRANT, "device_code": code["device_code"], "machine": socket.gethostname()}
    interval, left = code["interval"], code["expires_in"]
    while left > 0:
        time.sleep(min(interval, left))
        left -= interval
        try:
            response = send(client, "POST", "/api/auth/token", data=form)
        except Refusal:
            response = None
        if response is None or response.is_server_error:
            # The portal may be restarting, and the code outlives that.
            interval *= 2
            continue
        match _document(response):
            case {"access_token": str(token)}:
                return token
            case {"error": "authorization_pending"}:
                pass
            case {"error": "slow_down"}:
                interval += 5
            case {"error": "access_denied"}:
                raise Refusal(
                    "login_denied", "It was denied in the browser. Run `replayproof login` to retry."
                )
            # allauth forgets an expired code, and then calls it invalid.
            case {"error": "expired_token" | "invalid_grant"}:
                break
            case _:
                raise _oauth_refusal(response)
    raise Refusal("login_expired", "The code has expired. Run `replayproof login` for a new one.")


def _document(response: "httpx.Response") -> dict[str, Any]:
    try:
        return dict(response.json())
    except (ValueError, TypeError):
        raise unexpected_answer(response) from None


def _oauth_refusal(response: "httpx.Response") -> Refusal:
    match _document(response):
        case {"error": {"code": str(code), "message": str(message)}}:
            return Refusal(code, message)
        case {"error": str(code), "error_description": str(message)}:
            return Refusal(code, message)
    return unexpected_answer(response)
