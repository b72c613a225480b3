"""Whether a stored measurement still describes its subject, which late spans and turns can change."""

from django.db.models import BooleanField, Case, F, OuterRef, Q, Subquery, Sum, When

from evals.scoring.kinds import SubjectKind
from portal.runs.models import StoredRun

# A late session id can move a conversation's runs under another id, which is then scored anew.
_SAME_SUBJECT = Q(subject_kind=SubjectKind.RUN) | Q(subject_ref=F("run__conversation_id"))
# What was measured against a case describes a trial of that case, and counts only in experiments.
CURRENT = _SAME_SUBJECT & Q(expectation="")

_turns = StoredRun.across_projects.filter(
    project=OuterRef("project"), conversation_id=OuterRef("subject_ref")
)
_revisions_now = Subquery(_turns.values("project").annotate(total=Sum("revision")).values("total"))

STALE = Case(
    When(subject_kind=SubjectKind.RUN, revision_total=F("run__revision"), then=False),
    When(subject_kind=SubjectKind.CONVERSATION, revision_total=_revisions_now, then=False),
    default=True,
    output_field=BooleanField(),
)
