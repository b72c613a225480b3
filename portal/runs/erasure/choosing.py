"""What a request comes to: its runs, and a count of what would go."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass

from django.db.models import Q, QuerySet

from portal.core.batches import in_batches
from portal.core.models import Project
from portal.runs.erasure.burying import RUNS, RUNS_A_BATCH, batch_of
from portal.runs.erasure.erasers import RUN_ERASERS, SEARCHES
from portal.runs.erasure.targets import CONVERSATION, LABEL, RUN, USER, Targets
from portal.runs.models import Erasure, StoredRun

# A preview stops counting after this long, and says so.
COUNTING_SECONDS = 5


@dataclass(frozen=True)
class Request:
    kind: str
    name: str
    whole_conversations: bool = False

    def named(self, project: Project) -> QuerySet[StoredRun]:
        runs = StoredRun.of(project)
        if self.kind == RUN:
            return runs.filter(run_id__in={self.name, self.name.lower()})
        return runs.filter(**{"user_id" if self.kind == USER else "conversation_id": self.name})

    def turns(self, project: Project) -> QuerySet[StoredRun]:
        return StoredRun.of(project).filter(conversation_id__in=self.named(project).values("conversation_id"))

    def runs(self, project: Project) -> QuerySet[StoredRun]:
        if self.kind != USER:
            return self.named(project)
        theirs = Q(user_id=self.name) | Q(user_id=None)
        return self.turns(project) if self.whole_conversations else self.turns(project).filter(theirs)

    def spared(self, project: Project) -> QuerySet[StoredRun]:
        """The turns that stay in the same conversations."""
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
        targets.add(CONVERSATION, (name for _, *names in found if names[0] not in shared for name in names))
        targets.add(self.kind, [self.name])
        return targets


def count_places(targets: Targets) -> tuple[dict[str, int], bool]:
    """What would go, by place, and whether it got to the end. It changes nothing."""
    project, ends = targets.project, time.monotonic() + COUNTING_SECONDS
    seen: dict[str, set[int]] = defaultdict(set)
    counted: set[str] = set()
    counts: Counter[str] = Counter()

    def count_runs() -> bool:
        waiting = sorted(targets.runs - counted)
        counted.update(waiting)
        for done, run_ids in enumerate(in_batches(waiting, RUNS_A_BATCH)):
            runs = StoredRun.of(project).filter(run_id__in=run_ids)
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

    for search in SEARCHES:
        cursor = 0
        while (in_time := count_runs()) and (rows := search.after(project, cursor)):
            counts[search.place] += sum(search.holds(targets, row) for row in rows)
            cursor = rows[-1].pk
        if not in_time:
            return dict(+counts), False
    return dict(+counts), True
