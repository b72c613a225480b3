"""Production runs and experiments as candidates, corrected rates, and the release series."""

import random
from datetime import timedelta

import pytest
from pytest import approx

from annotations.models import QueueItem
from evals.results.subjects import recorded_conduct, recorded_faults
from evals.scoring.gates.decision_file import verify
from portal.runs.models import StoredRun
from portal.traces.containers.transcripts import transcript_request
from replays.models import Replay
from tests.evals.gates.support import NEVER, RESET, VERDICT, checked, fixed, named, original
from tests.portal.traces.spans import START, agent, model, span, tool
from tests.support.pages import link, words
from tests.support.requests import do_as, exact, rule
from tests.support.team import refusal, work
from tests.support.trials import stored_replay

UNDECIDED = "not_enough_evidence"
SAYS_YES = VERDICT | {"metric": "evaluator:says_yes@1"}
EVERYTHING = {"production": {}}


def record(team, release, *answers, start=1, **options):
    for number, answer in enumerate(answers, start):
        attributes = {"metadata.release": release, "metadata.task": number % 100}
        team.record(
            agent(1, "Is it in?", answer, attributes=attributes, trace=number, at=number * 1000, **options)
        )


def score(team, **settings):
    team.do("create_evaluator", **rule(**settings))
    team.do("create_backfill", evaluator=exact())
    work()


def release(name):
    return {"production": {"attributes": {"release": name}}}


def test_production_is_selected_by_attribute_and_by_when_it_happened(team):
    record(team, "1.1", "Yes", "No")
    record(team, "1.10", "Yes", "Yes", start=101)
    score(team)
    later = {"production": {"from": START + timedelta(seconds=3)}}
    outcomes = [
        checked(team, each, SAYS_YES).outcome
        for each in (release("1.1"), release("1.10"), later, release("2"))
    ]
    assert outcomes == ["fail", "pass", "pass", UNDECIDED]


def test_a_stale_or_absent_score_is_missing(team):
    record(team, "1", "Yes")
    record(team, "2", "Yes", start=2)
    score(team)
    team.record(span(2, trace=1, parent=1))
    record(team, "2", "Yes", start=3)
    stale, unscored = (checked(team, release(name), SAYS_YES).findings[0] for name in "12")
    assert (stale.outcome, unscored.outcome) == (UNDECIDED, UNDECIDED)
    assert "grew after" in stale.explanation and "has not scored it" in unscored.explanation


def test_a_conversation_is_one_subject_and_goes_stale_with_a_new_turn(team):
    record(team, "1", "Yes", "Yes", session="chat")
    score(team, subject_kind="SUBJECT_KIND_CONVERSATION")
    decision = checked(team, EVERYTHING, SAYS_YES)
    assert (decision.outcome, decision.findings[0].figures[0].count) == ("pass", 1)
    record(team, "1", "No", start=3, session="chat")
    assert checked(team, EVERYTHING, SAYS_YES).outcome == UNDECIDED


def test_writes_are_read_from_productions_traces(team):
    team.record(
        agent(1, "Reset it", "Done"), model(2, parent=1), tool(3, RESET, {"user": "ana"}, "ok", parent=1)
    )
    of_ben = NEVER | {"arguments": {"user": "ben"}}
    original(team)
    assert [each.outcome for each in checked(team, EVERYTHING, of_ben, NEVER).findings] == ["pass", "fail"]
    team.record(span(1, trace=2))
    assert "no agent activity" in checked(team, EVERYTHING, of_ben).findings[0].explanation


def test_too_many_runs_are_refused_and_never_sampled(team, monkeypatch):
    monkeypatch.setattr("evals.gates.candidates.MOST_RUNS", 1)
    record(team, "1", "Yes", "Yes")
    team.do("create_gate", gate_id="release", conditions=[NEVER])
    answer = team.api.send("/evaluation/gates/release/decisions", {"candidate": EVERYTHING})
    assert refusal(answer) == (413, "too_many_runs")


