"""Hands the customer's messages to an agent that calls `chat` or `entry`, and takes its replies."""

from typing import Any

from portal.traces.values import safe_text
from replays.engine.slack.twin import SlackTwin
from replays.engine.world.log import Fault, TrialLog
from replays.engine.world.server import BadRequest


class ChatInbox:
    def __init__(
        self, log: TrialLog, twin: SlackTwin, user_id: str | None, *, persistent: bool, has_customer: bool
    ) -> None:
        self._log, self._twin, self._user_id = log, twin, user_id
        self.persistent, self._has_customer = persistent, has_customer
        # The last turn whose message was taken, and the last that was answered.
        self.taken = self.answered = 0
        self._closed = False

    def take(self, by_entry: bool) -> dict[str, Any]:
        if by_entry and self._has_customer:
            message = "This scene has a customer, and entry(fn) takes one message. Call chat(reply) instead."
            self._log.spoil(Fault("harness", "agent_needs_chat", message))
        with self._log.changing():
            # A second `chat` that waited would outlive its process, and take the next one's message.
            if not self.persistent and self.taken == self._log.turn:
                return {"done": True}
            self._log.wait(lambda: self._closed or self._log.turn > self.taken, None)
            if self._closed or self._log.ended:
                return {"done": True}
            self.taken = self._log.turn
            said = self._log.of_kind("message")
        users = {"user": self._user_id, "assistant": None}
        return {
            "messages": [{"role": m["role"], "content": m["content"], "user": users[m["role"]]} for m in said]
        }

    def reply(self, text: str | None) -> bool:
        """Whether the agent should ask for another message."""
        with self._log.changing():
            if self.answered == self.taken:
                raise BadRequest("No message is waiting for a reply.")
            if text and text.strip():
                self._twin.post_as_agent(safe_text(text))
            self.answered = self.taken
        return self.persistent

    def close(self) -> None:
        with self._log.changing():
            self._closed = True
