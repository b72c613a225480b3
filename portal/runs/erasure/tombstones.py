"""Turns runs into tombstones, and gives readers and workers what they need when they meet one."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.db.models.functions import JSONObject
from django.utils import timezone

from portal.core.models import Project
from portal.runs.attributes import RELEASE, AttributeText, attribute_text
from portal.runs.erasure.erasers import RUN_ERASERS, ErasureBatch
from portal.runs.erasure.targets import alias_prefix, alias_range, user_fingerprint
from portal.runs.models import Erasure, SearchEntry, StoredFragment, StoredRun, Tombstone, UnindexedRun
from portal.runs.unanswered import work_not_shown
from replayproof.common.refusals import Refusal

RUNS, EXPIRED_RUNS = "runs", "expired runs' links to the id"
RUNS_A_BATCH = 200
# A batch number that no sampling rule's cursor is ever below.
NEVER_SAMPLED = 0

EMPTIED: dict[str, object] = {
    **dict.fromkeys(["name", "session_id", "user_id", "tool_list", "unrecorded_calls", "input", "output"]),
    **dict.fromkeys(["thread_family", "thread_history", "thread_transcript"]),
    "span_keys": b"",
    "span_bytes": 0,
}


def lock_batch(project: Project, erasure: Erasure | None, runs: QuerySet[StoredRun]) -> ErasureBatch:
    """The caller holds the project's lock. Ingest, indexing and scoring lock runs in the same order."""
    batch = batch_of(project, erasure, runs.select_for_update().order_by("run_id"))
    # This must be worked out now, while the runs still have their spans.
    not_shown = work_not_shown(StoredRun.across_projects.filter(pk__in=batch.pks))
    unanswered = frozenset(pk for pk, doubt in not_shown.items() if doubt is None)
    return replace(batch, unanswered=unanswered, unfinished=frozenset(not_shown) - unanswered)


def batch_of(project: Project, erasure: Erasure | None, runs: QuerySet[StoredRun]) -> ErasureBatch:
    rows: Sequence[tuple[int, str, str]] = list(
        runs.filter(erased_at=None).values_list("pk", "run_id", "conversation_id")
    )
    pks, ending = [pk for pk, _, _ in rows], {conversation: pk for pk, _, conversation in rows}
    turns = StoredRun.of(project).filter(conversation_id__in=ending)
    going_on = turns.filter(erased_at=None).exclude(pk__in=pks).values_list("conversation_id", flat=True)
    named_for_a_run = StoredRun.of(project).filter(run_id__in=ending).values_list("run_id", flat=True)
    kept = {*going_on.distinct(), *named_for_a_run}
    return ErasureBatch(
        project=project,
        erasure=erasure,
        pks=pks,
        run_ids={run_id for _, run_id, _ in rows},
        conversation_ids=set(ending),
        aliases={old: f"{alias_prefix(project, old)}{pk}" for old, pk in ending.items() if old not in kept},
    )


def clear_copies(batch: ErasureBatch) -> Counter[str]:
    """Run every `RunEraser` and delete the runs' spans. Returns the count for each place."""
    counts = Counter({RUNS: len(batch.pks)})
    for each in RUN_ERASERS:
        found = each.find(batch)
        each.erase(batch, found)
        counts[each.place] = len(found)
    for model in (StoredFragment, SearchEntry, UnindexedRun):
        model._default_manager.filter(run__in=batch.pks).delete()
    return counts


def make_tombstones(batch: ErasureBatch) -> None:
    """Empty the batch's runs, except those that retention has deleted, and rename ended conversations."""
    runs = StoredRun.across_projects.filter(pk__in=batch.pks)
    users = dict(runs.values_list("pk", "user_id"))
    runs.update(
        erased_at=timezone.now(),
        settled_batch=NEVER_SAMPLED,
        attributes=JSONObject(**{RELEASE: AttributeText(RELEASE)}),
        **EMPTIED,
    )
    Tombstone.objects.bulk_create(
        Tombstone(
            run_id=pk,
            erasure=batch.erasure,
            unanswered=pk in batch.unanswered,
            unfinished=pk in batch.unfinished,
            user_fingerprint=user_fingerprint(batch.project, user) if user and not batch.erasure else None,
        )
        for pk, user in users.items()
    )
    erased = StoredRun.of(batch.project).exclude(erased_at=None)
    for old in set(
        erased.filter(conversation_id__in=batch.aliases).values_list("conversation_id", flat=True)
    ):
        erased.filter(conversation_id=old).update(conversation_id=batch.aliases[old])


def take_over_expired(erasure: Erasure, runs: QuerySet[StoredRun]) -> int:
    """Mark runs that had already expired as erased on request, and return how many there were."""
    expired = list(Tombstone.objects.filter(run__in=runs, erasure=None).values_list("run", flat=True))
    Tombstone.objects.filter(run__in=expired).update(erasure=erasure, user_fingerprint=None)
    # This update changes nothing, but fires the trigger that has the overview's sums counted again.
    return StoredRun.across_projects.filter(pk__in=expired).update(erased_at=F("erased_at"))


def erasure_notice(row: StoredRun) -> str:
    if erasure := Tombstone.objects.select_related("erasure").get(run=row.pk).erasure:
        return erasure.notice
    return f"Erased on {row.erased_at:%Y-%m-%d at %H:%M} UTC. Reason: the project's retention period ended."


def refuse_erased(rows: Sequence[StoredRun]) -> None:
    if gone := next((row for row in rows if row.erased_at), None):
        message = f"The content of run {gone.run_id} is gone for good, so use another. {erasure_notice(gone)}"
        raise Refusal("erased", message, 410)


def refuse_erased_since(rows: Sequence[StoredRun]) -> None:
    """Like `refuse_erased`, but reads the rows again because they were loaded a while ago."""
    now = list(StoredRun.across_projects.filter(pk__in=[row.pk for row in rows]).only("run_id", "erased_at"))
    refuse_erased(now)
    if len(now) < len(rows):
        raise Refusal("erased", "The project's retention has just deleted the run. Use another.", 410)


def erased_conversation_alias(project: Project, conversation_id: str) -> str | None:
    """The alias of a conversation that was erased whole, or None if there is none or its id is in use."""
    if StoredRun.of(project).filter(conversation_id=conversation_id).exists():
        return None
    renamed = StoredRun.of(project).filter(conversation_id__range=alias_range(project, conversation_id))
    return renamed.values_list("conversation_id", flat=True).first()


def has_erased_turn(project: Project, conversation_column: str = "conversation_id") -> Exists:
    turns = StoredRun.of(project).filter(conversation_id=OuterRef(conversation_column))
    return Exists(turns.exclude(erased_at=None))


def lock_unerased(pks: Iterable[int]) -> set[int]:
    """The primary keys of those that are not erased. None of them can be until the transaction ends."""
    intact = StoredRun.across_projects.filter(pk__in=list(pks), erased_at=None)
    return set(intact.select_for_update(no_key=True).order_by("run_id").values_list("pk", flat=True))


def tombstones_that_may_match(
    tombstones: QuerySet[StoredRun], attributes: Mapping[str, Any] | None
) -> QuerySet[StoredRun]:
    """The tombstones that a filter on these attributes might have matched.

    A tombstone keeps only its release, and one from an older version of Replayproof does not even keep that.
    """
    if (release := attribute_text((attributes or {}).get(RELEASE))) is None:
        return tombstones
    unknown = ~Q(attributes__has_key=RELEASE)
    return tombstones.alias(release=AttributeText(RELEASE)).filter(Q(release=release) | unknown)
