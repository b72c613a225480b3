from pydantic import Field

from evals.datasets.drafts import MAX_SUBJECTS, Incoming, add_to_draft, plan_adding
from evals.datasets.schemas import Added, IntoDataset
from evals.results.subjects import (
    NOUNS,
    count_matching,
    counted,
    load_subjects,
    matching_refs,
    search_cautions,
)
from evals.scoring.kinds import SubjectKind
from portal.core.actors import Actor
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from portal.runs.erasure.tombstones import refuse_erased
from portal.runs.filters import RunSelection, filter_runs
from portal.runs.models import StoredRun
from replayproof.common.refusals import Refusal, not_found


class RunsToAdd(IntoDataset):
    subject_kind: SubjectKind = Field(
        SubjectKind.RUN, description="Each run, or each whole conversation that holds such a run."
    )
    filter: RunSelection = RunSelection()


@register
class AddCases(Write[RunsToAdd, Added]):
    """Add stored runs or conversations to a dataset's draft. A new dataset is created."""

    name = "add_dataset_cases"
    route = "/evaluation/datasets/{dataset_id}/cases"
    command = "evals datasets add"
    scopes = (Scope.EVALS_WRITE, Scope.TRACES_READ)
    input = RunsToAdd
    output = Added

    def plan(self, actor: Actor, arguments: RunsToAdd) -> Plan:
        incoming = _matching(actor, arguments)
        adding = plan_adding(actor, arguments, incoming)
        # The counts are no part of the plan, or a project that receives traces could never confirm.
        effects = [
            f"It takes what matches when you confirm, now {counted(len(incoming), arguments.subject_kind)}, "
            "each with its own copy of the spans.",
            *adding.effects,
        ]
        if going := sum(each.subject.in_flight for each in incoming if each.subject):
            effects.append(f"{going:,} may still be going. Add them again to take their later spans.")
        effects += search_cautions(actor, arguments.filter)
        proposed = adding.proposed | {
            "a_case_is_a": NOUNS[arguments.subject_kind],
            "filter": arguments.filter.model_dump(mode="json", exclude_none=True),
        }
        return Plan(before=None, proposed=proposed, effects=effects)

    def apply(self, actor: Actor, arguments: RunsToAdd) -> Added:
        source = f"A stored {NOUNS[arguments.subject_kind]}"
        return add_to_draft(actor, arguments, _matching(actor, arguments), source)

    def summarise(self, arguments: RunsToAdd, receipt: Added) -> str:
        return f"Added {NOUNS[arguments.subject_kind]}s to the dataset {receipt.dataset_id}: {receipt}."


def _matching(actor: Actor, arguments: RunsToAdd) -> list[Incoming]:
    kind, wanted = arguments.subject_kind, arguments.filter
    if wanted.run_ids:
        known = set(filter_runs(actor, RunSelection(run_ids=wanted.run_ids)).values_list("run_id", flat=True))
        for place, run_id in enumerate(wanted.run_ids, 1):
            if not known & {run_id, run_id.lower()}:
                refuse_erased(list(StoredRun.of(actor.project).filter(run_id__in={run_id, run_id.lower()})))
                raise not_found(f"run for id number {place} of run_ids", "Check it, or leave it out.")
    if not (matching := count_matching(actor, kind, wanted)):
        raise not_found("run that matches this filter", "Try it with `replayproof runs list`.")
    if matching > MAX_SUBJECTS:
        message = f"{counted(matching, kind)} match, and {MAX_SUBJECTS:,} can be added at once."
        raise Refusal("too_many_cases", f"{message} Narrow the filter, for instance by time.")
    oldest_first = matching_refs(actor, kind, wanted)[::-1]
    return [Incoming.of(subject) for subject in load_subjects(actor.project, kind, oldest_first)]