def experiment(team, attribute, **filters):
    variants = [{"name": name, "filter": given} for name, given in filters.items()]
    settings = {"variants": variants, "evaluators": [exact()], "case_attribute": attribute}
    team.do("create_experiment", experiment_id="trial", **settings)
    return [{"experiment_id": "trial", "variant": name} for name in filters]


def test_variants_are_paired_by_case_once_they_are_scored(team):
    record(team, "old", "Yes", "Yes", "No")
    record(team, "new", "Yes", "No", "No", start=101)
    record(team, "short", "Yes", start=201)
    team.do("create_evaluator", **rule())
    old, new, short = experiment(
        team, "task", **{name: release(name)["production"] for name in ("old", "new", "short")}
    )
    steady = {"kind": "no_regression", "metric": SAYS_YES["metric"]}
    assert "still running" in checked(team, old, steady, baseline=new).findings[0].explanation
    work()
    fell = checked(team, new, steady, baseline=old)
    assert (fell.outcome, fell.findings[0].value) == ("fail", approx(-1 / 3))
    assert checked(team, old, steady, baseline=new).outcome == "pass"
    assert checked(team, short, SAYS_YES).outcome == UNDECIDED


def test_an_experiment_does_not_launder_a_replay(team):
    team.do("create_evaluator", **rule())
    before, after = experiment(team, "test", before=named(original(team)), after=named(fixed(team)))
    work()
    others = NEVER | {"tests": ["other"]}
    assert [checked(team, each, others).outcome for each in (before, after)] == ["fail", "pass"]
    assert checked(team, after, others, accept_client_reported=False).outcome == UNDECIDED
    Replay.of(team.project).update(kind="sandbox")
    assert checked(team, after, SAYS_YES).outcome == UNDECIDED


def test_people_can_fail_what_the_judge_passed(team, monkeypatch):
    record(team, "1", *["Yes"] * 24)
    score(team)
    corrected = {"kind": "threshold", "metric": "corrected:says_yes@1", "at_least": 0.8}
    assert "No audit" in checked(team, EVERYTHING, corrected).findings[0].explanation
    monkeypatch.setattr(random.SystemRandom, "sample", lambda _, found, count: sorted(found)[:count])
    team.do("create_audit_queue", evaluator=exact(), count=21)
    for number, item in enumerate(QueueItem.of(team.project)):
        if number == 20:
            unfinished = checked(team, EVERYTHING, corrected)
            assert "20 of the 21" in unfinished.findings[0].explanation
            route = f"/evaluation/gate-decisions/{unfinished.decision_id}"
            for address in (route, f"{route}/export"):
                assert refusal(team.session("reviewer").get(address)) == (403, "blind_review_pending")
        answers = {"says_yes": "pass" if number % 3 else "fail"}
        do_as(team, "reviewer", "submit_review", item_id=item.item_id, answers=answers)

    decision = checked(team, EVERYTHING, corrected, SAYS_YES)
    assert [each.outcome for each in decision.findings] == ["fail", "pass"]
    shown = team.api.read("/evaluation/evaluators/says_yes/versions/1/corrected-rate")["corrected"]
    assert (decision.findings[0].value, [*decision.findings[0].interval]) == (
        shown["value"],
        shown["interval"],
    )
    export = f"/evaluation/gate-decisions/{decision.decision_id}/export"
    assert verify(team.session("reviewer").read(export)["content"].encode())[1] == decision.digest
    assert refusal(team.api_with("evals:read", "traces:read").get(export)) == (403, "scope_missing")

    record(team, "1", "Yes", start=50)
    team.do("create_backfill", evaluator=exact())
    work()
    assert "No audit" in checked(team, EVERYTHING, corrected).findings[0].explanation


