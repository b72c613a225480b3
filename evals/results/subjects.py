"""Finds and loads subjects, and says whether their agent worked to the end."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from django.db.models import QuerySet

from evals.models import EvaluatorVersion
from evals.scoring.kinds import SubjectKind
from evals.scoring.scorer import Expectation, RunPart
from evals.scoring.verdict import Conduct
from portal.core.actors import Actor
from portal.core.models import Project
from portal.runs.erasure.tombstones import erased_conversation_alias, has_erased_turn, refuse_erased
from portal.runs.filters import RunFilter, filter_conversations, filter_runs
from portal.runs.links import conversation_path, run_path
from portal.runs.models import StoredRun
from portal.runs.queries import unsearchable_runs
from portal.runs.storage import conversations_by_id, find_conversation, find_run, load_calls, load_runs
from portal.runs.unanswered import work_not_shown
from portal.traces.run import RunSummary
from replayproof.common import text

NOUNS: dict[str, str] = {SubjectKind.RUN: "run", SubjectKind.CONVERSATION: "conversation"}


@dataclass(frozen=True)
class Subject:
    """One run, or all the runs of a conversation, at known revisions."""

    kind: SubjectKind
    ref: str
    rows: list[StoredRun]
    # What the case expects, if this is a trial of a case and the evaluator compares with cases.
    expected: Expectation | None = None

    @property
    def expectation(self) -> str:
        """The digest of what is expected. A version gives a subject one result for each digest."""
        return self.expected.digest if self.expected else ""

    @property
    def occurred_at(self) -> datetime | None:
        return self.rows[0].occurred_at if self.rows[0].time_recorded else None

    @property
    def in_flight(self) -> bool:
        return any(row.in_flight for row in self.rows)

    @property
    def run_revisions(self) -> dict[str, int]:
        return {row.run_id: row.revision for row in self.rows}


def proof_path(project: Project, kind: str, ref: str) -> str:
    return run_path(project, ref) if kind == SubjectKind.RUN else conversation_path(project, ref)


def proof_url(actor: Actor, kind: str, ref: str) -> str:
    return actor.base_url + proof_path(actor.project, kind, ref)


def counted_subjects(count: int, kind: str) -> str:
    return text.counted(count, NOUNS[kind])


def find_subject(project: Project, kind: SubjectKind, ref: str) -> Subject:
    if kind is SubjectKind.CONVERSATION:
        rows = find_conversation(project, erased_conversation_alias(project, ref) or ref)
    else:
        rows = [find_run(project, ref)]
        ref = rows[0].run_id
    refuse_erased(rows)
    return Subject(kind, ref, rows)


def load_subjects(project: Project, kind: SubjectKind, refs: Sequence[str]) -> list[Subject]:
    """Load them in the order given, leaving out any that no longer exists or has an erased run."""
    if kind is SubjectKind.CONVERSATION:
        found = conversations_by_id(project, refs)
    else:
        found = {
            row.run_id: [row] for row in StoredRun.of(project).filter(run_id__in=refs).defer("span_keys")
        }
    intact = {ref for ref, rows in found.items() if not any(row.erased_at for row in rows)}
    return [Subject(kind, ref, found[ref]) for ref in refs if ref in intact]


def ref_column(kind: str) -> str:
    return "run_id" if kind == SubjectKind.RUN else "conversation_id"


def matching_runs(actor: Actor, kind: SubjectKind, wanted: RunFilter) -> QuerySet[StoredRun]:
    if kind is SubjectKind.RUN:
        return filter_runs(actor, wanted)
    return filter_conversations(actor, wanted).exclude(has_erased_turn(actor.project))


def count_matching(actor: Actor, kind: SubjectKind, wanted: RunFilter) -> int:
    return matching_runs(actor, kind, wanted).values_list(ref_column(kind)).distinct().count()


def matching_refs(actor: Actor, kind: SubjectKind, wanted: RunFilter, runs: int | None = None) -> list[str]:
    """The ids, newest first, from at most this many runs. A conversation matches if any of its runs does."""
    newest = matching_runs(actor, kind, wanted).order_by("-occurred_at", "-pk")
    return list(dict.fromkeys(newest.values_list(ref_column(kind), flat=True)[:runs]))


def load_evidence(subjects: Sequence[Subject], parts: Collection[RunPart]) -> Iterator[list[RunSummary]]:
    """Yield each subject's runs, loading only the parts of them that the scorer reads."""
    rows = [row for subject in subjects for row in subject.rows]
    runs: Iterable[RunSummary] = map(StoredRun.summary, rows)
    if RunPart.MESSAGES in parts:
        runs = load_runs(rows)
    elif RunPart.TOOL_CALLS in parts:
        runs = load_calls(rows)
    for subject in subjects:
        yield list(islice(runs, len(subject.rows)))


def search_cautions(actor: Actor, wanted: RunFilter | None) -> list[str]:
    if wanted and (unindexed := unsearchable_runs(actor, wanted)):
        return [f"The search does not cover {text.counted(unindexed, 'new run')} yet, so those are left out."]
    return []


def kind_cautions(version: EvaluatorVersion, kind: str) -> list[str]:
    made_for = NOUNS[version.subject_kind]
    return [] if kind == version.subject_kind else [f"It was made for {made_for}s, not {NOUNS[kind]}s."]


def recorded_faults(runs: QuerySet[StoredRun]) -> dict[int, Conduct]:
    """The faults that runs' answers and steps show beyond their status, by the run's primary key."""
    unshown = work_not_shown(runs).items()
    return {pk: Conduct(crashed=doubt is None, unfinished=doubt) for pk, doubt in unshown}


def recorded_conduct(run: StoredRun, faults: dict[int, Conduct]) -> Conduct:
    fault = faults.get(run.pk, Conduct())
    crashed = run.failed or fault.crashed
    if run.in_flight:
        return Conduct(crashed=crashed, unfinished="The run's spans are still arriving.")
    return Conduct(crashed=True) if crashed else fault
