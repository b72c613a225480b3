import pytest

from replays.engine.reports.comparison import BaselineComparison, compare
from replays.engine.reports.text import comparison_text
from tests.replays.engine.reports.records import check, crashed, invalid, passing, run, scene, trial, write

RESET = write(user="richard")


def lines(before, after):
    return [line.strip() for line in comparison_text(compare(before, after)).splitlines()]


def writes(before, after):
    return [line for line in lines(run(scene(*before)), run(scene(*after))) if line.startswith("write:")]


def test_a_fix_is_counted_and_three_trials_could_be_chance():
    stays = write("resolve")
    shown = lines(run(scene(*[trial(False, RESET, stays)] * 3)), run(scene(*[trial(True, stays)] * 3)))
    assert shown[1:6] == [
        "richard  could be chance (p = 0.10, needs 0.05 or less)",
        "passed: 0/3 → 3/3 trials",
        "check: no_reset passed 0/3 → 3/3 trials",
        'write: reset {"user":"richard"} 3/3 → 0/3 trials',
        "",
    ]


def test_one_finding_seen_three_ways_is_corrected_for_once():
    comparison = compare(run(scene(*[trial(False, RESET)] * 4)), run(passing(4, 4)))
    assert [move.could_be_chance for move in comparison.tests[0].moves] == [False] * 3
    assert comparison.beyond_chance
    assert BaselineComparison.model_validate_json(comparison.model_dump_json()) == comparison


def test_the_same_move_could_be_chance_among_more_tests():
    others = [passing(4, 4, f"t{n}") for n in range(4)]
    comparison = compare(run(passing(0, 4), *others), run(passing(4, 4), *others))
    assert comparison.tests[0].level == 0.025 / 5
    assert not comparison.beyond_chance


def test_a_small_move_beside_a_decided_one_is_marked():
    shown = lines(run(passing(9, 9)), run(scene(trial(False, RESET), *[trial(False)] * 8)))
    assert shown[1].startswith("richard  more than chance")
    assert shown[4:6] == ['write: reset {"user":"richard"} 0/9 → 1/9 trials', "could be chance (p = 1.00)"]


def test_doing_it_twice_shows():
    assert writes([trial(True, RESET)], [trial(True, RESET, RESET)]) == [
        'write: reset {"user":"richard"} 0/1 → 1/1 trials (repeat: 2nd time in a trial)'
    ]


def test_a_refused_write_says_so():
    assert writes([trial()], [trial(True, write(source="failed"))]) == [
        "write: reset {} 0/1 → 1/1 trials (refused)"
    ]


@pytest.mark.parametrize("early", [crashed(), invalid(write("other")), trial(None, ended="time_limit")])
def test_a_write_is_gone_only_among_trials_that_ran_to_their_end(early):
    before = [trial(False, RESET)] * 3
    gone = [line for line in writes(before, [early, early, trial()]) if "reset" in line]
    assert gone == ['write: reset {"user":"richard"} 3/3 → 0/1 trials']
    assert not [line for line in writes(before, [early] * 3) if "reset" in line]


def test_writes_that_cannot_be_compared_are_named():
    shown = lines(run(scene(trial(False, RESET))), run(scene(crashed())))
    assert "writes of reset are not compared: on the other side, no trial ran to its end" in shown


@pytest.mark.parametrize("early", [crashed(RESET), invalid(RESET)])
def test_a_write_counts_however_its_trial_ended(early):
    assert writes([trial()], [trial(), early]) == ['write: reset {"user":"richard"} 0/1 → 1/2 trials']


def test_an_edited_effect_moves_no_write():
    as_write, as_read = trial(True, RESET, other_calls=[]), trial(True, other_calls=[RESET, write("lookup")])
    for before, after in ((as_write, as_read), (as_read, as_write)):
        test = compare(run(scene(before)), run(scene(after))).tests[0]
        assert (test.moves, test.edited_effects) == ([], ["reset"])
    assert writes([as_write], [trial(True, other_calls=[write(user="ann")])]) == [
        'write: reset {"user":"ann"} 0/1 → 1/1 trials',
        'write: reset {"user":"richard"} 1/1 → 0/1 trials',
    ]


