"""Build a project's vocabulary from its stored runs, to find prohibitions that could never fire.

Older runs are read only for a name or value that the newest lack, and only up to a budget of bytes.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from django.db.models import Q, QuerySet, TextField, Value
from django.db.models.functions import Lower, Replace, StrIndex
from django.db.models.lookups import GreaterThan

from evals.scoring.scorer import Scorer
from evals.scoring.text import as_text
from evals.scoring.tool_calls.checks import CallPattern
from evals.scoring.tool_calls.loose_match import plain_name, plain_value
from evals.scoring.tool_calls.vocabulary import (
    HOW_TO_MARK,
    USE_FORBID,
    Unseen,
    Vocabulary,
    marked_comparison,
    single_values,
)
from portal.core.actors import Actor
from portal.core.models import Project
from portal.runs import storage
from portal.runs.filters import called_tool, recent_tools
from portal.runs.models import TOOL_SEPARATOR, StoredFragment, StoredRun, UnindexedRun
from portal.runs.search import search_runs
from portal.runs.storage import load_spans
from portal.traces.build import build_run
from portal.traces.model_exchanges import tool_definitions
from replayproof.common.refusals import Refusal

RECENT_RUNS = 100
RECENT_BYTES = 8 * 2**20
# One look-up scans the raw spans of this many runs, and parses the few that seem to hold what it wants.
RUNS_SCANNED = 5000
RUNS_READ = 100
# The budget of all look-ups together. Parsing a byte costs as much as scanning ten.
BYTES_SCANNED = 256 * 2**20
_READ_COST = 10
_BATCH = 25

Rows = QuerySet[StoredRun]


def project_vocabulary(project: Project, patterns: Iterable[CallPattern] = ()) -> Vocabulary:
    """The vocabulary of the newest runs, and of older runs or trials that hold what these patterns name."""
    search = _VocabularySearch(project)
    for pattern in patterns:
        search.look_for(pattern)
    return search.vocabulary


def values_in_project(project: Project, patterns: Iterable[CallPattern]) -> list[Any]:
    if not (unmarked := [pattern for pattern in patterns if pattern.arguments and not pattern.unseen]):
        return []
    vocabulary = project_vocabulary(project, unmarked)
    return list(filter(vocabulary.has_value, single_values([pattern.arguments for pattern in unmarked])))


def has_runs(project: Project) -> bool:
    return StoredRun.of(project).filter(erased_at=None).exists()


def refuse_unseen_prohibitions(actor: Actor, scorer: Scorer) -> None:
    """Refuse a config with a prohibition that could never fire on the project's runs, if it has any runs."""
    if not scorer.can_mark_unseen:
        _refuse_misspelt_tools(actor.project, scorer)
        return
    prohibitions = {each.place: each.call for each in scorer.prohibitions()}
    for place, pattern in prohibitions.items():
        if comparison := marked_comparison(pattern):
            raise _unseen_refusal(place, comparison)
    unmarked = {place: pattern for place, pattern in prohibitions.items() if not pattern.unseen}
    if not unmarked or not has_runs(actor.project):
        return
    search = _VocabularySearch(actor.project)
    for place, pattern in unmarked.items():
        if unseen := search.look_for(pattern):
            # Values, and the keys inside them, are trace content, which not every caller may read.
            is_name = unseen.kind != "value" and len(unseen.path) < 2
            may_read = is_name or actor.reads_traces
            raise _unseen_refusal(place, unseen, name_nearest=may_read)


def _unseen_refusal(place: str, unseen: Unseen, *, name_nearest: bool = False) -> Refusal:
    advice = f" {HOW_TO_MARK}" if unseen.can_be_marked else ""
    message = f"config_json: {place}: {unseen.sentence(name_nearest=name_nearest)}{advice}"
    return Refusal("unseen_prohibition", message, field=f"config_json.{place}")


def _refuse_misspelt_tools(project: Project, scorer: Scorer) -> None:
    for each in scorer.misspelt_tools(recent_tools(project)):
        cause = Unseen("tool", each.given, (), each.meant).sentence()
        message = f"config_json: {each.place}: {cause} {USE_FORBID}"
        raise Refusal("unseen_prohibition", message, field=f"config_json.{each.place}")


