"""Which stored results count, and whether a result still describes its subject.

Late spans and turns make a result stale. Late feedback does so only if the evaluator reads feedback. A stale
subject can be scored again, which appends a result and marks the earlier one as replaced. So every reader
filters by `NEWEST`, or by `CURRENT` outside experiments.

- A stale result stays in every mean and count, at its stored value, until it is replaced. Leaving out a stale
  0.5 would raise a mean of 0.9, and leaving out a baseline's stale 1 would flatter the candidate.
- Show how many results are stale beside a figure, and let no pass rest on stale results alone.
- Use `STALE` instead of comparing revisions yourself, which would take feedback for a change.
- A conversation's result belongs to `run__conversation_id`. Late spans can make that differ from
  `subject_ref`. Conversations that were joined keep a result each until the whole is scored.
"""

from collections.abc import Sequence

from django.db.models import BigIntegerField, BooleanField, Case, Exists, F, OuterRef, Q, Subquery, Sum, When
from django.db.models.expressions import Combinable

from evals.scoring.kinds import SubjectKind
from portal.runs.models import StoredRun, Tombstone

NEWEST = Q(replacement=None)
# A comparison with a case counts only within experiments.
CURRENT = NEWEST & Q(expectation="")
# The same for an Unmeasurable. It says nothing about a conversation that has since got another id.
CURRENT_UNMEASURABLE = (Q(subject_kind=SubjectKind.RUN) | Q(subject_ref=F("run__conversation_id"))) & Q(
    expectation=""
)

_turns_left = StoredRun.across_projects.filter(
    ~Tombstone.on_request(), project=OuterRef("project"), conversation_id=OuterRef("run__conversation_id")
)
# Rows of either model whose whole subject was erased on request. The overview leaves them out. Gates do not.
SUBJECT_ERASED = Tombstone.on_request("run__") & (Q(subject_kind=SubjectKind.RUN) | ~Q(Exists(_turns_left)))

# This is more revisions than a run can have, so a change of revisions cannot cancel out a change of turns.
_REVISIONS_A_TURN = 2**16


def evidence_key(rows: Sequence[StoredRun], reads_feedback: bool) -> int:
    """A number that changes when a run of the subject grows, joins or leaves. `STALE` does this in SQL."""
    revisions = sum(row.revision - (0 if reads_feedback else row.feedback_revisions) for row in rows)
    return sum(row.pk - rows[0].pk for row in rows) * _REVISIONS_A_TURN + revisions


def _conversation_key(revisions: Combinable) -> Subquery:
    turns = StoredRun.across_projects.filter(
        project=OuterRef("project"), conversation_id=OuterRef("subject_ref")
    )
    key = Sum((F("pk") - OuterRef("run_id")) * _REVISIONS_A_TURN + revisions, output_field=BigIntegerField())
    return Subquery(turns.values("project").annotate(key=key).values("key"))


_key_now = Case(
    When(subject_kind=SubjectKind.RUN, reads_feedback=True, then=F("run__revision")),
    When(subject_kind=SubjectKind.RUN, then=F("run__revision") - F("run__feedback_revisions")),
    When(reads_feedback=True, then=_conversation_key(F("revision"))),
    default=_conversation_key(F("revision") - F("feedback_revisions")),
    output_field=BigIntegerField(),
)

# Whether the subject of a Result or an Unmeasurable has changed since it was read.
STALE = Case(When(evidence_key=_key_now, then=False), default=True, output_field=BooleanField())
