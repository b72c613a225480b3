"""Recorded runs that do not show a working agent. Gates and experiments read them alike."""

import re

from django.db.models import QuerySet
from django.db.models.functions import Left

from portal.runs.loading import load_runs
from portal.runs.models import StoredRun
from portal.traces.values import is_blank

MODEL_FAILED = "The run's last model call failed, so it does not show what the agent would have done."
# Of an answer, enough to tell whether it is blank.
_ANSWER_START = 200
# A trace does not say which tools speak to the person, so their names must.
_SPEAKS = re.compile(
    r"(?i)(?:add|slack).?reaction|emoji.?reaction|reactions.add|(?:send|post).?(?:slack.?)?(?:message|reply)"
    r"|final.?answer|(?<![a-z_])(?:react|reply|respond|answer|hand.?off)(?![a-z])"
    r"|transfer.?to(?!.?(?:account|bank|savings|wallet))"
)


def unanswered(runs: QuerySet[StoredRun]) -> set[int]:
    """Their primary keys. A trace with no input may record no text at all, and is not among them."""
    asked = runs.filter(has_root=True, input__isnull=False)
    return {
        pk
        for pk, answer, tools in asked.values_list(
            "pk", Left("output", _ANSWER_START), "tool_list"
        ).iterator()
        if is_blank(answer or "") and not _SPEAKS.search(tools or "")
    }


def without_a_model_answer(runs: QuerySet[StoredRun]) -> set[int]:
    """The keys of those whose last model call failed, so that no retry can have made it good."""
    suspects = runs.filter(error_steps__gt=0, model_calls__gt=0, erased_at=None)
    rows = list(suspects.defer(None).only("run_id", "revision", "span_bytes"))
    found = set()
    for row, run in zip(rows, load_runs(rows), strict=True):
        calls = [step for step in run.steps if step.kind == "model"]
        if calls and sorted(calls, key=lambda step: step.start_time_unix_nano or 0)[-1].error is not None:
            found.add(row.pk)
    return found
