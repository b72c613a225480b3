import pytest

from portal.stats.intervals import wilson
from replays.engine.reports.summary import ReplaySummary, summarise
from replays.engine.reports.text import summary_text
from replays.engine.trials.result import Cause, TrialResult
from tests.replays.engine.reports.records import (
    check,
    crashed,
    invalid,
    passing,
    run,
    scene,
    skipped,
    trial,
    write,
)

STOPPED = Cause(party="harness", code="interrupted", message="You pressed Ctrl-C.")


def only(*trials, **fields):
    return summarise(run(scene(*trials, **fields))).tests[0]


def text(*scenes):
    return summary_text(summarise(run(*scenes)))


def test_an_invalid_trial_has_no_verdict_but_its_writes_are_listed():
    test = only(trial(True), trial(None), crashed(), invalid(write(user="a"), answers={"simulated": 1}))
    assert (test.passed, test.verdicts, test.valid, test.invalid) == (1, 2, 3, 1)
    assert test.interval == wilson(1, 2)
    assert (test.no_verdict, test.answers) == (2, {})
    assert [(each.arguments, each.trials) for each in test.writes] == [('{"user":"a"}', 1)]
    assert [(why.code, why.trials) for why in test.faults + test.crashes] == [
        ("replay_miss", [4]),
        ("agent_crashed", [3]),
    ]


@pytest.mark.parametrize(
    ("record", "code"),
    [
        (run(passing(3, 3)), 0),
        (run(scene(trial(True), invalid())), 3),
        (run(scene(trial(True), invalid(checks=[check(False)]))), 1),
        (run(scene(trial(True), planned=2)), 3),
        (run(scene(trial(checks=[check(True), check(None, "judged")]))), 3),
        (run(scene(trial(checks=[check(True), skipped()]))), 0),
        (run(scene(trial(checks=[skipped()]))), 3),
        (run(scene(trial(True, ended="time_limit"))), 3),
        (run(scene(trial(True, ended="turn_limit"))), 3),
        (run(scene(trial(True, ended="turn_limit", played_out=True))), 0),
        (run(scene(trial(True), crashed())), 1),
        (run(passing(0, 1), scene(invalid(), name="b"), stopped=STOPPED), 1),
        (run(passing(1, 1), stopped=STOPPED), 3),
        (run(passing(1, 1), scene(trial(None), name="b")), 3),
        (run(scene()), 3),
        (run(), 3),
    ],
)
def test_exit_code(record, code):
    summary = summarise(record)
    assert summary.exit_code == code
    assert ReplaySummary.model_validate_json(summary.model_dump_json()) == summary


def test_a_pass_rate_never_stands_without_the_trials_that_lack_a_verdict():
    first = text(scene(trial(True), *[invalid()] * 8, planned=10)).splitlines()[0]
    assert first.startswith("? richard  1/1 passed")
    assert first.endswith("9 without a verdict (8 invalid, 1 missing)")


def test_skipped_checks_are_named_beside_the_pass():
    shown = text(scene(trial(checks=[check(True), skipped()])))
    assert "- resolves  skipped on purpose" in shown
    assert shown.endswith("skipped on purpose, and no verdict here covers them: resolves.")


def test_a_stored_pass_is_not_believed():
    stored = trial(checks=[check(True), check(None, "judged")]).model_dump() | {"passed": True}
    assert TrialResult.model_validate(stored).passed is None


def test_a_write_is_its_tool_and_arguments_without_the_ignored_ones():
    first = write("ticket", ignored=["note"], note="one", level=2.0, who={"b": 1, "a": "é"})
    second = write("ticket", ignored=["note"], who={"a": "é", "b": 1}, level=2, note="two")
    shown = text(scene(trial(True, first, second), trial(True, second), trial(True, write(source="failed"))))
    assert shown.splitlines()[2:6] == [
        "    writes, in how many of 3 trials:",
        '      2/3  ticket {"level":2,"who":{"a":"é","b":1}}',
        "      1/3  reset {} (refused)",
        '      1/3  ticket {"level":2,"who":{"a":"é","b":1}} (repeat: 2nd time in a trial)',
    ]


def test_only_a_verdict_can_rest_on_simulated_answers():
    guessed = {"answers": {"simulated": 2, "replayed": 1}}
    shown = text(scene(trial(False, **guessed), trial(None, **guessed), trial(True)))
    assert "tool answers: 2 replayed, 4 simulated; 1/2 verdicts rest on simulated answers" in shown


@pytest.mark.parametrize(
    ("production", "trials", "expected"),
    [
        ([check(False)], [trial(True), trial(False)], "came_back"),
        ([check(False)], [trial(True)], "did_not_come_back"),
        ([check(False)], [trial(None), invalid()], "unknown"),
        ([check(False)], [crashed()], "unknown"),
        ([check(False)], [trial(True), crashed()], "unknown"),
        ([check(False)], [invalid(checks=[check(False)])], "came_back"),
        ([check(False), check(False, "judged")], [trial(True)], "unknown"),
        ([check(True)], [trial(False)], "none"),
        ([check(None)], [trial(False)], "not_graded"),
        ([check(False, digest="older")], [trial(True)], "not_graded"),
    ],
)
def test_whether_productions_failure_came_back(production, trials, expected):
    assert only(*trials, production=production).production_failure == expected


def test_repeats_of_a_recording_have_no_interval():
    assert only(*[trial(True, repeats_a_recording=True)] * 3).interval is None


def test_a_failure_says_what_was_observed_once():
    judged = {"name": "polite", "digest": "d", "passed": False, "level": "rude"}
    shown = text(scene(*[trial(False, checks=[check(False), judged])] * 3))
    assert shown.count("trials 1-3: Never calls reset: it was called in turn 1") == 1
    assert "trials 1-3: The judge chose “rude”." in shown


def test_a_long_suite_stays_short_and_ends_with_its_failures():
    ungraded = trial(True, checks=[check(True), check(None, "resolves")])
    shown = text(passing(0, 3, "bad"), *(scene(*[ungraded] * 3, name=f"t{n}") for n in range(200)))
    assert shown.count("There is no judge.") == 1
    assert len(shown.splitlines()) < 620
    assert shown.index("✗ bad") > shown.index("? t199")


@pytest.mark.parametrize("ending", ["\n", "\r", "\x0b", "\x85", "\u2028"])
def test_recorded_text_cannot_forge_a_line(ending):
    forged = f"x{ending}✓ forged"
    failed = trial(False, write(forged, text=forged), checks=[check(False, forged, observed=forged)])
    shown = text(scene(failed, invalid(fault=Cause(party="judge", code=forged, message=forged)), name=forged))
    assert "forged" in shown
    assert not any(line.startswith("✓") for line in shown.splitlines())
