"""The background task that updates the stored sums for the conversations that the triggers have noted."""

import time

from django.core.cache import cache
from django.db import transaction
from django.db.models import F
from pydantic_core import from_json, to_json

from portal.core.background import WAKE_UP_SECONDS, sweep, wake
from portal.core.bulk import in_batches
from portal.core.models import Project
from portal.runs.models import StoredRun, TalliedConversation, TallyBucket, TallyNote
from portal.runs.tallies.shares import ALL_TIME, REACH, SOURCES, Buckets, Share, add_amounts, count_shares

NOTES_A_STEP = 2000
BUCKETS_A_QUERY = 2000
# Longer than other tasks' turns, or a backfill would write notes faster than they are tallied.
CATCHING_UP_SECONDS = 10


@sweep
def resume_tallying() -> None:
    if TallyNote.across_projects.exists():
        wake(tally_changes)


def tally_changes() -> None:
    # A second worker would only count the same conversations again.
    if not cache.add("tallying", True, WAKE_UP_SECONDS):
        return
    try:
        ends = time.monotonic() + CATCHING_UP_SECONDS
        while (behind := tally_oldest()) and time.monotonic() < ends:
            pass
    finally:
        cache.delete("tallying")
    if behind:
        wake(tally_changes)


def tally_oldest() -> bool:
    """Tally the oldest notes. True if there were so many that more may be waiting."""
    # Notes are read before rows, so a change that the count misses has a note that stays.
    columns = "pk", "project", "conversation_id", "run_pk"
    notes = list(TallyNote.across_projects.order_by("pk").values_list(*columns)[:NOTES_A_STEP])
    noted = {note[1] for note in notes}
    projects = Project.objects.in_bulk(noted)
    # Deleting a project's rows writes notes too, which would otherwise block the others for good.
    if gone := noted - projects.keys():
        TallyNote.across_projects.filter(project__in=gone).delete()
    for project in projects.values():
        own = [note for note in notes if note[1] == project.pk]
        scored = StoredRun.across_projects.filter(pk__in={run for *_, run in own if run})
        conversations = {conversation for _, _, conversation, _ in own if conversation is not None}
        conversations.update(scored.values_list("conversation_id", flat=True))
        _tally(project, conversations, [note[0] for note in own])
    return len(notes) == NOTES_A_STEP


def _tally(project: Project, conversations: set[str], note_pks: list[int]) -> None:
    """Count with no transaction open, then store the sums unless another worker has changed them since."""
    whole, _ = TallyBucket.across_projects.get_or_create(
        project=project, hours=ALL_TIME[0], number=ALL_TIME[1], defaults={"sums_json": "{}"}
    )
    tallied = TalliedConversation.of(project)
    before = dict(
        tallied.filter(conversation_id__in=conversations).values_list("conversation_id", "share_json")
    )
    shares = count_shares(project, sorted(conversations), SOURCES)
    texts = {conversation: to_json(share).decode() for conversation, share in shares.items()}
    changed = [conversation for conversation, text in texts.items() if text != before.get(conversation, "[]")]
    outdated: list[Share] = [from_json(before[each]) for each in changed if each in before]
    change = Buckets(REACH)
    change.add_shares(outdated, -1)
    change.add_shares(shares[each] for each in changed)
    buckets = _with_stored(project, change)
    rows = [
        TalliedConversation(project_id=project.pk, conversation_id=each, share_json=texts[each])
        for each in changed
        if shares[each]
    ]
    with transaction.atomic():
        unchanged = TallyBucket.across_projects.filter(pk=whole.pk, revision=whole.revision)
        if not unchanged.update(revision=F("revision") + 1):
            return
        tallied.filter(conversation_id__in=[each for each in changed if not shares[each]]).delete()
        TalliedConversation.across_projects.bulk_create(
            rows,
            update_conflicts=True,
            unique_fields=["project", "conversation_id"],
            update_fields=["share_json"],
        )
        TallyBucket.across_projects.bulk_create(
            buckets,
            batch_size=BUCKETS_A_QUERY,
            update_conflicts=True,
            unique_fields=["project", "hours", "number"],
            update_fields=["sums_json"],
        )
        TallyNote.across_projects.filter(pk__in=note_pks).delete()


def _with_stored(project: Project, change: Buckets) -> list[TallyBucket]:
    for hours in (ALL_TIME[0], *REACH):
        numbers = [number for length, number in change.sums if length == hours]
        for batch in in_batches(numbers, BUCKETS_A_QUERY):
            stored = TallyBucket.of(project).filter(hours=hours, number__in=batch)
            for number, text in stored.values_list("number", "sums_json"):
                for key, amounts in from_json(text).items():
                    add_amounts(change.sums[hours, number], key, amounts)
    return [
        TallyBucket(
            project_id=project.pk,
            hours=hours,
            number=number,
            sums_json=to_json({key: amounts for key, amounts in sums.items() if any(amounts)}).decode(),
        )
        for (hours, number), sums in change.sums.items()
    ]
