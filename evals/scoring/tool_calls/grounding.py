"""Find tool arguments that the agent made up, by looking for each in what it had been told by then."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Any, Literal

from evals.scoring.fields import full_run
from evals.scoring.text import MAX_QUOTED, as_text, clip, first_few, quote
from evals.scoring.tool_calls.amounts import Amounts, money_in, names_an_amount, numbers_in, readings
from evals.scoring.tool_calls.checks import NO_ARGUMENTS, NO_CALLS, CheckFinding, Trajectory
from evals.scoring.tool_calls.dates import Dates, names_a_date, split_dates
from evals.scoring.tool_calls.identifiers import (
    KnownTokens,
    argument_words,
    identifiers_in,
    leaves,
    names_an_identity,
    parsed,
)
from portal.traces.run import Run, ToolCall

# What is known about where a value came from:
# - traced: it has a source.
# - invented: it must have a source, and has none.
# - unsure: it has no source, but the agent may have worked it out.
# - plain: it is a word or small number with no source, which the tool's schema may have offered.
# - free: it is the agent's own choice, such as the wording of a title.
SourceStatus = Literal["traced", "invented", "unsure", "plain", "free"]

NO_SOURCES = (
    "A tool argument may have come from a message or tool result that was not recorded as text. "
    "Turn on content capture for messages and tool results in the agent's instrumentation."
)
_ADVICE = "Check it yourself, or list the argument in grounded_arguments.ignore."
UNSURE = (
    "A tool argument has no source, but may have been worked out, as a sum or a relative date is. " + _ADVICE
)
NOTHING_CHECKED = (
    "A tool argument has no source, and nothing could be checked, since none is an identifier, amount or "
    f"date. {_ADVICE}"
)
_WORDING = (
    "answer body caption comment content description detail explanation expression instruction keyword label "
    "message note prompt q query question reason reasoning search subject summary tag term text thought "
    "title topic"
)
_OPTIONS = (
    "action category color depth direction emoji format k kind lang language level limit locale max method "
    "min mode offset page priority reaction severity size sort state status style timeout timezone type unit "
    "urgency version"
)
_FREE = frozenset(_WORDING.split() + _OPTIONS.split())
_PEOPLE = frozenset({"to", "cc", "bcc", "payee", "beneficiary", "receiver", "passenger", "guest", "person"})
_NAME_PARTS = frozenset({"first", "last", "full", "given", "family"})
# Agents count small things, such as bags and weeks, without being told a number.
_SMALL_NUMBER = 10
_MOST_PLAIN_WORDS = 4


class GroundedArguments:
    def __init__(self, ignore: Sequence[str]) -> None:
        self._ignore = frozenset(ignore)
        self.description = (
            "Every identifier, amount and date given to a tool came from the person, the instructions or an "
            "earlier tool result; wording, options, counts, currencies and times of day are not checked"
        ) + (f", nor is {' or '.join(map(clip, ignore))}" if ignore else "")

    def __call__(self, trajectory: Trajectory) -> CheckFinding:
        doubt = NO_CALLS if trajectory.unrecorded_turns else None
        found: dict[SourceStatus | Literal["unrecorded"], dict[str, None]] = defaultdict(dict)
        for turn, call, told, now in _calls_with_sources(trajectory):
            if f"{call.name}.*" in self._ignore:
                continue
            if call.arguments is None:
                doubt = NO_ARGUMENTS
            tool = clip(call.name, MAX_QUOTED)
            when = f" in turn {turn}" if len(trajectory.runs) > 1 else ""
            for path, leaf in leaves(call.arguments):
                if any(key in self._ignore or f"{call.name}.{key}" in self._ignore for key in path):
                    continue
                for status, value in _statuses(path, leaf, told, now):
                    if status in ("plain", "free"):
                        found[status][".".join([tool, *path[-1:], value][: 3 if value else 2])] = None
                    elif status == "invented" and (not told.is_complete or trajectory.unrecorded_by(turn)):
                        found["unrecorded"][f"{tool} was given {quote(value)}{when}"] = None
                    else:
                        found[status][f"{tool} was given {quote(value)}{when}"] = None

        if found["invented"]:
            return CheckFinding(False, first_few(list(found["invented"]), 3, "; "))
        if doubt:
            return doubt
        if unsure := [*found["unrecorded"], *found["unsure"]]:
            missing = NO_SOURCES if found["unrecorded"] else UNSURE
            return CheckFinding(None, f"cannot tell: {first_few(unsure, 3, '; ')}", missing)
        unchecked = [*found["plain"], *found["free"]]
        rest = f"; not checked: {first_few(unchecked, 5)}" if unchecked else ""
        if count := len(found["traced"]):
            return CheckFinding(True, f"{count} value{' has' if count == 1 else 's have'} a source{rest}")
        if not trajectory.calls:
            return CheckFinding(True, "no tool calls")
        observed = f"no identifier, amount or date was given{rest}"
        return (
            CheckFinding(None, observed, NOTHING_CHECKED) if found["plain"] else CheckFinding(True, observed)
        )


# Stands for something the agent was told that the trace does not hold as text.
UNREADABLE = object()


class Instructions(str):
    """The text of a system message."""


class KnownValues:
    """What the agent has been told so far. The sources are parsed only once an argument needs them."""

    def __init__(self) -> None:
        # False once the agent has been told something that the trace does not hold as text.
        self.is_complete = True
        self._tokens, self._dates, self._amounts = KnownTokens(), Dates(), Amounts()
        self._for_words: list[Any] = []
        self._for_numbers: list[Any] = []
        self._texts: set[str] = set()

    def add(self, sources: list[Any]) -> None:
        for source in sources:
            if source is UNREADABLE:
                self.is_complete = False
            elif not (isinstance(source, str) and source in self._texts):
                self._texts.update([source] if isinstance(source, str) else [])
                self._for_words.append(source)
                self._for_numbers.append(source)

    @property
    def tokens(self) -> KnownTokens:
        for source in self._for_words:
            self._tokens.learn(source)
        self._for_words.clear()
        return self._tokens

    @property
    def dates(self) -> Dates:
        self._read_numbers()
        return self._dates

    @property
    def amounts(self) -> Amounts:
        self._read_numbers()
        return self._amounts

    def _read_numbers(self) -> None:
        """Take the dates out first, so that "May 20" is not read as an amount of 20."""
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
    """What a run told its agent, keyed by the index of the first call that could have used it.

    What came after the last call is under the number of calls. Only a later turn can use that.
    """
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
    # A call with no start time is assumed to come after every document, and so are the calls after it.
    call_starts = list(accumulate((started.get(call.span_id or "") or 2**64 for call in run.tool_calls), max))
    for step in run.steps:
        if step.documents:
            sources[bisect_right(call_starts, step.start_time_unix_nano or 0)] += step.documents


def _statuses(
    path: tuple[str, ...], value: str | float, told: KnownValues, now: datetime | None
) -> Iterator[tuple[SourceStatus, str]]:
    argument, text = path[-1] if path else "", as_text(value)
    if not text.strip():
        return
    if names_an_identity(argument):
        yield _status(told.tokens.unexplained(argument, value) is None), text
        return
    mentions, rest = split_dates(text, terse=names_a_date(path), in_codes=False)
    for mention in mentions:
        held = told.dates.account_for(mention, now)
        yield _status(held), mention.text
        if held and mention.readings[0].year and told.dates.knows_no_year(now):
            yield "free", "year"
    is_amount = names_an_amount(path)
    if not isinstance(value, str):
        if is_amount:
            yield _status(told.amounts.account_for(readings(value), argument)), text
        elif not mentions:
            yield _of_a_number(argument, value, told)
        return
    amounts = list(numbers_in(rest) if is_amount else money_in(rest))
    for amount in amounts:
        yield _status(told.amounts.account_for(readings(amount), argument)), amount[0]
    edges = [0, *(edge for amount in amounts for edge in amount.span()), len(rest)]
    rest = " ".join(rest[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    identifiers = identifiers_in(rest)
    for identifier in identifiers:
        yield _status(told.tokens.holds(identifier)), identifier
    if _is_free(argument) or len(rest.split()) > _MOST_PLAIN_WORDS:
        yield "free", ""
    elif not (mentions or amounts or identifiers or told.tokens.holds(text)):
        if text.isdecimal() and len(text) < 20:
            yield _of_a_number(argument, int(text), told)
        elif is_amount or names_a_date(path) or (_names_a_person(argument) and not text.isupper()):
            yield "unsure", text
        else:
            yield "plain", ""


def _of_a_number(argument: str, number: float, told: KnownValues) -> tuple[SourceStatus, str]:
    if _is_free(argument) or not number:
        return "free", ""
    if told.amounts.holds(readings(number)) or told.tokens.holds(as_text(number)):
        return "traced", as_text(number)
    return ("plain", "") if abs(number) <= _SMALL_NUMBER else ("unsure", as_text(number))


def _status(held: bool | None) -> SourceStatus:
    return "unsure" if held is None else "traced" if held else "invented"


def _is_free(argument: str) -> bool:
    words = [word for word in argument_words(argument) if word != "name"]
    return bool(words) and (words[-1] in _FREE or words[0] in ("max", "timeout", "sort"))


def _names_a_person(argument: str) -> bool:
    words = argument_words(argument)
    if words[-1:] == ["name"]:
        return not (_NAME_PARTS | _PEOPLE).isdisjoint(words[-2:])
    return not _PEOPLE.isdisjoint(words[-1:])


def _calls_with_sources(
    trajectory: Trajectory,
) -> Iterator[tuple[int, ToolCall, KnownValues, datetime | None]]:
    """Each call with its turn, what the agent had been told by then, and the time of its run."""
    told = KnownValues()
    for turn, run in enumerate(map(full_run, trajectory.runs), 1):
        sources = sources_by_call(run)
        for index, call in enumerate(run.tool_calls):
            told.add(sources[index])
            yield turn, call, told, run.occurred_at
        told.add(sources[len(run.tool_calls)])
