"""Finds the runs and ids that a request to erase covers, and counts what would be erased for its preview."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from django.db.models import Q, QuerySet

from portal.core.bulk import in_batches
from portal.core.models import Project
from portal.runs.erasure.erasers import RUN_ERASERS, SCAN_ERASERS, count_notes
from portal.runs.erasure.id_matcher import is_distinctive
from portal.runs.erasure.targets import (
    CONVERSATION,
    LABEL,
    RUN,
    UNREAD,
    USER,
    Targets,
    alias_range,
    is_alias,
    user_fingerprint,
)
from portal.runs.erasure.tombstones import EXPIRED_RUNS, RUNS, RUNS_A_BATCH, batch_of
from portal.runs.models import Erasure, StoredRun, Tombstone
from portal.traces.conversations import session_conversation_id

# A preview stops counting after this long, and says so.
COUNTING_SECONDS = 5


@dataclass(frozen=True)
class ErasureRequest:
    """The run, conversation or end user to erase. `name` is its id."""

    kind: str
    name: str
    whole_conversations: bool = False

    def named(self, project: Project) -> QuerySet[StoredRun]:
        """The runs that carry the id themselves."""
        runs = StoredRun.of(project)
        if self.kind == RUN:
            return runs.filter(run_id__in={self.name, self.name.lower()})
        # Retention leaves a tombstone only a fingerprint of each id.
        if self.kind == USER:
            theirs = Tombstone.of_retention(project).filter(
                user_fingerprint=user_fingerprint(project, self.name)
            )
            return runs.filter(Q(user_id=self.name) | Q(pk__in=theirs.values("run")))
        aliases = alias_range(project, session_conversation_id(self.name))
        return runs.filter(Q(conversation_id=self.name) | Q(conversation_id__range=aliases))

    def turns(self, project: Project) -> QuerySet[StoredRun]:
        return StoredRun.of(project).filter(conversation_id__in=self.named(project).values("conversation_id"))

    def runs(self, project: Project) -> QuerySet[StoredRun]:
        """The runs to erase. For a user, that includes turns of their conversations that name no user."""
        if self.kind != USER:
            return self.named(project)
        if self.whole_conversations:
            return self.turns(project)
        others = Tombstone.objects.filter(run__in=self.turns(project)).exclude(user_fingerprint=None)
        others = others.exclude(user_fingerprint=user_fingerprint(project, self.name))
        theirs = Q(user_id=self.name) | Q(user_id=None)
        return self.turns(project).filter(theirs).exclude(pk__in=others.values("run"))

    def spared(self, project: Project) -> QuerySet[StoredRun]:
        return self.turns(project).filter(erased_at=None).exclude(pk__in=self.runs(project).values("pk"))

    def targets(self, erasure: Erasure) -> Targets:
        targets, project = Targets(erasure), erasure.project
        found = list(self.runs(project).values_list("run_id", "conversation_id", "session_id"))
        targets.add(RUN, (run_id for run_id, _, _ in found))
        if self.kind == RUN:
            # Retention may have deleted the run, and left its copies.
            targets.add(RUN, [] if found else [self.name, self.name.lower()])
            return targets
        shared = set(self.spared(project).values_list("conversation_id", flat=True))
        ending = [(name, session) for _, name, session in found if name not in shared and not is_alias(name)]
        targets.add(CONVERSATION, (name for names in ending for name in names))
        targets.add(self.kind, [self.name])
        if not all(map(is_distinctive, targets.private)):
            targets.add_attributes(self.runs(project).values_list("attributes", flat=True).iterator())
            earlier = Erasure.of(project).filter(kind=self.kind, fingerprint=erasure.fingerprint)
            if earlier.exclude(pk=erasure.pk).exists() or self.runs(project).exclude(erased_at=None).exists():
                targets.add(UNREAD, [self.name])
        return targets


@dataclass(frozen=True)
class ErasureEstimate:
    places: dict[str, int]
    # How much of that is text that people typed, by kind.
    typed: dict[str, int]
    # The names of the cases and scenes that lose text, by what they lose.
    named: dict[str, list[str]]
    # False if counting ran out of time.
    complete: bool


def estimate_erasure(targets: Targets) -> ErasureEstimate:
    project, ends = targets.project, time.monotonic() + COUNTING_SECONDS
    seen: dict[str, set[int]] = defaultdict(set)
    counted: set[str] = set()
    counts: Counter[str] = Counter()
    typed: Counter[str] = Counter()
    named: dict[str, list[str]] = defaultdict(list)

    def count_runs() -> bool:
        waiting = sorted(targets.runs - counted)
        counted.update(waiting)
        for done, run_ids in enumerate(in_batches(waiting, RUNS_A_BATCH)):
            runs = StoredRun.of(project).filter(run_id__in=run_ids)
            counts[EXPIRED_RUNS] += Tombstone.objects.filter(run__in=runs, erasure=None).count()
            if done and time.monotonic() > ends:
                counts[RUNS] += runs.filter(erased_at=None).count()
                continue
            batch = batch_of(project, targets.erasure, runs)
            targets.add(LABEL, batch.aliases)
            counts[RUNS] += len(batch.pks)
            for each in RUN_ERASERS:
                seen[each.place].update(row.pk for row in each.find(batch))
                counts[each.place] = len(seen[each.place])
        return time.monotonic() <= ends

    for search in SCAN_ERASERS:
        cursor = 0
        while (in_time := count_runs()) and (rows := search.after(project, cursor)):
            for row in rows:
                if held := search.holds(targets, row):
                    counts[search.place] += held
                    typed.update(search.typed(targets, row))
                    for loss, name in search.named(targets, row):
                        named[loss].append(name)
            cursor = rows[-1].pk
        if not in_time:
            break
    # Notes are counted even when time has run out, because people cannot write them again.
    groups = (StoredRun.of(project).filter(run_id__in=run_ids) for run_ids in in_batches(targets.runs))
    notes = count_notes(project, groups)
    return ErasureEstimate(dict(counts + notes), dict(notes + typed), dict(named), in_time)
