"""Runs to conversations: by session id, or else by what was said before."""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from portal.traces.run import ThreadKeys

MAX_CONVERSATION_ID = 200

_NO_TIME = datetime.min.replace(tzinfo=UTC)
_ANYONE = object()


@dataclass(slots=True)
class Turn:
    run_id: str
    session_id: str | None
    user_id: str | None
    occurred_at: datetime | None
    thread: ThreadKeys | None


def session_conversation_id(session_id: str) -> str:
    if len(session_id) <= MAX_CONVERSATION_ID:
        return session_id
    return "sha256:" + hashlib.sha256(session_id.encode(errors="replace")).hexdigest()


def stitch(turns: Iterable[Turn]) -> dict[str, str]:
    """Maps run id to conversation id. A run's result depends only on runs of its own family."""
    conversations = {}
    families: dict[int, list[tuple[Turn, ThreadKeys]]] = defaultdict(list)
    for turn in sorted(turns, key=lambda turn: turn.run_id):
        conversations[turn.run_id] = (
            session_conversation_id(turn.session_id) if turn.session_id else turn.run_id
        )
        if turn.thread:
            families[turn.thread.family].append((turn, turn.thread))
    for members in families.values():
        if len(members) > 1:
            family = _Family(conversations)
            # Coarse or missing clocks leave ties, and there the shorter history came first.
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
    """Takes turns oldest first, and gives each the latest earlier turn that it can continue."""

    def __init__(self, conversations: dict[str, str]) -> None:
        self.conversations = conversations
        self.owners: dict[str, str] = {}
        self.continued: set[str] = set()
        # Stacks of turns by transcript and by who may continue them.
        self.waiting: dict[Hashable, list[Turn]] = defaultdict(list)
        self.seen: dict[Hashable, list[Turn]] = defaultdict(list)

    def add(self, turn: Turn, keys: ThreadKeys) -> None:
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

    def _user(self, turn: Turn) -> str | None:
        return turn.user_id or self.owners.get(self.conversations[turn.run_id])

    def _continues(self, turn: Turn, history: int) -> Turn | None:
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
