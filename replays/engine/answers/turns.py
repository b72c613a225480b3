"""Numbers production's turns as a trial will: by how many messages the recorded customer has sent."""

from collections.abc import Iterator
from dataclasses import replace

from portal.traces.run import Message, Run
from replays.engine.importing.person import read_person
from replays.engine.scenes.production import Production


class TurnCounter:
    """Enter each run in order, and then ask about its requests in order."""

    def __init__(self, production: Production) -> None:
        self._production = production
        # The person's messages up to the end of the present run.
        self.total = 0
        # The turn of the last request.
        self.latest = 0
        self._messages: list[Message] = []
        # For each message under the user's role, whether the person wrote it.
        self._by_person: list[bool] = []
        self._is_first_run = False

    def enter(self, run: Run) -> None:
        self._is_first_run = run is self._production.runs[0]
        self._messages = run.messages
        own = [message for message in run.messages if self._is_first_run or not message.earlier]
        # Only who spoke matters here, and looking through tool results is most of the reader's work.
        alone = replace(run, messages=[said for said in own if said.role != "tool"], tool_calls=[])
        written = read_person(Production([alone], self._production.model_calls)).messages
        self.total += len(written)
        self.latest = self.total - max(len(written) - 1, 0)
        self._by_person = []
        for message in reversed(_from_user(run.messages)):
            self._by_person.insert(0, bool(written) and message.content == written[-1])
            if self._by_person[0]:
                written.pop()
        now = [said.role for said in own if not said.earlier and said.content and said.role != "tool"]
        is_transcript = any(call["span_id"] is None for call in self._production.model_calls)
        if not is_transcript and "user assistant user" not in " ".join(now):
            self.latest = self.total
        elif is_transcript and self._is_first_run:
            # A transcript may open with a greeting, which comes before any turn.
            self.latest = 0

    def of_request(self, messages: list[Message]) -> int:
        still_to_come = sum(self._by_person[len(_from_user(messages)) :])
        self.latest = max(self.latest, self.total - still_to_come)
        return self.latest

    def replies_known_only_as_history(self) -> Iterator[tuple[int, str]]:
        """An export may begin in the middle of a conversation, but the customer starts at its beginning."""
        turn = 0
        for message in self._messages if self._is_first_run else ():
            if message.earlier and message.content and message.content.strip():
                turn += message.role == "user"
                if message.role == "assistant" and not message.requests and turn < self.latest:
                    yield turn, message.content


def _from_user(messages: list[Message]) -> list[Message]:
    return [message for message in messages if message.role == "user"]
