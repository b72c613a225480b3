"""What a reader or a worker gets when it reaches an erased run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from django.db.models import Exists, OuterRef, Q, QuerySet

from portal.core.models import Project
from portal.runs.attributes import RELEASE, AttributeText, attribute_text
from portal.runs.erasure.targets import alias_prefix
from portal.runs.models import StoredRun, Tombstone
from replayproof.common.refusals import Refusal


def notice_of(row: StoredRun) -> str:
    """When, and why."""
    if erasure := Tombstone.objects.select_related("erasure").get(run=row.pk).erasure:
        return erasure.notice
    return f"Erased on {row.erased_at:%Y-%m-%d at %H:%M} UTC. Reason: the project's retention period ended."


def refuse_erased(rows: Sequence[StoredRun]) -> None:
    if gone := next((row for row in rows if row.erased_at), None):
        message = f"The content of run {gone.run_id} is gone for good, so use another. {notice_of(gone)}"
        raise Refusal("erased", message, 410)


def refuse_erased_since(rows: Sequence[StoredRun]) -> None:
    """For rows that were read a while ago."""
    now = list(StoredRun.across_projects.filter(pk__in=[row.pk for row in rows]).only("run_id", "erased_at"))
    refuse_erased(now)
    if len(now) < len(rows):
        raise Refusal("erased", "The project's retention has just deleted the run. Use another.", 410)


def buried_conversation(project: Project, conversation_id: str) -> str | None:
    """What a conversation that was erased whole is called now, unless its id is in use again."""
    if StoredRun.of(project).filter(conversation_id=conversation_id).exists():
        return None
    prefix = alias_prefix(project, conversation_id)
    renamed = StoredRun.of(project).filter(conversation_id__range=(prefix, f"{prefix}z"))
    return renamed.values_list("conversation_id", flat=True).first()


def has_erased_turn(project: Project, conversation_column: str = "conversation_id") -> Exists:
    turns = StoredRun.of(project).filter(conversation_id=OuterRef(conversation_column))
    return Exists(turns.exclude(erased_at=None))


def hold_intact(pks: Iterable[int]) -> set[int]:
    """Those of these runs that are not erased, and now cannot be until the transaction ends."""
    intact = StoredRun.across_projects.filter(pk__in=list(pks), erased_at=None)
    return set(intact.select_for_update(no_key=True).order_by("run_id").values_list("pk", flat=True))


def that_may_match(
    tombstones: QuerySet[StoredRun], attributes: Mapping[str, Any] | None
) -> QuerySet[StoredRun]:
    """Of all that they could be matched by, they keep only their release, and older ones not even that."""
    if (release := attribute_text((attributes or {}).get(RELEASE))) is None:
        return tombstones
    unknown = ~Q(attributes__has_key=RELEASE)
    return tombstones.alias(release=AttributeText(RELEASE)).filter(Q(release=release) | unknown)
