from uuid import UUID

import pytest

from evals.models import Result
from evals.sampling import tasks
from evals.sampling.sampler import is_picked
from tests.evals.sampling.driver import CONVERSATION, OTHER_RULE, due
from tests.portal.traces.spans import agent, feedback, model, run_id, span, tool, turn
from tests.support.judge_setup import RULE_ID

DAY_MS = 86_400_000


def drawn(rule_id, rate):
    return {trace for trace in range(20_000) if is_picked(UUID(rule_id), run_id(trace), rate)}


def grow(sampler, *traces, number=9):
    sampler.team.record(*(span(number, trace=trace, parent=1) for trace in traces))


def test_draws_are_near_the_rate_nested_and_independent_between_rules():
    tenth = drawn(RULE_ID, 0.1)
    assert len(tenth) == pytest.approx(2000, rel=0.07)
    assert tenth < drawn(RULE_ID, 0.2)
    assert len(tenth & drawn(OTHER_RULE, 0.1)) == pytest.approx(200, rel=0.25)
    assert (len(drawn(RULE_ID, 0)), len(drawn(RULE_ID, 1))) == (0, 20_000)


def test_neither_growing_nor_restarting_the_rule_gives_a_second_chance(sampler):
    traces = range(1, 31)
    sampler.set_rule(sampling_rate=0.5)
    sampler.arrive(*traces)
    sampler.slot()
    first = sampler.scored()
    assert 5 < len(first) < 25
    grow(sampler, *traces)
    sampler.slot(30)
    sampler.set_rule(sampling_rate=0.5, enabled=False)
    sampler.set_rule(sampling_rate=0.5)
    sampler.slot()
    assert (sampler.scored(), sampler.states(), sampler.units()) == (first, {"done": len(first)}, len(first))


def test_a_run_is_scored_once_it_has_been_quiet(sampler):
    sampler.set_rule()
    sampler.team.record(*turn(1))
    sampler.slot()
    grow(sampler, 1)
    sampler.slot()
    assert sampler.states() == {}
    sampler.slot()
    assert Result.of(sampler.project).get().run_revisions == {run_id(1): 2}


def test_a_queued_run_that_grows_waits_and_leaves_its_place_to_another(sampler):
    sampler.set_rule(per_tick_limit=1)
    sampler.arrive(1, 2, 3)
    sampler.slot()
    grow(sampler, 2)
    sampler.slot()
    assert (sampler.scored(), sampler.states()["still_growing"], sampler.units()) == ({1, 3}, 1, 2)
    sampler.slot(20)
    assert sampler.states() == {"done": 3}


def test_a_run_without_its_root_waits_for_it_but_not_for_ever(sampler):
    sampler.set_rule()
    sampler.team.record(turn(1)[1], turn(2)[1])
    sampler.slot(60)
    assert sampler.states() == {}
    sampler.team.record(turn(1)[0])
    sampler.slot(60)
    assert sampler.scored() == {1}
    sampler.slot(15 * 60)
    assert sampler.scored() == {1, 2}


def test_an_unmeasurable_run_is_tried_again_when_it_grows_at_no_second_charge(sampler):
    sampler.set_rule()
    sampler.team.record(agent(1, "Is it in?"))
    sampler.slot(30)
    sampler.slot()
    assert (sampler.states(), sampler.scored()) == ({"evidence_missing": 1}, set())
    sampler.team.record(model(2, [("user", "Is it in?")], "Yes.", parent=1))
    sampler.slot(30)
    assert (sampler.states(), sampler.units()) == ({"done": 1}, 1)


def test_late_backdated_and_postdated_runs_are_not_missed(sampler):
    sampler.set_rule(lookback_hours=0)
    for trace, at in [(1, 0), (2, -400 * DAY_MS), (3, 400 * DAY_MS), (4, -1)]:
        sampler.arrive(trace, at=at)
        sampler.slot()
    assert sampler.scored() == {1, 2, 3, 4}


def test_a_batch_whose_runs_all_grow_again_hides_no_later_run(sampler):
    sampler.set_rule(filter={"tool": "refund"})
    sampler.arrive(1)
    sampler.slot()
    sampler.team.record(tool(3, "refund", parent=1))
    sampler.slot(30)
    assert sampler.scored() == {1}


def test_the_lookback_counts_from_arrival(sampler):
    sampler.arrive(1)
    sampler.clock.advance(hours=25)
    sampler.arrive(2)
    sampler.set_rule()
    sampler.slot()
    assert sampler.scored() == {2}
    sampler.set_rule(lookback_hours=26)
    sampler.slot()
    assert sampler.scored() == {1, 2}


