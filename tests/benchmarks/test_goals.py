import pytest

from benchmarks.versus import goals
from benchmarks.versus.goals import Figure, NotMeasured, Verdict
from benchmarks.versus.report import LEFT_OUT, Comparison, exit_code, table

FAILED = NotMeasured("The server ended.")


def compared(line, phoenix, ours):
    outcomes = [each if isinstance(each, NotMeasured) else Figure(each) for each in (phoenix, ours)]
    products = ["phoenix", "replayproof"]
    return Comparison(
        "sqlite", line, dict(zip(products, outcomes, strict=True)), dict.fromkeys(products, 0.5)
    )


@pytest.mark.parametrize(
    ("line", "phoenix", "ours", "ratio", "verdict"),
    [
        (goals.INGEST, 120, 4800, 40, Verdict.MET),
        (goals.INGEST, 120, 4680, 39, Verdict.MISSED),
        (goals.INGEST, 4800, 120, 0.025, Verdict.MISSED),
        (goals.LIST, 1000, 100, 10, Verdict.MET),
        (goals.LIST, 100, 1000, 0.1, Verdict.MISSED),
        (goals.DISK, 3000, 1500, 2, Verdict.MET),
        (goals.START, 10, 4, 2.5, Verdict.MISSED),
        (goals.MEMORY, 430, 430, 1, Verdict.MISSED),
        (goals.MEMORY, 430, 215, 2, Verdict.MET),
        (goals.SCRIPT, 6000, 150, 40, Verdict.MISSED),
        (goals.LOST, 20_000, 0, None, Verdict.MET),
        (goals.LOST, 20_000, 1, 20_000, Verdict.MISSED),
        (goals.LOST, FAILED, 0, None, Verdict.MET),
        (goals.LOST, 20_000, FAILED, None, Verdict.UNKNOWN),
        (goals.INGEST, FAILED, 9000, None, Verdict.UNKNOWN),
        (goals.DISK, 3000, 0, None, Verdict.UNKNOWN),
    ],
)
def test_a_ratio_says_how_many_times_better_we_are(line, phoenix, ours, ratio, verdict):
    comparison = compared(line, phoenix, ours)
    assert (comparison.ratio, comparison.verdict) == (ratio, verdict)


def test_a_near_miss_is_not_rounded_up_to_its_goal():
    printed = table("sqlite", [compared(goals.LIST, 9999, 1000)])
    assert "9.99x" in printed
    assert "MISSED" in printed


def test_a_failed_row_has_a_reason_and_no_figure():
    comparison = compared(goals.LOST, 20_000, FAILED)
    assert comparison.as_json()["replayproof"]["value"] is None
    assert "crash, Replayproof: The server ended." in table("sqlite", [comparison])


def test_the_exit_code_tells_a_miss_from_a_failure_and_ignores_what_was_left_out():
    met, missed = compared(goals.START, 9, 1), compared(goals.START, 9, 8)
    failed, alone = compared(goals.START, 9, FAILED), compared(goals.START, LEFT_OUT, 1)
    assert [exit_code(each) for each in ([met, alone], [met, failed], [failed, missed])] == [0, 3, 1]
