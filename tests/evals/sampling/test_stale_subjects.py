"""A free rule scores a subject again when it grows, at no further charge. A judge's rule never does."""

from evals.sampling import tasks
from tests.evals.sampling.driver import CONVERSATION
from tests.portal.traces.spans import agent, feedback, tool
from tests.support.requests import rule


def results(sampler, **query):
    listed = sampler.team.api.read("/evaluation/results", **query)["results"]
    return [(each["numeric_value"], each["stale"]) for each in listed]


def late(sampler, span):
    sampler.team.record(span)
    sampler.slot(seconds=30)


def without_refunds(sampler):
    sampler.team.do("create_evaluator", **rule("no_refund", "run.tool_calls", "not_contains", "refund"))
    sampler.set_rule("no_refund")
    sampler.arrive(1)


def test_a_free_rule_scores_late_work_but_not_late_feedback(sampler):
    without_refunds(sampler)
    sampler.slot()
    late(sampler, feedback(5, label="thumbs_down", parent=1))
    assert results(sampler, history=True) == [(1, False)]
    late(sampler, tool(6, "refund", parent=1))
    assert results(sampler, history=True) == [(0, False), (1, True)]
    assert (sampler.states(), sampler.units(), sampler.writes()) == ({"done": 1}, 1, {"workspace": 1})


def test_a_rule_that_reads_feedback_scores_it_when_it_comes(sampler):
    sampler.team.do("create_evaluator", **rule("unrated", "run.feedback", "not_exists", None))
    sampler.set_rule("unrated")
    sampler.arrive(1)
    sampler.slot()
    late(sampler, feedback(5, label="thumbs_down", parent=1))
    assert results(sampler) == [(0, False)]


def test_a_run_that_grows_while_it_is_scored_is_scored_again(sampler, monkeypatch):
    without_refunds(sampler)
    score = tasks.score_in_background

    def overtaken(*arguments):
        monkeypatch.setattr(tasks, "score_in_background", score)
        sampler.team.record(tool(6, "refund", parent=1))
        sampler.tick(seconds=25)
        return score(*arguments)

    monkeypatch.setattr(tasks, "score_in_background", overtaken)
    sampler.slot()
    assert results(sampler) == [(1, True)]
    sampler.slot()
    assert (results(sampler), sampler.states()) == ([(0, False)], {"done": 1})


def test_a_conversation_s_failure_stands_while_its_new_turn_cannot_be_measured(sampler):
    sampler.team.do("create_evaluator", **rule("cheap", "run.total_tokens", "lt", "10"))
    sampler.set_rule("cheap", subject_kind=CONVERSATION, conversation_idle_minutes=1)
    sampler.arrive(1, session="s")
    sampler.slot(seconds=120)
    sampler.team.record(agent(1, "And?", "No.", session="s", trace=2, at=500))
    sampler.slot(seconds=120)
    assert (results(sampler), sampler.states()) == ([(0, True)], {"evidence_missing": 1})


def test_a_judge_s_rule_never_asks_again(judged, provider):
    judged.set_rule("helpful")
    judged.arrive(1)
    judged.slot()
    late(judged, tool(6, "refund", parent=1))
    assert (len(provider.requests), [stale for _, stale in results(judged)]) == (1, [True])