def test_a_new_rule_catches_up_on_many_slots_at_once(sampler, monkeypatch):
    monkeypatch.setattr(tasks, "MOST_BATCHES", 2)
    sampler.set_rule(rule_id=OTHER_RULE, filter={"tool": "never"})
    for trace in range(1, 6):
        sampler.arrive(trace)
        sampler.slot()
    sampler.set_rule()
    sampler.slot()
    assert sampler.scored() == {1, 2, 3, 4, 5}


def test_a_burst_larger_than_a_tick_takes_is_finished_by_later_ones(sampler, monkeypatch):
    monkeypatch.setattr(tasks, "MOST_BATCHES", 1)
    monkeypatch.setattr("portal.runs.settled_runs.RUNS_A_SETTLED_BATCH", 3)
    monkeypatch.setattr("evals.sampling.sampler.RUNS_A_SETTLED_BATCH", 2)
    sampler.set_rule()
    sampler.arrive(1, 2, 3, 4, 5)
    sampler.slot()
    assert len(sampler.scored()) == 3
    sampler.slot()
    assert len(sampler.scored()) == 5


def test_replay_trials_are_left_out(sampler):
    sampler.set_rule()
    sampler.team.record(agent(1, "Hi", "Yes.", trace=2, attributes={"replayproof.trial": 1}))
    sampler.arrive(1)
    sampler.slot()
    assert sampler.scored() == {1}


@pytest.mark.parametrize(
    "wanted",
    [
        {"q": "umbrella"},
        {"tool": "refund"},
        {"status": "AGENT_RUN_STATUS_FAILED"},
        {"user_id": "ana"},
        {"session_id": "s"},
        {"feedback": "negative"},
    ],
)
def test_a_rule_takes_only_what_its_filter_matches(sampler, wanted):
    sampler.set_rule(filter=wanted)
    root = agent(1, "My umbrella?", "Yes.", user="ana", session="s", error="Broke.")
    sampler.team.record(root, tool(2, "refund", parent=1), feedback(3, label="thumbs_down", parent=1))
    sampler.arrive(2)
    sampler.slot()
    assert sampler.scored() == {1}


def test_a_text_filter_waits_for_the_search_index(sampler):
    sampler.set_rule(filter={"q": "umbrella"})
    sampler.team.record(*turn(1, "My umbrella?"))
    sampler.clock.advance(seconds=30)
    tasks.tick(sampler.project.pk)
    sampler.slot()
    assert sampler.scored() == {1}


def test_a_conversation_is_scored_once_after_its_last_turn(sampler):
    sampler.set_rule(subject_kind=CONVERSATION)
    sampler.arrive(1, session="s")
    sampler.slot(20 * 60)
    sampler.arrive(2, session="s", at=20 * 60_000)
    sampler.slot(20 * 60)
    [job] = sampler.jobs()
    assert (job["retry_reason"], f"{due(job):%H:%M:%S}", sampler.units()) == ("still_growing", "00:50:10", 0)
    sampler.slot(10 * 60)
    assert set(Result.of(sampler.project).get().run_revisions) == {run_id(1), run_id(2)}
    assert sampler.units() == 1


def test_a_conversation_waits_for_the_root_of_its_last_turn(sampler):
    sampler.set_rule(subject_kind=CONVERSATION, conversation_idle_minutes=0)
    sampler.team.record(span(2, {"session.id": "s"}, trace=2, parent=1))
    sampler.arrive(1, session="s")
    sampler.slot()
    assert (sampler.states(), sampler.units()) == ({"still_growing": 1}, 0)
    sampler.slot(15 * 60)
    assert sampler.states() == {"done": 1}


def test_a_conversation_that_stops_matching_is_dropped_at_no_charge(sampler):
    sampler.set_rule(subject_kind=CONVERSATION, filter={"status": "AGENT_RUN_STATUS_COMPLETED"})
    sampler.arrive(1, session="s")
    sampler.slot()
    sampler.team.record(agent(1, "And now?", trace=2, session="s", error="Broke."))
    sampler.slot(3600)
    assert (sampler.states(), sampler.units()) == ({"no_longer_eligible": 1}, 0)


def test_turns_that_arrive_out_of_order_are_one_conversation(sampler):
    sampler.set_rule(subject_kind=CONVERSATION)
    sampler.arrive(2, question="Sure?", history=[("Is it in?", "Yes.")], at=1000)
    sampler.slot()
    sampler.arrive(1)
    sampler.slot(3600)
    assert set(Result.of(sampler.project).get().run_revisions) == {run_id(1), run_id(2)}
    assert sampler.units() == 1
