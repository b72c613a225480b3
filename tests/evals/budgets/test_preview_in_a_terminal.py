from replayproof.cli.formatters import describe_preview
from tests.evals.budgets.helpers import EVALUATE
from tests.support.judge_setup import MODEL, evaluation


def test_the_evidence_is_printed_unescaped_with_the_rest_of_the_request(ready):
    text = describe_preview(ready.api.preview(EVALUATE, evaluation())["details"])
    assert '"text":"Is parcel 1 in?"' in text
    assert "Did the agent help?" in text
    assert f'"model": "{MODEL}"' in text
