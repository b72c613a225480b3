"""The conversation as an agent that calls `chat` or `entry` gets it."""

from typing import Any

from portal.traces.values import safe_text
from replays.engine.scenes.scene import agent_input
from replays.engine.settings import AgentSettings
from replays.engine.slack.twin import SlackTwin
from replays.engine.tools.history import ShownResults, chat_history
from replays.engine.tools.pauses import PauseAnswerer
from replays.engine.tools.work_reports import WorkReports, reporter_in
from replays.engine.trial_server.http import BadRequest
from replays.engine.trial_server.log import Fault, TrialLog
from replays.engine.trials.loaded_scenes import LoadedScene


class ChatInbox:
    """Hands the customer's messages to an agent that calls `chat` or `entry`, and takes its replies."""

    def __init__(self, log: TrialLog, twin: SlackTwin, loaded: LoadedScene, settings: AgentSettings) -> None:
        scene = loaded.scene
        self._log, self._twin, self._user_id = log, twin, scene.user_id
        self.persistent = (settings.input or agent_input(loaded.folder, scene)) == "persistent"
        self.pauses = PauseAnswerer(log, scene, loaded.production, loaded.definitions)
        self.work_reports = WorkReports(log)
        self._has_customer = bool(scene.customer)
        # The last turn whose message the agent took, and the last one that it answered.
        self.taken = self.answered = 0
        # Whether the agent has finished with its last message and waits for another.
        self.waiting = False
        # Whether the process that took the last message reports its work, and the last turn after which
        # such a process was let go. Until then it cannot exit, which would end that work.
        self.is_reporting = False
        self._released = 0
        self._closed = False
        self._shown = ShownResults(log)
        log.request_listeners.append(self._shown.note_request)

    def take(self, fields: dict[str, Any]) -> dict[str, Any]:
        if fields.get("via") == "entry" and self._has_customer:
            message = "This scene has a customer, and entry(fn) takes one message. Call chat(reply) instead."
            self._log.spoil(Fault("harness", "agent_needs_chat", message))
        with self._log.changing():
            if isinstance(pausing := fields.get("pausing_tools"), list):
                self.pauses.pausing_tools.update(map(str, pausing))
            # A second `chat` that waited here would outlive its process and take the next one's message.
            if not self.persistent and self.taken == self._log.turn:
                return {"done": True}
            self.waiting = True
            self._log.changed.notify_all()
            self._log.wait(lambda: self._closed or self._log.turn > self.taken, None)
            self.waiting = False
            if self._closed or self._log.ended:
                return {"done": True}
            self.taken = self._log.turn
            if reporter := reporter_in(fields):
                self.work_reports.expect(reporter)
            self.is_reporting = reporter is not None
            with_calls = fields.get("tool_calls") is True
            messages = chat_history(self._log.events, self._user_id, tool_calls=with_calls, shown=self._shown)
            return {"messages": messages}

    def reply(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Returns whether the agent should ask for another message."""
        if not isinstance(text := fields.get("text"), str | None):
            raise BadRequest("`text` must be of type str.")
        with self._log.changing():
            if self.answered == self.taken:
                raise BadRequest("No message is waiting for a reply.")
            if text and text.strip():
                self._twin.post_as_agent(safe_text(text))
            self.answered = turn = self.taken
        if self.is_reporting and not self.persistent:
            self._log.wait(lambda: self._released >= turn, None)
        return {"more": self.persistent}

    def release(self) -> None:
        with self._log.changing():
            self._released = self.answered

    def close(self) -> None:
        with self._log.changing():
            self._closed = True
