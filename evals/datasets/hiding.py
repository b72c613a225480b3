"""An expected label is often what other reviewers said, so a blind reviewer must not find it here."""

from collections.abc import Sequence

from evals.blinding import blinding, covered_runs
from evals.models.datasets import CaseFields
from portal.core.actors import Actor
from portal.core.refusals import Refusal
from portal.runs.models import StoredRun


def cases_with_hidden_labels(actor: Actor, cases: Sequence[CaseFields]) -> set[str]:
    hidden = blinding.hidden_from(actor)
    if hidden is None:
        return set()
    # Joined here, since a large page of conversations names more runs than a query may.
    covered = set(StoredRun.of(actor.project).filter(covered_runs(hidden)).values_list("run_id", flat=True))
    return {
        case.case_id
        for case in cases
        if case.expected_label is not None and not covered.isdisjoint(case.run_revisions)
    }


def refuse_hidden_labels(actor: Actor, cases: Sequence[CaseFields]) -> None:
    if cases_with_hidden_labels(actor, cases):
        message = (
            "This would show the expected label of a case that you have yet to review blind. "
            "Finish your part in that queue, or ask someone else."
        )
        raise Refusal("label_hidden", message, 403)
