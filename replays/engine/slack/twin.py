"""Serves Slack's Web API to one trial's agent, and delivers events to it by Socket Mode or signed HTTP."""

import hmac
import json
import secrets
import time
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from replays.engine.slack.web_api import METHODS, TwinLink, arguments_of
from replays.engine.slack.workspace import (
    APP,
    BOT_USER,
    CHANNEL,
    TEAM,
    Document,
    SlackError,
    SlackMessage,
    SlackWorkspace,
)
from replays.engine.trial_server.http import (
    AgentRequest,
    AgentWebSocket,
    ServiceResponse,
    WebSocketHandler,
    json_response,
)
from replays.engine.trial_server.log import Event, TrialLog

SlackEventKind = Literal["app_mention", "message"]

# How long Slack gives an app to acknowledge an event.
ACK_SECONDS = 3.0

# These tokens are not secret. The random token in the trial's address keeps others out.
BOT_TOKEN, APP_TOKEN = "xoxb-replayproof-twin", "xapp-replayproof-twin"
MENTION = f"<@{BOT_USER}> "
_OPEN_SOCKET, _SOCKET_PATH = "apps.connections.open", "socket"
# An app may look things up only to decide that a message is not for it.
_LOOKUPS = ("auth.", "apps.", "users.", "conversations.", "reactions.get")


class _EventRefused(Exception):
    pass


class Redelivery(NamedTuple):
    turn: int
    first: SlackEventKind
    second: SlackEventKind
    # How many events the log had by then.
    events: int


# Waits while the app is seen to be at work on an event and the given condition is false. Returns whether the
# app is then known to be idle.
AwaitIdle = Callable[[Callable[[], bool]], bool]


