"""Finds runs whose trace does not show that the agent worked, which gates and experiments never pass."""

import re
from collections.abc import Sequence
from typing import Any

from django.db.models import Case, F, Q, QuerySet, TextField, When
from django.db.models.functions import Left

from portal.core.bulk import in_batches
from portal.runs import storage
from portal.runs.models import StoredFragment, StoredRun
from portal.runs.storage import load_calls, load_runs, load_spans
from portal.traces.failures import has_failed, is_blank, is_empty_structure
from portal.traces.model_exchanges import ends_cut_off, may_hold_a_cut
from portal.traces.run import ToolCall
from portal.traces.tree import encloses_the_turn
from portal.traces.values import as_text

MODEL_FAILED = "The run's last model call failed, so it does not show what the agent would have done."
EMPTY_STRUCTURE = "The run's answer is an empty list or object, which does not show that the agent worked."
HANDED_OVER = "The run ends with a hand-over, and does not show that anyone answered."
CUT_OFF = "A content filter or the limit of tokens cut off the model's answer."
NO_END = (
    "The run's root span never arrived, so its process may have been killed. "
    "If it was not, export the span around the whole turn."
)
_TO_LOAD = ("run_id", "revision", "span_bytes")
# Enough of an answer to tell whether it is blank. Reasoning and JSON must be read whole for that.
_ANSWER_START = Case(
    When(Q(output__contains="<think") | Q(output__startswith="{"), then=F("output")),
    default=Left("output", 1000),
    output_field=TextField(),
)
# A trace does not say which tools speak to the person, so this guesses from their names.
_SPEAKS = re.compile(
    r"(?i)(?:add|slack).?reaction|emoji.?reaction|reactions.add|(?:send|post).?(?:slack.?)?(?:message|reply)"
    r"|final.?answer|(?<![a-z_])(?:react|reply|respond|answer)(?![a-z])"
)
_HANDS_OVER = re.compile(
    r"(?i)(?<![a-z_])hand.?off(?![a-z])|escalate.?to|transfer.?to(?!.?(?:account|bank|savings|wallet))"
)
_TO_A_PERSON = re.compile(r"(?i)human|person|operator|live.?agent|staff")
# Arguments that say where a message goes, and not what it says.
_ADDRESSES = re.compile(r"(?i)channel|thread|user|recipient|^to$|id$|(?:^|_)ts$|timestamp")


def work_not_shown(runs: QuerySet[StoredRun]) -> dict[int, str | None]:
    """The runs that do not show a working agent, by primary key.

    The value is None if the agent never answered. Otherwise it says why the trace leaves that open.
    """
    doubts = dict.fromkeys(_cut_off(runs), CUT_OFF) | dict.fromkeys(
        _without_a_model_answer(runs), MODEL_FAILED
    )
    found = doubts | _answers_not_shown(runs)
    rootless = list(runs.filter(has_root=False, erased_at=None).defer(None).only(*_TO_LOAD))
    # The answer may be on the span that is missing.
    in_doubt = {row.pk for row in rootless if found.get(row.pk, "") is None}
    return found | dict.fromkeys(in_doubt | runs_without_an_end(rootless), NO_END)


def runs_without_an_end(rows: Sequence[StoredRun]) -> set[int]:
    """Given runs with no root span, the primary keys of those with no span around the whole turn."""
    return {row.pk for row, spans in zip(rows, load_spans(rows), strict=True) if not encloses_the_turn(spans)}


def _answers_not_shown(runs: QuerySet[StoredRun]) -> dict[int, str | None]:
    """Runs with a blank or empty answer. One with no input is skipped, as it may record no text at all."""
    found: dict[int, str | None] = {}
    by_a_tool = []
    with_input = runs.filter(input__isnull=False)
    for pk, answer, tools in with_input.values_list("pk", _ANSWER_START, "tool_list").iterator():
        if is_blank(answer or ""):
            found[pk] = None
            by_a_tool += [pk] * bool(_SPEAKS.search(tools or "") or _HANDS_OVER.search(tools or ""))
        elif is_empty_structure(answer):
            found[pk] = EMPTY_STRUCTURE
    for batch in in_batches(by_a_tool):
        rows = list(StoredRun.across_projects.filter(pk__in=batch).only(*_TO_LOAD))
        for row, run in zip(rows, load_calls(rows), strict=True):
            # Only the last call counts: a reaction before a failed post only said that the agent was at work.
            last = next(filter(_is_for_the_person, reversed(run.tool_calls)), None)
            if last is None or has_failed(last) or not last.was_carried_out:
                continue
            if _reached_the_person(last):
                del found[row.pk]
            elif _HANDS_OVER.search(last.name):
                found[row.pk] = HANDED_OVER
    return found


def _is_for_the_person(call: ToolCall) -> bool:
    return bool(_SPEAKS.search(call.name) or _HANDS_OVER.search(call.name))


def _reached_the_person(call: ToolCall) -> bool:
    if _HANDS_OVER.search(call.name):
        return bool(_TO_A_PERSON.search(call.name))
    # If the arguments were not recorded, assume that they held a message.
    return call.arguments is None or _holds_words(call.arguments)


def _holds_words(arguments: Any) -> bool:
    given = arguments if isinstance(arguments, dict) else {"": arguments}
    texts = (as_text(value) or "" for name, value in given.items() if not _ADDRESSES.search(name))
    return not all(is_blank(text) or is_empty_structure(text) for text in texts)


def _without_a_model_answer(runs: QuerySet[StoredRun]) -> set[int]:
    """The primary keys of runs whose last model call failed, so that no retry can have succeeded."""
    suspects = runs.filter(error_steps__gt=0, model_calls__gt=0, erased_at=None)
    rows = list(suspects.defer(None).only(*_TO_LOAD))
    found = set()
    for row, run in zip(rows, load_runs(rows), strict=True):
        calls = [step for step in run.steps if step.kind == "model"]
        if calls and sorted(calls, key=lambda step: step.start_time_unix_nano or 0)[-1].error is not None:
            found.add(row.pk)
    return found


def _cut_off(runs: QuerySet[StoredRun]) -> set[int]:
    fragments = StoredFragment.objects.filter(run__in=runs.filter(model_calls__gt=0).values("pk"))
    stored = fragments.values_list("run", "data").iterator(chunk_size=200)
    found = set()
    for batch in in_batches({pk for pk, data in stored if may_hold_a_cut(storage.decode_fragment(data))}):
        rows = list(StoredRun.across_projects.filter(pk__in=batch).only(*_TO_LOAD))
        found |= {row.pk for row, spans in zip(rows, load_spans(rows), strict=True) if ends_cut_off(spans)}
    return found
