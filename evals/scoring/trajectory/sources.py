"""What a run told its agent, and before which tool call."""

from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate
from typing import Any

from evals.scoring.trajectory.amounts import Amounts
from evals.scoring.trajectory.dates import Dates
from evals.scoring.trajectory.identifiers import Vocabulary, leaves, parsed
from evals.scoring.values import as_text
from portal.traces.run import Run

# Stands for something the agent was told that the trace does not hold as text.
UNREADABLE = object()


class Instructions(str):
    """The text of a system message."""


class Told:
    """What the agent has been told so far. Sources are read only once an argument needs them."""

    def __init__(self) -> None:
        self.in_full = True
        self._vocabulary, self._dates, self._amounts = Vocabulary(), Dates(), Amounts()
        self._for_words: list[Any] = []
        self._for_numbers: list[Any] = []
        self._texts: set[str] = set()

    def add(self, sources: list[Any]) -> None:
        for source in sources:
            if source is UNREADABLE:
                self.in_full = False
            elif not (isinstance(source, str) and source in self._texts):
                self._texts.update([source] if isinstance(source, str) else [])
                self._for_words.append(source)
                self._for_numbers.append(source)

    @property
    def vocabulary(self) -> Vocabulary:
        for source in self._for_words:
            self._vocabulary.learn(source)
        self._for_words.clear()
        return self._vocabulary

    @property
    def dates(self) -> Dates:
        self._read_numbers()
        return self._dates

    @property
    def amounts(self) -> Amounts:
        self._read_numbers()
        return self._amounts

    def _read_numbers(self) -> None:
        """Dates come first, so that "May 20" tells no amount."""
        for source in self._for_numbers:
            is_instruction = isinstance(source, Instructions)
            values = list(leaves(parsed(source)))
            for key in {key for path, _ in values for key in path}:
                self._dates.learn(key, is_instruction=is_instruction)
            rests = [self._dates.learn(as_text(leaf), is_instruction=is_instruction) for _, leaf in values]
            self._amounts.learn(
                (path, rest if isinstance(leaf, str) else leaf)
                for (path, leaf), rest in zip(values, rests, strict=True)
            )
        self._for_numbers.clear()


def sources_by_call(run: Run) -> dict[int, list[Any]]:
    """Keyed by the index of the first call that could use them; the number of calls means a later turn."""
    sources: dict[int, list[Any]] = defaultdict(list)
    sources[0].append(run.user_id)
    if any(gap.code == "unknown_speaker" for gap in run.missing):
        sources[0].append(UNREADABLE)
    _add_messages(run, sources)
    _add_documents(run, sources)
    for index, call in enumerate(run.tool_calls, 1):
        recorded = call.result is not None or call.error is not None
        sources[index] += [call.result, call.error] if recorded else [UNREADABLE]
    return sources


def _add_messages(run: Run, sources: dict[int, list[Any]]) -> None:
    answered_calls = 0
    person_spoke = False
    for message in run.messages:
        if message.role == "assistant":
            continue
        if message.role == "tool" and not message.earlier:
            answered_calls = min(answered_calls + 1, len(run.tool_calls))
        person_spoke = person_spoke or (message.role == "user" and not message.earlier)
        is_system = message.role == "system" and message.content
        sources[answered_calls].append(Instructions(message.content) if is_system else message.content)
        if message.images or message.content is None:
            sources[answered_calls].append(UNREADABLE)
    if not person_spoke:
        sources[0].append(UNREADABLE if run.input is None else run.input)


def _add_documents(run: Run, sources: dict[int, list[Any]]) -> None:
    started = {step.span_id: step.start_time_unix_nano or 0 for step in run.steps}
    # A call with no time of its own gets the benefit of the doubt, and so do the calls after it.
    call_starts = list(accumulate((started.get(call.span_id or "") or 2**64 for call in run.tool_calls), max))
    for step in run.steps:
        if step.documents:
            sources[bisect_right(call_starts, step.start_time_unix_nano or 0)] += step.documents
