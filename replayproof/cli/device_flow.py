"""The client's half of OAuth's device flow (RFC 8628)."""

import socket
import time
from typing import Any

import httpx

from replayproof.cli.client import send, unexpected
from replayproof.common.refusals import Refusal
from replayproof.common.wire import LOGIN_CLIENT_ID

CLIENT = {"client_id": LOGIN_CLIENT_ID}
GRANT = "urn:ietf:params:oauth:grant-type:device_code"
CODE_FIELDS = {"device_code", "user_code", "verification_uri_complete", "expires_in", "interval"}


def request_code(client: httpx.Client) -> dict[str, Any]:
    response = send(client, "POST", "/api/auth/device", data=CLIENT)
    code = _document(response)
    if not code.keys() >= CODE_FIELDS:
        raise _refused(response)
    return code


def await_token(client: httpx.Client, code: dict[str, Any]) -> str:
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
                raise _refused(response)
    raise Refusal("login_expired", "The code has expired. Run `replayproof login` for a new one.")


def _document(response: httpx.Response) -> dict[str, Any]:
    try:
        return dict(response.json())
    except (ValueError, TypeError):
        raise unexpected(response) from None


def _refused(response: httpx.Response) -> Refusal:
    match _document(response):
        case {"error": {"code": str(code), "message": str(message)}}:
            return Refusal(code, message)
        case {"error": str(code), "error_description": str(message)}:
            return Refusal(code, message)
    return unexpected(response)
