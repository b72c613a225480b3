"""The Events API: what Slack tells an app of a message, and its delivery by signed HTTP."""

import hmac
import json
import secrets
import time
from contextlib import closing
from typing import Literal
from urllib.parse import urlsplit

from replays.engine.slack.workspace import APP, BOT_USER, TEAM, Document, SlackMessage, SlackWorkspace

SlackEventKind = Literal["app_mention", "message"]

# How long Slack gives an app to acknowledge an event.
ACK_SECONDS = 3.0


def event_payload(workspace: SlackWorkspace, message: SlackMessage, kind: SlackEventKind) -> Document:
    event = workspace.shown(message) | {"type": kind, "channel": message.channel, "event_ts": message.ts}
    if kind == "message":
        event["channel_type"] = "group"
    installed = {"enterprise_id": None, "team_id": TEAM, "user_id": BOT_USER, "is_bot": True}
    return {
        "type": "event_callback",
        "team_id": TEAM,
        "api_app_id": APP,
        "event": event,
        "event_id": f"Ev{secrets.token_hex(5).upper()}",
        "event_time": int(time.time()),
        "authorizations": [installed | {"is_enterprise_install": False}],
        "is_ext_shared_channel": False,
    }


def post_signed(url: str, secret: str, payload: Document) -> int | None:
    """The app's status, or None when it has the event and is still at work on it. Raises OSError."""
    # Not httpx, whose import and client cost more than the rest of a trial.
    from http.client import HTTPConnection, HTTPException

    body, now = json.dumps(payload), str(int(time.time()))
    signature = hmac.new(secret.encode(), f"v0:{now}:{body}".encode(), "sha256").hexdigest()
    headers = {
        "Content-Type": "application/json",
        "X-Slack-Request-Timestamp": now,
        "X-Slack-Signature": f"v0={signature}",
    }
    address = urlsplit(url)
    with closing(HTTPConnection(address.netloc, timeout=ACK_SECONDS)) as connection:
        try:
            connection.request("POST", address._replace(scheme="", netloc="").geturl(), body, headers)
            try:
                response = connection.getresponse()
                response.read(2**16)
            except TimeoutError:
                return None
        except (HTTPException, UnicodeError) as error:
            raise OSError(f"{type(error).__name__}: {error}") from error
    return response.status
