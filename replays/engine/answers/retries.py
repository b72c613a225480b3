"""Tells a retry of a failed model call from a different call, while the requests are at hand."""

import hashlib
import json
import re
from dataclasses import dataclass
from itertools import count

from replays.engine.answers.asking import Document, ModelRequest, objects, offered_names
from replays.engine.world.server import AgentRequest

# A prompt that is built again for a retry may hold the time.
_CLOCK = re.compile(r"\d+")
# What the other paths are asked about. The rest of a body is the model and its settings.
_CONTENT_FIELDS = ("input", "prompt", "system", "messages", "query", "documents")


@dataclass(frozen=True, slots=True)
class RetryKey:
    """A request without its model, its settings and its API, which a fallback may change."""

    turn: int
    # The instructions, tools and attachments, or else the path.
    frame: tuple[str, ...]
    # Tool calls and their results are left out, since an agent may retry its whole loop.
    said: tuple[str, ...]

    def repeats(self, failed: "RetryKey", *, was_refused: bool) -> bool:
        """`was_refused` is for a request that was itself at fault, and so has to change."""
        if (self.turn, self.frame) != (failed.turn, failed.frame):
            return False
        if self.said == failed.said or not (self.said and failed.said):
            return self.said == failed.said
        if was_refused:
            return self.said[-1].rstrip(".… ") in failed.said[-1]
        # Its history was trimmed. With no frame to show whose call it is, it could be a guardrail's.
        return any(self.frame) and self.said[-1] == failed.said[-1]


@dataclass(frozen=True, slots=True)
class FailedRequest:
    question: RetryKey
    # The request was itself at fault.
    was_refused: bool
    # What the model had said when its answer was cut off.
    part: str | None

    def is_made_good_by(self, later: RetryKey) -> bool:
        """By asking again, or by asking the model to go on from where it was cut off."""
        asked, part = self.question, (self.part or "").strip()
        goes_on = bool(part) and any(said.strip().endswith(part) for said in later.said[-2:])
        is_alike = (later.turn, later.frame) == (asked.turn, asked.frame)
        return (goes_on and is_alike) or later.repeats(asked, was_refused=self.was_refused)


def model_retry_key(turn: int, asked: ModelRequest) -> RetryKey:
    from_user = (item for item in objects(asked.items) if item.get("role") == "user")
    attached = [part for item in from_user for part in objects(item.get("content")) if "text" not in part]
    frame = (
        _CLOCK.sub("", asked.system or ""),
        *sorted(offered_names(asked.body)),
        *(_digest(json.dumps(part, sort_keys=True).encode()) for part in attached),
    )
    spoken = (said for said in asked.messages if said.role in ("user", "assistant") and not said.requests)
    return RetryKey(turn, frame, tuple(said.content for said in spoken if said.content))


def path_retry_key(turn: int, request: AgentRequest, body: Document) -> RetryKey:
    if subjects := [body[key] for key in _CONTENT_FIELDS if key in body]:
        said = "\n".join(each if isinstance(each, str) else json.dumps(each) for each in subjects)
    else:
        # Each upload has a boundary of its own.
        boundary = request.headers.get("content-type", "").partition("boundary=")[2].strip('"')
        said = _digest(request.body.replace(boundary.encode("latin-1"), b""))
    return RetryKey(turn, (request.method, request.path), (said,))


class RetryTracker:
    """Numbers a trial's questions. A retry gets the number of the call that failed before it was sent."""

    def __init__(self) -> None:
        self._numbers = count(1)
        self._failed: dict[int, FailedRequest] = {}

    def number(self, question: RetryKey) -> tuple[int, bool]:
        """The number, and whether this is a retry."""
        repeated = [
            (failed.question == question, number)
            for number, failed in self._failed.items()
            if failed.is_made_good_by(question)
        ]
        if not repeated:
            return next(self._numbers), False
        _, number = max(repeated)
        del self._failed[number]
        return number, True

    def note_failure(self, number: int, failed: FailedRequest) -> None:
        self._failed[number] = failed


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
