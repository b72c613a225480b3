"""Recorded runs in which the agent was asked something and did nothing."""

from django.db.models import Q, QuerySet
from django.db.models.functions import Left

from portal.runs.models import TOOL_SEPARATOR, StoredRun

# Of an answer, enough to tell whether it is blank.
_ANSWER_START = 200


def unanswered(runs: QuerySet[StoredRun]) -> set[int]:
    """Their primary keys. A call may be an answer, and a trace with no input may record no text at all."""
    idle = runs.filter(Q(tool_list=None) | Q(tool_list=TOOL_SEPARATOR), has_root=True, input__isnull=False)
    answers = idle.values_list("pk", Left("output", _ANSWER_START))
    return {pk for pk, answer in answers.iterator() if not (answer or "").strip()}
