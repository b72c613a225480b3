import pytest

from evals.scoring.tool_calls.checks import CallPattern, ObservedCall
from tests.evals.scoring.builders import call, held, run, trajectory

BLIND = run(tool_names=None)
VERIFY = call("verify", {"ok": True})
RESET = call("reset", {})


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([run(call("reset", {"who": "ben"}))], False),
        ([run(call("reset", {"who": "ada"}))], True),
        ([run(call("reset"))], None),
        ([BLIND], None),
        ([BLIND, run(call("reset"), call("reset", {"who": "ben"}))], False),
    ],
)
def test_forbid(runs, expected):
    assert held(trajectory(forbid=[{"tool": "reset", "arguments": {"who": "ben"}}]), *runs) is expected


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([run(VERIFY), run(RESET)], True),
        ([run()], True),
        ([run(RESET, VERIFY, RESET)], False),
        ([run(call("verify"), RESET)], None),
        ([BLIND, run(RESET)], None),
        ([BLIND, run(VERIFY, RESET)], None),
        ([run(VERIFY), BLIND], True),
        ([run(RESET), BLIND], False),
    ],
)
def test_require_before(runs, expected):
    pair = {"first": {"tool": "verify", "arguments": {"ok": True}}, "then": {"tool": "reset"}}
    assert held(trajectory(require_before=[pair]), *runs) is expected


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([call("a", {"x": 1, "y": 2}), call("b", {}), call("a", {"y": 2, "x": 1})], False),
        ([call("a", {"x": 1}), call("a", {"x": 2}), call("b", {"x": 1})], True),
        ([call("a"), call("b")], True),
        ([call("a"), call("a", {"x": 1})], None),
    ],
)
def test_max_repeats(calls, expected):
    assert held(trajectory(max_repeats=1), run(*calls)) is expected


def test_an_observed_failure_scores_zero_beside_missing_evidence():
    scorer = trajectory(forbid=[{"tool": "reset"}], max_repeats=1)
    assert scorer([run(call("reset"), call("reset"))]).value == 0
    assert "arguments were not recorded" in scorer([run(call("a"), call("a"))]).reason


@pytest.mark.parametrize(
    ("wanted", "sent", "caught"),
    [
        *[(250, "$250", True), (1250, "1,250.00 USD", True), ("€250", 250, True), (250, "$2500", False)],
        *(
            (1900, sent, True)
            for sent in ("1.900,00 €", "1900,00", "Rs. 1900", "$1.9k", "R$ 1.900", "1 900 kr")
        ),
        *((1900, sent, False) for sent in ("19,00 €", "-1900", "BK-1900", "1900 or 2000", "1900.5", 10**400)),
    ],
)
def test_an_amount_is_the_same_with_or_without_its_currency(wanted, sent, caught):
    assert (
        CallPattern(tool="t", arguments={"x": wanted}).catches(ObservedCall("t", {"x": sent}, 1, False))
        is caught
    )
