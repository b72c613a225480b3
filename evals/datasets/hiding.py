"""An expected label is often what other reviewers said, so a blind reviewer must not find it here."""

from collections.abc import Sequence

from evals.models.datasets import CaseFields
from evals.results.blind_review import hidden_among
from portal.core.actors import Actor
from replayproof.common.refusals import Refusal


def cases_with_hidden_labels(actor: Actor, cases: Sequence[CaseFields]) -> set[str]:
    labelled = {run_id for case in cases if case.expected_label is not None for run_id in case.run_revisions}
    hidden = hidden_among(actor, labelled)
    return {
        case.case_id
        for case in cases
        if case.expected_label is not None and not hidden.isdisjoint(case.run_revisions)
    }


def refuse_hidden_labels(actor: Actor, cases: Sequence[CaseFields]) -> None:
    if cases_with_hidden_labels(actor, cases):
        message = (
            "This would show the expected label of a case that you have yet to review blind. "
            "Finish your part in that queue, or ask someone else."
        )
        raise Refusal("label_hidden", message, 403)