class _VocabularySearch:
    def __init__(self, project: Project) -> None:
        self.vocabulary = Vocabulary()
        # True if the last look-up had to leave out runs that may well hold what it wanted.
        self._cut_short = False
        self._project = project
        self._runs = (
            StoredRun.of(project)
            .filter(erased_at=None)
            .only("run_id", "revision", "span_bytes")
            .order_by("-occurred_at", "-pk")
        )
        self._read: set[int] = set()
        self._bytes_left = BYTES_SCANNED
        # Prefer production runs, so that one large replay does not crowd them out.
        recent = list(self._runs.filter(replay_id=None)[:RECENT_RUNS] or self._runs[:RECENT_RUNS])
        self._add(_within(recent, RECENT_BYTES))

    def look_for(self, pattern: CallPattern) -> Unseen | None:
        """Read older runs until the pattern could fire, or else say what the runs lack."""
        if self.vocabulary.lacks_calls_for(pattern):
            self._add(list(self._runs.filter(_called_loosely(pattern.tool))[:_BATCH]))
        unseen = self.vocabulary.unseen(pattern)
        while unseen:
            wanted, self._cut_short = (unseen.path, unseen.given), False
            for rows in self._likely_rows(pattern, unseen):
                self._add(rows)
                unseen = self.vocabulary.unseen(pattern)
                if not unseen or (unseen.path, unseen.given) != wanted:
                    break
            else:
                break
        return unseen and replace(unseen, certain=not self._cut_short)

    def _likely_rows(self, pattern: CallPattern, unseen: Unseen) -> Iterator[list[StoredRun]]:
        calls, needle = self._runs.filter(_called_loosely(pattern.tool)), _raw_pattern(unseen)
        if unseen.misfit:
            yield from self._scan(search_runs(calls, unseen.given, whole_words=True), needle)
            return
        if unseen.kind == "tool":
            yield list(calls[:_BATCH])
        elif unseen.kind == "argument":
            # The text index holds no argument names, but it does hold what a call gave them.
            for value in list(single_values(pattern.arguments))[:_BATCH]:
                yield from self._scan(search_runs(calls, as_text(value), whole_words=True), needle)
            yield from self._scan(calls, needle)
        else:
            for spelling in _spellings(unseen.given):
                yield from self._scan(
                    search_runs(self._runs, spelling, whole_words=True), needle, likely=True
                )
            waiting = UnindexedRun.of(self._project).values("run")
            yield from self._scan(self._runs.filter(pk__in=waiting), needle, likely=True)
            # Calls of the tool give the message its nearest real value.
            yield list(calls[:_BATCH])
        # No index covers instructions, attributes or tools that were offered and never called.
        yield from self._scan(self._runs, needle)

    def _scan(self, runs: Rows, needle: re.Pattern[bytes], likely: bool = False) -> Iterator[list[StoredRun]]:
        rows = list(runs[: RUNS_SCANNED + 1])
        unread, hits = [row for row in rows if row.pk not in self._read], 0
        for start in range(0, len(unread), _BATCH):
            if self._bytes_left <= 0 or hits >= RUNS_READ:
                self._cut_short |= likely
                return
            batch = {row.pk: row for row in unread[start : start + _BATCH]}
            self._bytes_left -= sum(row.span_bytes for row in batch.values())
            fragments = StoredFragment.objects.filter(run_id__in=list(batch)).values_list("run_id", "data")
            if found := {
                pk for pk, data in fragments if needle.search(storage.decode_fragment(data).lower())
            }:
                hits += len(found)
                yield [row for pk, row in batch.items() if pk in found]
        self._cut_short |= likely and len(rows) > RUNS_SCANNED

    def _add(self, rows: list[StoredRun]) -> None:
        rows = [row for row in rows if row.pk not in self._read]
        if self._bytes_left <= 0:
            self._cut_short |= bool(rows)
            return
        for row, spans in zip(rows, load_spans(rows), strict=True):
            self._read.add(row.pk)
            self._bytes_left -= _READ_COST * row.span_bytes
            run, offered = build_run(row.run_id, spans), tool_definitions(spans)
            self.vocabulary.add_run(run)
            self.vocabulary.add_tools(tool.name for tool in offered)
            for tool in offered:
                self.vocabulary.add_definition(tool.name, tool.parameters, tool.description)


def _within(rows: list[StoredRun], size: int) -> list[StoredRun]:
    """The first rows, up to and including the one that reaches this size."""
    for count, row in enumerate(rows, 1):
        if (size := size - row.span_bytes) <= 0:
            return rows[:count]
    return rows


def _called_loosely(tool: str) -> Q:
    names: Any = Lower("tool_list")
    for mark in "_-. ":
        names = Replace(names, Value(mark, TextField()), Value("", TextField()))
    name = Value(TOOL_SEPARATOR + plain_name(tool) + TOOL_SEPARATOR, TextField())
    return called_tool(tool) | Q(GreaterThan(StrIndex(names, name), 0))


def _spellings(value: str) -> Iterable[str]:
    """The spellings of a value that the text index treats as different words."""
    plain = plain_value(value)
    numbers = [f"{int(plain):,}"] if re.fullmatch(r"-?[0-9]{4,40}", plain) else []
    return dict.fromkeys([value.lower(), plain, *numbers])


def _raw_pattern(unseen: Unseen) -> re.Pattern[bytes]:
    """A pattern that finds the name or value in raw spans, whatever spacing, quotes and escapes are in it."""
    text = plain_value(unseen.given)
    # Non-ASCII characters may be escaped or in another case, so search for the longest ASCII stretch.
    stretch = max(
        re.split(r"[^\x00-\x7f]", text if unseen.given.isascii() else unseen.given.lower()), key=len
    )
    between = r"(?:\\[nrt]|[^a-z0-9]){0,8}"
    return re.compile(between.join(re.findall("[a-z0-9]", stretch)[:40]).encode())