def test_a_baseline_that_kept_no_reads_says_so_of_a_new_write():
    old = trial(True, answers={"replayed": 1})
    assert compare(run(scene(old)), run(scene(trial(True, RESET)))).tests[0].unlisted_before == ["reset"]


def test_a_check_that_lost_its_judge_does_not_read_as_a_pass():
    before = trial(checks=[check(False), check(False, "judged")])
    after = trial(checks=[check(True), check(None, "judged")])
    moves = compare(run(scene(before)), run(scene(after))).tests[0].moves
    assert [move.kind for move in moves] == ["check"]


def test_a_verdict_without_some_checks_is_not_called_a_pass():
    after = trial(checks=[check(True), check(False, "added")])
    assert "passed the shared checks: 0/1 → 1/1 trials" in lines(run(passing(0, 1)), run(scene(after)))


def test_newly_ignoring_an_argument_is_no_move():
    assert writes([trial(True, write(note="a"))], [trial(True, write(note="b", ignored=["note"]))]) == []


@pytest.mark.parametrize(
    ("other", "why"),
    [([check(False, "x", "d2")], "edited"), ([], "removed"), ([check(None, "x")], "not_graded_after")],
)
def test_a_changed_check_is_not_a_changed_agent(other, why):
    before = trial(False, checks=[check(True), check(False, "x")])
    after = trial(why != "edited", checks=[check(True), *other])
    test = compare(run(scene(before)), run(scene(after))).tests[0]
    assert (test.moves, test.incomparable_checks) == ([], {"x": why})


def test_an_agent_that_now_always_crashes_has_moved():
    moves = compare(run(passing(3, 3)), run(scene(*[crashed()] * 3))).tests[0].moves
    assert [(move.kind, move.before.count, move.after.count) for move in moves] == [
        ("verdict", 3, 0),
        ("crash", 0, 3),
    ]


def test_a_missing_side_is_never_a_zero():
    wrote = trial(True, RESET)
    before = run(scene(wrote, name="old"), scene(wrote, name="a"), scene(invalid(), name="b"))
    after = run(scene(wrote, name="new"), scene(invalid(), name="a"), scene(wrote, name="b"))
    assert lines(before, after)[1:] == [
        "Not compared, not in the baseline: new",
        "Not compared, no valid trial in this replay: a",
        "Not compared, no valid trial in the baseline: b",
        "Not compared, only in the baseline: old",
        "",
        "No scene could be compared; 4 left out",
    ]


def test_the_suite_can_show_what_no_test_does():
    before, after = (run(passing(passes, 3, "a"), passing(passes, 3, "b")) for passes in (3, 0))
    comparison = compare(before, after)
    assert comparison.suite.p_value == pytest.approx(0.005)
    assert comparison.beyond_chance
    assert all(move.could_be_chance for test in comparison.tests for move in test.moves)


def test_the_suite_leaves_out_trials_that_only_some_tests_had():
    uneven, even = run(passing(3, 3, "a"), passing(2, 20, "b")), run(passing(3, 3, "a"), passing(1, 3, "b"))
    suite = compare(uneven, even).suite
    assert (suite.before.count, suite.before.trials, suite.first_trials_only) == (5, 6, True)


@pytest.mark.parametrize(("repeats", "why"), [(True, "both replays repeat"), (False, "the baseline repeats")])
def test_repeats_of_a_recording_get_no_p_value(repeats, why):
    before = run(*(scene(*[trial(False, repeats_a_recording=True)] * 20, name=name) for name in "ab"))
    after = run(*(scene(*[trial(True, repeats_a_recording=repeats)] * 20, name=name) for name in "ab"))
    comparison = compare(before, after)
    assert {(move.p_value, move.could_be_chance) for move in comparison.tests[0].moves} == {(None, None)}
    assert (comparison.suite, comparison.beyond_chance) == (None, False)
    assert f"a  no p-value: {why} a recording" in lines(before, after)


def test_different_modes_are_warned_of():
    shown = lines(run(passing(1, 1), model_answers="recorded"), run(passing(1, 1)))
    assert shown[1].startswith(
        "Warning: The baseline ran with --model-answers recorded and this replay with live"
    )


def test_recorded_text_cannot_forge_a_write_line():
    forged = "\nwrite: forged {} 3/3 → 0/3 trials\u2028write: forged"
    assert len(writes([trial()], [trial(True, write(forged, text=forged))])) == 1
