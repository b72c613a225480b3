"""Groups runs into conversations, by session id or else by the history that each run carries.

For a run with no session id, `thread_keys` makes digests of its history and of its whole transcript. A run
continues an earlier one if its history equals that run's transcript. Runs that open with the same exchange
form a family, and only runs of one family are compared.
"""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from portal.traces.run import ThreadKeys
from portal.traces.span_reader import RawMessage
from portal.traces.transcript import Transcript, is_observation

MAX_CONVERSATION_ID = 200

_NO_TIME = datetime.min.replace(tzinfo=UTC)
_ANYONE = object()


@dataclass(slots=True)
class ConversationTurn:
    run_id: str
    session_id: str | None
    user_id: str | None
    occurred_at: datetime | None
    thread: ThreadKeys | None


def session_conversation_id(session_id: str) -> str:
    if len(session_id) <= MAX_CONVERSATION_ID:
        return session_id
    return "sha256:" + hashlib.sha256(session_id.encode(errors="replace")).hexdigest()


def stitch(turns: Iterable[ConversationTurn]) -> dict[str, str]:
    """Maps each run id to its conversation id. A run's result depends only on the runs of its family."""
    conversations = {}
    families: dict[int, list[tuple[ConversationTurn, ThreadKeys]]] = defaultdict(list)
    for turn in sorted(turns, key=lambda turn: turn.run_id):
        conversations[turn.run_id] = (
            session_conversation_id(turn.session_id) if turn.session_id else turn.run_id
        )
        if turn.thread:
            families[turn.thread.family].append((turn, turn.thread))
    for members in families.values():
        if len(members) > 1:
            family = _Family(conversations)
            # Where coarse or missing clocks leave a tie, the run with the shorter history came first.
            length = _history_lengths([keys for _, keys in members])
            members.sort(key=lambda member: (member[0].occurred_at or _NO_TIME, length[member[1].history]))
            for turn, keys in members:
                family.add(turn, keys)
    return conversations


def _history_lengths(threads: list[ThreadKeys]) -> dict[int | None, int]:
    previous = {keys.transcript: keys.history for keys in threads}
    lengths: dict[int | None, int] = {None: 0}
    for keys in threads:
        path, digest = [], keys.history
        while digest not in lengths:
            lengths[digest] = 0
            path.append(digest)
            digest = previous.get(digest)
        for steps, later in enumerate(reversed(path), lengths[digest] + 1):
            lengths[later] = steps
    return lengths


class _Family:
    """Takes a family's turns oldest first, and links each to the latest earlier turn that it can continue."""

    def __init__(self, conversations: dict[str, str]) -> None:
        self.conversations = conversations
        self.owners: dict[str, str] = {}
        self.continued: set[str] = set()
        # Stacks of turns, keyed by transcript and by who may continue them. `waiting` drops those that were
        # continued, and `seen` keeps them.
        self.waiting: dict[Hashable, list[ConversationTurn]] = defaultdict(list)
        self.seen: dict[Hashable, list[ConversationTurn]] = defaultdict(list)

    def add(self, turn: ConversationTurn, keys: ThreadKeys) -> None:
        if keys.history is not None and (earlier := self._continues(turn, keys.history)):
            self.continued.add(earlier.run_id)
            if not turn.session_id:
                self.conversations[turn.run_id] = self.conversations[earlier.run_id]
        if turn.user_id:
            self.owners.setdefault(self.conversations[turn.run_id], turn.user_id)
        if keys.transcript is not None:
            for audience in (self._user(turn), _ANYONE, ("session", turn.session_id)):
                self.waiting[keys.transcript, audience].append(turn)
                self.seen[keys.transcript, audience].append(turn)

    def _user(self, turn: ConversationTurn) -> str | None:
        return turn.user_id or self.owners.get(self.conversations[turn.run_id])

    def _continues(self, turn: ConversationTurn, history: int) -> ConversationTurn | None:
        audiences: tuple[Hashable, ...] = (turn.user_id, None) if turn.user_id else (None, _ANYONE)
        if turn.session_id:
            audiences = (("session", turn.session_id),)
        # A turn is continued twice, as by a retry or an edited message, only when no other is waiting.
        for stacks in (self.waiting, self.seen):
            for audience in audiences:
                stack = stacks.get((history, audience), [])
                while stack:
                    earlier = stack[-1]
                    taken = stacks is self.waiting and earlier.run_id in self.continued
                    if audience is None and (owner := self._user(earlier)):
                        # Its user has become known since it was filed.
                        self.seen[history, owner].append(earlier)
                    elif not taken:
                        return earlier
                    stack.pop()
        return None


def thread_keys(transcript: Transcript) -> ThreadKeys | None:
    if transcript.input_index is None or not transcript.input:
        return None
    before = _exchanges(transcript.messages[: transcript.turn_start])
    this_turn = transcript.messages[transcript.turn_start : transcript.input_index + 1]
    digests = []
    running = hashlib.blake2b(digest_size=8)
    for questions, reply in [
        *before,
        ([m.text or "" for m in this_turn if m.role == "user"], transcript.output),
    ]:
        for text in (*questions, reply or ""):
            running.update(text.strip().encode(errors="replace") + b"\xff")
        running.update(b"\xfe")
        digests.append(int.from_bytes(running.digest(), signed=True))
    return ThreadKeys(
        family=digests[0],
        history=digests[-2] if before else None,
        transcript=digests[-1] if transcript.output else None,
    )


def _exchanges(history: list[RawMessage]) -> list[tuple[list[str], str | None]]:
    """Each turn's questions and last reply. Applications differ in what else they carry along."""
    exchanges: list[tuple[list[str], str | None]] = []
    for message in history:
        if message.role == "user" and not is_observation(message):
            if not exchanges or exchanges[-1][1] is not None:
                exchanges.append(([], None))
            exchanges[-1][0].append(message.text or "")
        elif message.role == "assistant" and message.text and exchanges:
            exchanges[-1] = (exchanges[-1][0], message.text)
    return exchanges
