"""Which stored results count, and whether one still describes its subject.

Late spans and turns make a result stale. Feedback does so only if the evaluator reads feedback. A stale
subject can be scored again, which appends a result and marks the earlier one as replaced. So every reader
filters by `NEWEST`, or by `CURRENT` outside experiments:

    Result.of(project).filter(NEWEST, evaluator=version, run__in=runs).annotate(stale=STALE)

- A stale result stays in every mean and count, at its stored value, until it is replaced. Leaving out a
  stale 0.5 would raise a mean of 0.9, and leaving out a baseline's stale 1 would flatter the candidate.
- Show how many are stale beside the figure, and let no pass rest on stale results alone.
- Ask `STALE`, never `revision_total != run.revision`, which takes feedback for a change.
- A conversation's result belongs to `run__conversation_id`, which late spans can make differ from
  `subject_ref`. Conversations that were joined keep a result each until the whole is scored.
"""

from collections.abc import Sequence

from django.db.models import BigIntegerField, BooleanField, Case, Exists, F, OuterRef, Q, Subquery, Sum, When
from django.db.models.expressions import Combinable

from evals.scoring.kinds import SubjectKind
from portal.runs.models import StoredRun, Tombstone

# For a Result: no later one has replaced it.
NEWEST = Q(replacement=None)
# What was measured against a case describes a trial of that case, and counts only in experiments.
CURRENT = NEWEST & Q(expectation="")
# For an Unmeasurable, which says nothing about a conversation that now goes by another id.
CURRENT_UNMEASURABLE = (Q(subject_kind=SubjectKind.RUN) | Q(subject_ref=F("run__conversation_id"))) & Q(
    expectation=""
)

_turns_left = StoredRun.across_projects.filter(
    ~Tombstone.on_request(), project=OuterRef("project"), conversation_id=OuterRef("run__conversation_id")
)
# For either: all of its subject was erased on request. The overview leaves it out, and a gate never does.
SUBJECT_ERASED = Tombstone.on_request("run__") & (Q(subject_kind=SubjectKind.RUN) | ~Q(Exists(_turns_left)))

# More than a run can have, so that no revision makes up for a change of turns.
_REVISIONS_A_TURN = 2**16


def evidence_key(rows: Sequence[StoredRun], reads_feedback: bool) -> int:
    """Changes when a run of the subject grows, joins or leaves. `STALE` works out the same in SQL."""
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

# For a Result or an Unmeasurable.
STALE = Case(When(evidence_key=_key_now, then=False), default=True, output_field=BooleanField())