class SlackTwin:
    def __init__(
        self, log: TrialLog, user_id: str | None, url: str, subscribed: Collection[SlackEventKind] = ()
    ) -> None:
        self._log, self._url, self._subscribed = log, url, subscribed
        # The first message that was sent again although the app may have taken it.
        self.redelivery: Redelivery | None = None
        self._workspace = SlackWorkspace(user_id)
        self._sockets: list[AgentWebSocket] = []
        self._acknowledged: set[str] = set()
        # The kind of event that the app turned out not to listen to.
        self._ignored_kind: SlackEventKind | None = None
        # The kinds on which it has set to work, and the most seconds that it took to do so.
        self._taken_kinds: set[SlackEventKind] = set()
        self._slowest_start = 0.0
        self.environment = {
            "SLACK_API_URL": f"{url}/",
            "SLACK_BOT_TOKEN": BOT_TOKEN,
            "SLACK_APP_TOKEN": APP_TOKEN,
            # The app's own port has no token in its path, so this one is a real secret.
            "SLACK_SIGNING_SECRET": secrets.token_hex(16),
        }

    def __call__(self, request: AgentRequest) -> ServiceResponse | WebSocketHandler:
        if request.path == _SOCKET_PATH:
            return self._serve_socket
        given: Document = {}
        with self._log.changing():
            try:
                given = arguments_of(request)
                in_body = given.pop("token", None)
                token = request.headers.get("authorization", "").partition(" ")[2].strip() or in_body
                answer = self._answer(request.path, token, given)
            except SlackError as error:
                answer = error.answer
            if request.path.startswith("chat.") and answer["ok"]:
                self._note_reply(is_last=False)
            outcome = {"ok": answer["ok"], "error": answer.get("error")}
            self._log.add("slack_call", method=request.path, arguments=given, **outcome)
            return json_response(answer)

    def _answer(self, method: str, token: object, given: Document) -> Document:
        if method not in METHODS and method != _OPEN_SOCKET:
            return {"ok": False, "error": "unknown_method", "req_method": method}
        if not token:
            raise SlackError("not_authed")
        if token not in (BOT_TOKEN, APP_TOKEN):
            raise SlackError("invalid_auth")
        if (token == APP_TOKEN) != (method == _OPEN_SOCKET):
            raise SlackError("not_allowed_token_type")
        if method == _OPEN_SOCKET:
            # Clients append `&name=value`, so the address needs a query.
            return {"ok": True, "url": f"ws{self._url.removeprefix('http')}/{_SOCKET_PATH}?ticket=twin"}
        return METHODS[method].call(self._workspace, given)

    def run_tool(self, link: TwinLink, arguments: Document) -> Document:
        with self._log.changing():
            return METHODS[link.method].call(
                self._workspace, link.slack_arguments(self._workspace, arguments)
            )

    def post_as_customer(self, text: str) -> None:
        with self._log.changing():
            self._workspace.post_as_customer(text if self._workspace.customer_messages else MENTION + text)

    def post_as_agent(self, text: str) -> None:
        with self._log.changing():
            self._note_reply(is_last=True)
            self._workspace.post(CHANNEL, self._workspace.thread_ts, text)

    def _note_reply(self, *, is_last: bool) -> None:
        for listener in self._log.reply_listeners:
            listener(is_last)

    def reply(self) -> str | None:
        with self._log.changed:
            texts = [message.visible_text for message in self._workspace.bot_replies()]
        return "\n\n".join(text for text in texts if text.strip()) or None

    @property
    def still_writing(self) -> bool:
        with self._log.changed:
            return self._workspace.bot_is_writing

    @property
    def socket_connected(self) -> bool:
        with self._log.changed:
            return bool(self._sockets)

    def deliver_by_socket(self, patience: float = ACK_SECONDS, await_idle: AwaitIdle | None = None) -> None:
        """Returns when the app has taken the event, or when the time to acknowledge it has passed."""
        self._deliver(self._send_by_socket, patience, await_idle, can_refuse=False)

    def deliver_by_http(
        self, url: str, patience: float = ACK_SECONDS, await_idle: AwaitIdle | None = None
    ) -> str | None:
        """Returns what went wrong, if anything."""
        statuses: list[int | None] = []

        def send(payload: Document) -> bool:
            statuses.append(post_signed(url, self.environment["SLACK_SIGNING_SECRET"], payload))
            if statuses[-1] not in (None, 404, *range(200, 300)):
                raise _EventRefused
            return statuses[-1] != 404

        try:
            if self._deliver(send, patience, await_idle, can_refuse=True):
                return None
        except OSError as error:
            return f"The event did not reach {url} ({error}). Have the app listen on $PORT."
        except _EventRefused:
            advice = "Have it read SLACK_SIGNING_SECRET." if statuses[-1] in (401, 403) else "See its output."
            return f"The app answered the event at {url} with HTTP {statuses[-1]}. {advice}"
        return (
            f"The app answered HTTP 404 at {url}. Check agent.events_path, "
            "and that the app listens to app_mention or message events."
        )

    def _deliver(
        self,
        send: Callable[[Document], bool],
        patience: float,
        await_idle: AwaitIdle | None,
        *,
        can_refuse: bool,
    ) -> bool:
        """Sends the customer's last message as one kind of event and, if the app ignores it, as the other.

        Slack sends an app only the kinds that it subscribes to, which the twin knows only if it is told.
        Sending both at once would make an app with two listeners answer twice. `send` returns whether the
        app acknowledged the event, and so does this. Bolt for JavaScript acknowledges every event, so an app
        that then does nothing for `patience` seconds seems to have ignored it too. With `can_refuse`, no
        acknowledgement means that the app said it has no listener.
        """
        message = self._workspace.customer_messages[-1]
        kinds: list[SlackEventKind] = ["app_mention", "message"]
        if message.thread_ts and self._ignored_kind != "message":
            kinds.reverse()
        if self._subscribed:
            return send(self._event(message, next(kind for kind in kinds if kind in self._subscribed)))
        first, second = kinds
        started, before = time.monotonic(), len(self._log.events)
        if acknowledged := send(self._event(message, first)):
            if first in self._taken_kinds:
                return True
            # An app that was slow to begin one answer may be as slow with the next.
            if self._awaits_work(started, before, max(patience, 2 * self._slowest_start)):
                self._taken_kinds.add(first)
                return True
        if acknowledged or not can_refuse:
            is_idle = await_idle and await_idle(lambda: self._has_worked(before))
            if self._awaits_work(started, before, 0):
                self._taken_kinds.add(first)
                return True
            # An app that acknowledged may yet be waiting for something that the SDK cannot see.
            if (acknowledged or not is_idle) and not self.redelivery:
                self.redelivery = Redelivery(self._log.turn, first, second, len(self._log.events))
        if self._log.ended:
            return True
        self._ignored_kind = first
        acknowledged |= send(self._event(message, second))
        if acknowledged and not message.thread_ts:
            # Only to learn how slow the app is, since the work may still be its answer to the first event.
            self._awaits_work(started, before, patience)
        return acknowledged

    def _awaits_work(self, started: float, before: int, seconds: float) -> bool:
        works = self._log.wait(lambda: self._has_worked(before), seconds)
        self._slowest_start = max(self._slowest_start, time.monotonic() - started if works else 0)
        return works

    def _has_worked(self, before: int) -> bool:
        return bool(self._log.calls_in_flight) or any(map(is_work, self._log.events[before:]))

    def _event(self, message: SlackMessage, kind: SlackEventKind) -> Document:
        with self._log.changing():
            # A person whose reply is ignored mentions the bot.
            if kind == "app_mention" and not message.text.startswith(MENTION):
                message.text = MENTION + message.text
            return event_payload(self._workspace, message, kind)

    def _send_by_socket(self, payload: Document) -> bool:
        log, envelope = self._log, secrets.token_hex(16)
        # An app may be between two connections.
        log.wait(lambda: self._sockets, ACK_SECONDS)
        before = len(log.events)
        wrapping = {"type": "events_api", "envelope_id": envelope, "accepts_response_payload": False}
        for app in self._sockets[-1:]:
            app.send(json.dumps(wrapping | {"payload": payload, "retry_attempt": 0, "retry_reason": ""}))
        # Bolt acknowledges only events that a listener takes, and may do so after the listener has finished.
        # So any call to the trial also shows that the app took the event.
        taken = log.wait(
            lambda: envelope in self._acknowledged or len(log.events) > before or log.calls_in_flight,
            ACK_SECONDS,
        )
        return taken or bool(log.ended)

    def _serve_socket(self, app: AgentWebSocket) -> None:
        with self._log.changing():
            app.send(json.dumps({"type": "hello", "num_connections": 1, "connection_info": {"app_id": APP}}))
            self._sockets.append(app)
        try:
            for text in app.messages:
                with suppress(ValueError, LookupError, TypeError, RecursionError):
                    envelope = str(json.loads(text)["envelope_id"])
                    with self._log.changing():
                        self._acknowledged.add(envelope)
        finally:
            with self._log.changing():
                self._sockets.remove(app)


def is_work(event: Event) -> bool:
    return event["kind"] != "slack_call" or not event["method"].startswith(_LOOKUPS)


def event_payload(workspace: SlackWorkspace, message: SlackMessage, kind: SlackEventKind) -> Document:
    event = workspace.api_message(message) | {
        "type": kind,
        "channel": message.channel,
        "event_ts": message.ts,
    }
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
    """Returns the app's HTTP status, or None if it is still working on the event. Raises OSError."""
    # This avoids httpx, whose client takes longer to set up than the rest of a trial.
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
