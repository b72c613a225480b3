import pytest

from annotations.models import Answer, Judgment, RubricVersion
from evals.models import EvaluatorVersion, Result
from portal.core.models import AppendOnlyError, AuditEntry, Receipt
from tests.support.requests import add_rows


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [AuditEntry, Receipt, EvaluatorVersion, Result, RubricVersion, Judgment, Answer]
)
def test_evidence_cannot_be_changed_or_deleted(team, model):
    add_rows(team, 1)
    rows = model.of(team.project)
    row = rows.first()
    for change in (
        row.save,
        row.delete,
        rows.delete,
        lambda: rows.update(project=team.project),
        lambda: rows.bulk_update([row], ["project"]),
    ):
        with pytest.raises(AppendOnlyError):
            change()
