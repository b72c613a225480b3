"""The Slack twin's state: a customer, a bot, their private channel and their direct messages."""

import time
from dataclasses import dataclass, field
from typing import Any

_READ = ("pretext", "title", "text", "value", "fields", "elements", "rows", "blocks")
# The elements of these blocks are pieces of one paragraph.
_INLINE = ("rich_text_section", "rich_text_quote", "rich_text_preformatted")

Document = dict[str, Any]

TEAM, APP, BOT, BOT_USER = "T0REPLAY000", "A0REPLAY000", "B0REPLAY000", "U0REPLAYBOT"
CHANNEL, CHANNEL_NAME, DIRECT = "C0REPLAY000", "support", "D0REPLAY000"
CUSTOMER = "U0CUSTOMER0"


class SlackError(Exception):
    """One of Slack's error codes, with the detail that it gives in `response_metadata`."""

    def __init__(self, code: str, detail: str | None = None) -> None:
        self.answer: Document = {"ok": False, "error": code}
        if detail:
            self.answer["response_metadata"] = {"messages": [f"[ERROR] {detail}"]}


@dataclass(slots=True)
class SlackMessage:
    channel: str
    ts: str
    user: str
    thread_ts: str | None
    # How many messages the customer had sent when this one's text last changed.
    turn: int
    text: str = ""
    # Blocks, attachments and metadata, as they were sent.
    parts: Document = field(default_factory=dict)
    # Who reacted, by emoji.
    reactions: dict[str, list[str]] = field(default_factory=dict)
    ephemeral: bool = False
    streaming: bool = False

    @property
    def visible_text(self) -> str:
        if self.text.strip():
            return self.text
        return text_in([self.parts.get("blocks"), self.parts.get("attachments")])


class SlackWorkspace:
    def __init__(self, customer: str | None) -> None:
        self.customer = customer or CUSTOMER
        # By timestamp, oldest first.
        self.messages: dict[str, SlackMessage] = {}
        self.customer_messages: list[SlackMessage] = []
        # The threads in which the bot shows a status such as "is thinking".
        self.statuses: set[str] = set()
        # The threads whose agent session is `processing`. A reply clears a status, but not this.
        self.processing: set[str] = set()
        self._microseconds = 0

    @property
    def thread_ts(self) -> str | None:
        return self.customer_messages[0].ts if self.customer_messages else None

    def post_as_customer(self, text: str) -> None:
        self.customer_messages.append(self._add(CHANNEL, self.customer, self.thread_ts, text))
        self.statuses.clear()
        self.processing.clear()

    def post(self, channel: str, thread_ts: str | None, text: str) -> SlackMessage:
        # Slack clears the status when the app replies.
        self.statuses.clear()
        return self._add(channel, BOT_USER, thread_ts, text)

    def _add(self, channel: str, user: str, thread_ts: str | None, text: str) -> SlackMessage:
        self._microseconds = max(self._microseconds + 1, time.time_ns() // 1000)
        ts = "{}.{:06}".format(*divmod(self._microseconds, 10**6))
        message = self.messages[ts] = SlackMessage(
            channel, ts, user, thread_ts, len(self.customer_messages), text
        )
        return message

    def bot_replies(self) -> list[SlackMessage]:
        """What the bot has written since the customer last did."""
        turn = len(self.customer_messages)
        return [each for each in self.messages.values() if each.user == BOT_USER and each.turn == turn]

    @property
    def bot_is_writing(self) -> bool:
        return bool(self.statuses or self.processing) or any(each.streaming for each in self.bot_replies())

    def in_channel(self, channel: str) -> list[SlackMessage]:
        return [each for each in self.messages.values() if each.channel == channel and not each.ephemeral]

    def find(self, channel: str, ts: str, otherwise: str = "message_not_found") -> SlackMessage:
        message = self.messages.get(ts)
        if message is None or message.channel != channel or message.ephemeral:
            raise SlackError(otherwise)
        return message

    def api_message(self, message: SlackMessage) -> Document:
        document: Document = {"type": "message", "user": message.user, "ts": message.ts, "team": TEAM}
        document |= {"text": message.text, **message.parts}
        if message.user == BOT_USER:
            document |= {"bot_id": BOT, "app_id": APP}
        if message.thread_ts:
            document["thread_ts"] = message.thread_ts
            if parent := self.messages.get(message.thread_ts):
                document["parent_user_id"] = parent.user
        elif replies := [each for each in self.in_channel(message.channel) if each.thread_ts == message.ts]:
            document |= {"thread_ts": message.ts, "reply_count": len(replies), "latest_reply": replies[-1].ts}
        if message.reactions:
            document["reactions"] = [
                {"name": name, "users": list(users), "count": len(users)}
                for name, users in message.reactions.items()
            ]
        return document


def text_in(part: Any) -> str:
    """The text that a person reads in Block Kit blocks and in attachments."""
    if isinstance(part, str):
        return part
    if isinstance(part, list):
        return "\n".join(filter(None, map(text_in, part)))
    if not isinstance(part, dict):
        return ""
    match part:
        case {"type": "actions" | "context_actions" | "input"}:
            # The customer only writes messages, so buttons and inputs are left out.
            return ""
        case {"type": kind, "elements": list(runs)} if kind in _INLINE:
            return "".join(map(text_in, runs))
        case {"type": "link", "url": str(url)}:
            return f"{label} ({url})" if (label := text_in(part.get("text"))) else url
        case {"type": "emoji", "name": str(name)}:
            return f":{name}:"
        case {"type": "user", "user_id": str(user)}:
            return f"<@{user}>"
        case {"type": "channel", "channel_id": str(channel)}:
            return f"<#{channel}>"
    return text_in([part.get(key) for key in _READ])