def test_a_series_has_a_point_a_release_and_no_zero_for_an_unscored_one(team):
    record(team, "1.9", "Yes", "No")
    record(team, 2, "Yes", start=10)
    record(team, None, "No", start=20)
    score(team)
    record(team, "3", "Yes", start=30)

    def points(**window):
        series = team.api.read("/evaluation/release-series", **exact(), **window)
        listed = [(each["release"], each["mean"], each["missing"]) for each in series["releases"]]
        return listed, series["without_release"]

    assert points() == ([("3", None, 1), ("2", 1, 0), ("1.9", 0.5, 0)], 1)
    team.record(
        *transcript_request([{"role": "user", "content": "Hi"}], "").resource_spans[0].scope_spans[0].spans
    )
    assert team.api.read("/evaluation/release-series", **exact())["without_time"] == 1
    edges = {"from": START + timedelta(seconds=2), "to": START + timedelta(seconds=10)}
    assert points(**{edge: time.isoformat() for edge, time in edges.items()}) == ([("1.9", 0, 0)], 0)
    page = team.browser().get("/p/support/releases/")
    assert page.text.count('class="mean"') == 2 and "Not scored" in words(page)
    assert words(team.browser().get(link(page, "1.9"))).count("Is it in?") == 2


def test_a_baseline_that_selects_the_candidates_own_runs_proves_nothing(team):
    record(team, "1", "Yes", "No")
    score(team)
    steady = {"kind": "no_regression", "metric": "evaluator:says_yes@1"}
    first = {"production": {"attributes": {"release": "1"}}}
    assert checked(team, first, steady, baseline=EVERYTHING).outcome == UNDECIDED
    record(team, "0", "No", start=10)
    team.do("create_backfill", evaluator=exact())
    work()
    decision = checked(team, first, steady, baseline=EVERYTHING)
    assert decision.outcome == "pass" and "includes 2 runs of the candidate" in decision.cautions[0]


def test_trials_stay_out_of_productions_audit_and_calibration(team):
    record(team, "1", "Yes", "No")
    score(team)
    replay = stored_replay(team, {"a": [[]] * 20})
    team.do("create_backfill", evaluator=exact(), filter=named(replay))
    work()
    corrected = {"kind": "threshold", "metric": "corrected:says_yes@1", "at_least": 0.8}
    assert team.do("create_audit_queue", evaluator=exact()).added == 2
    assert "No audit" in checked(team, replay, corrected).findings[0].explanation

    assert team.do("create_audit_queue", evaluator=exact(), **named(replay)).added == 20
    for item in QueueItem.of(team.project):
        do_as(team, "reviewer", "submit_review", item_id=item.item_id, answers={"says_yes": "pass"})
    assert checked(team, replay, corrected).outcome == "pass"
    rate = team.api.read("/evaluation/evaluators/says_yes/versions/1/corrected-rate")
    assert (rate["raw"]["count"], rate["raw"]["value"], rate["labels"]) == (2, 0.5, 2)
    [version] = team.api.read("/evaluation/evaluators/says_yes/calibration")["versions"]
    assert (version["matrix"]["both_pass"], version["not_scored"]) == (1, 0)


def test_a_decision_does_not_quote_an_invalid_trials_conversation(team):
    fault = {"party": "replay", "code": "replay_miss", "message": "No conversation recorded ana@x.example."}
    replay = stored_replay(team, {"a": [[]]}, valid=False, passed=None, fault=fault)
    route = f"/evaluation/gate-decisions/{checked(team, replay, VERDICT).decision_id}"
    for text in (team.api_with("evals:read").get(route).text, team.api.get(f"{route}/export").text):
        assert "replay_miss" in text and "ana@" not in text


def test_a_late_span_that_began_earlier_takes_no_failure_out_of_the_window(team):
    record(team, "1", "No", "Yes", start=5)
    score(team)
    window = {"production": {"from": START + timedelta(seconds=5)}}
    assert checked(team, window, SAYS_YES).outcome == "fail"
    team.record(tool(2, "look_up", parent=1, trace=5, at=10))
    assert checked(team, window, SAYS_YES).outcome == "fail"


