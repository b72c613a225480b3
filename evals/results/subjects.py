"""What gets scored: one run, or all the runs of a conversation, each at a known revision."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from django.db.models import QuerySet

from evals.models import EvaluatorVersion
from evals.scoring.kinds import SubjectKind
from evals.scoring.scorer import Expectation, RunPart
from portal.core.actors import Actor
from portal.core.models import Project
from portal.runs.erasure.tombstones import erased_conversation_alias, has_erased_turn, refuse_erased
from portal.runs.filters import RunFilter, filter_conversations, filter_runs
from portal.runs.models import StoredRun, conversation_path, run_path
from portal.runs.queries import unsearchable_runs
from portal.runs.storage import conversations_by_id, find_conversation, find_run, load_calls, load_runs
from portal.traces.run import RunSummary

NOUNS: dict[str, str] = {SubjectKind.RUN: "run", SubjectKind.CONVERSATION: "conversation"}


@dataclass(frozen=True)
class Subject:
    kind: SubjectKind
    ref: str
    rows: list[StoredRun]
    # Set when it is a trial of a case, for an evaluator that refers to the case.
    expected: Expectation | None = None

    @property
    def expectation(self) -> str:
        """With the version and the subject, this identifies a result."""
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


def counted(count: int, kind: str) -> str:
    return f"{count:,} {NOUNS[kind]}{'' if count == 1 else 's'}"


def find_subject(project: Project, kind: SubjectKind, ref: str) -> Subject:
    if kind is SubjectKind.CONVERSATION:
        rows = find_conversation(project, erased_conversation_alias(project, ref) or ref)
    else:
        rows = [find_run(project, ref)]
        ref = rows[0].run_id
    refuse_erased(rows)
    return Subject(kind, ref, rows)


def load_subjects(project: Project, kind: SubjectKind, refs: Sequence[str]) -> list[Subject]:
    """In the order given. One that no longer exists, or has an erased run, is left out."""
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
    """Newest first, from at most that many runs. A conversation matches when any of its runs does."""
    newest = matching_runs(actor, kind, wanted).order_by("-occurred_at", "-pk")
    return list(dict.fromkeys(newest.values_list(ref_column(kind), flat=True)[:runs]))


def load_evidence(subjects: Sequence[Subject], parts: Collection[RunPart]) -> Iterator[list[RunSummary]]:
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
        return [f"The search does not cover {unindexed:,} new run(s) yet, so they are left out."]
    return []


def kind_cautions(version: EvaluatorVersion, kind: str) -> list[str]:
    made_for = NOUNS[version.subject_kind]
    return [] if kind == version.subject_kind else [f"It was made for {made_for}s, not {NOUNS[kind]}s."]