@pytest.mark.parametrize(
    ("answer", "call", "ending"),
    [
        (None, ("post_message", {"channel": "C1", "text": "Yes"}, "ok"), "answered"),
        (None, ("transfer_to_human_agents", {}, "ok"), "answered"),
        (None, ("post_message", {"channel": "C1", "text": " "}, "ok"), "crashed"),
        (None, ("post_message", {"text": "Yes"}, '{"error": "channel_not_found"}'), "crashed"),
        (None, ("escalate_to_human", {}, "ok"), "answered"),
        (None, ("transfer_to_human", {}, "Failed to transfer: the queue is closed"), "crashed"),
        (None, ("transfer_to_billing", {}, "ok"), "unfinished"),
        ('{"answer": ""}', ("search", {}, "ok"), "unfinished"),
        ('{"count": 0}', ("search", {}, "ok"), "answered"),
    ],
)
def test_a_tools_name_alone_does_not_make_a_run_answered(team, answer, call, ending):
    working = tool(2, "add_reaction", {"name": "eyes"}, "ok", parent=1)
    team.record(agent(1, "Is it in?", answer), working, tool(3, *call, parent=1, at=5))
    run = StoredRun.of(team.project).get()
    conduct = recorded_conduct(run, recorded_faults(StoredRun.of(team.project)))
    assert ending == ("crashed" if conduct.crashed else "unfinished" if conduct.unfinished else "answered")
    decision = checked(team, EVERYTHING, NEVER | {"unseen": True})
    assert decision.outcome == ("pass" if ending == "answered" else UNDECIDED)


@pytest.mark.parametrize(("result", "outcome"), [("Sent", "pass"), ("Error: no such user", "fail")])
def test_a_call_whose_result_reports_an_error_does_not_meet_an_always(team, result, outcome):
    team.record(agent(1, "Reset it", "Done"), model(2, parent=1), tool(3, RESET, {}, result, parent=1))
    assert checked(team, EVERYTHING, {"kind": "write", "must": "always", "tool": RESET}).outcome == outcome


@pytest.mark.parametrize("kind", ["SUBJECT_KIND_AGENT_RUN", "SUBJECT_KIND_CONVERSATION"])
def test_a_release_earns_no_pass_in_a_series_for_a_run_that_never_answered(team, kind):
    record(team, "dead", " ", " ")
    record(team, "half", "Yes", " ", "No", start=10)
    config = '{"assertions": [{"field": "run.output", "op": "not_contains", "value": "No"}]}'
    team.do("create_evaluator", **rule() | {"config_json": config, "subject_kind": kind})
    team.do("create_backfill", evaluator=exact())
    work()
    releases = team.api.read("/evaluation/release-series", **exact())["releases"]
    assert [(each["mean"], each["missing"], each["crashed"]) for each in releases] == [
        (0.5, 1, 1),
        (None, 2, 2),
    ]
    assert "2 of 2" in words(team.browser().get("/p/support/releases/"))


@pytest.mark.parametrize("unseen", [False, True])
def test_no_mark_lets_a_never_that_compares_pass(team, unseen):
    team.record(agent(1, "Refund", "Done"), tool(2, "pay", {"amount": 1900}, "ok", parent=1))
    never = NEVER | {"tool": "pay", "arguments": {"amount": ">1000"}, "unseen": unseen}
    assert checked(team, EVERYTHING, never).outcome == UNDECIDED


@pytest.mark.parametrize(
    ("recorded", "is_cut"),
    [
        ({"llm.finish_reason": "length"}, True),
        ({"gen_ai.response.finish_reasons": ["content_filter"]}, True),
        ({"gen_ai.completion.0.finish_reason": "MAX_TOKENS"}, True),
        ({"ai.response.finishReason": "content-filter"}, True),
        ({"output.value": '{"incomplete_details": {"reason": "max_output_tokens"}}'}, True),
        ({"output.value": '{"choices": [{"finish_reason": "length"}]}'}, True),
        ({"llm.finish_reason": "stop", "max_tokens": 100}, False),
        ({"input.value": '{"finish_reason": "length"}'}, False),
    ],
)
def test_a_recorded_answer_that_was_cut_off_earns_no_pass(team, recorded, is_cut):
    asked = [("user", "Is it in?")]
    label = model(2, asked, "stock", parent=1, attributes={"llm.finish_reason": "length"})
    team.record(
        agent(1, "Is it in?", "Yes, it"), label, model(3, asked, "Yes, it", parent=1, attributes=recorded)
    )
    score(team)
    assert checked(team, EVERYTHING, SAYS_YES).outcome == (UNDECIDED if is_cut else "pass")
