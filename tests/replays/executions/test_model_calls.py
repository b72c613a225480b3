"""A replay's judge, customer and simulated answers, against a scripted provider."""

import json
import threading
from decimal import Decimal

import pytest
from django.db import DatabaseError
from django.urls import reverse

from evals.models import PaidAttempt
from replays.executions.worker import RunningTrial
from replays.models import Trial
from tests.replays.executions.replayer import DECLINES, POLITE, entry
from tests.support.judge_setup import MODEL, judge
from tests.support.provider import completion, first_level, http_error, level
from tests.support.requests import exact, price

BOTH = ["messages", "tool_calls"]


def allow(team, count=100, usd=None, evidence=BOTH, redact=()):
    team.do("set_content_policy", judge_transfer={"allow": evidence, "redact": list(redact)})
    team.do("set_evaluation_budget", daily_count_limit=count, spend_limit_usd=usd)


@pytest.fixture
def judged(replayer, provider):
    return replayer.upload(checks=[POLITE]).register(entry(DECLINES, run={"workers": 4}))


def any_part(body):
    asked = json.dumps(body["response_format"])
    if "is_error" in asked:
        return completion(json.dumps({"answer": "on its way", "is_error": False}), cost=0.01)
    if '"done"' in asked:
        return completion(json.dumps({"message": "Where is A-1?", "done": True}), cost=0.01)
    return level("pass", cost=0.01)


def test_every_purpose_is_redacted_charged_and_shown(replayer, provider):
    team, provider.answer = replayer.team, any_part
    environment = {"OPENAI_BASE_URL": provider.url}
    replayer.upload("Thanks", "Welcome", checks=[POLITE]).register(
        entry("chat(lambda _: get_order('A-1'))", environment=environment)
    )
    allow(team, redact=[r"A-\d"])
    assert "At most the 100 that are left today" in replayer.effects(model_answers="live")
    assert provider.requests == []
    report = replayer.play(model_answers="live", trials=2)
    assert (report["customer"], report["passed"], report["summary"]["model_calls"]) == ("model", 2, 7)
    assert report["summary"]["cost_usd"] == pytest.approx(0.07)
    assert all(b"A-1" not in raw and b"[redacted]" in raw for raw in provider.raw)
    calls = team.api.read("/evaluation/attempts", replay_id=report["replay_id"])["attempts"]
    assert sorted(call["purpose"] for call in calls) == ["customer"] * 2 + ["judge"] * 3 + ["simulation"] * 2
    budget = team.api.read("/evaluation/budget")
    assert (budget["count"]["charged"], budget["spend"]["charged_usd"]) == (7, "0.07")
    (day,) = team.api.read("/evaluation/spending")["days"]
    assert (day["evaluator"], day["charged"]) == (None, 7)
    browser = team.browser()
    assert "Judges, customers, simulated answers" in browser.get(page(team, "budgets")).text
    assert browser.get(page(team, "attempts"), {"replays": "true"}).text.count("A replay’s judge") == 3


def page(team, name):
    return reverse(f"admin:{name}", args=[team.project.slug])


@pytest.mark.parametrize(
    ("limits", "code"),
    [
        ({"evidence": ["messages"]}, "content_policy_denied"),
        ({"count": 0}, "paid_count_exhausted"),
        ({"usd": "5"}, "spend_contract_unsupported"),
    ],
)
def test_when_nothing_is_allowed_the_replay_runs_with_no_model(judged, provider, limits, code):
    allow(judged.team, **limits)
    assert f"The reason is {code}." in judged.effects()
    report = judged.play()
    assert (report["status"], report["model"], provider.requests) == ("done", None, [])
    assert [check["status"] for check in report["results"][0]["checks"]] == ["not_graded"]


def test_racing_trials_never_pass_the_count(judged, provider):
    allow(judged.team, count=3)
    report = judged.play(trials=8)
    assert (report["status"], report["stopped"]["code"]) == ("stopped", "paid_count_exhausted")
    assert (len(provider.requests), report["passed"], report["summary"]["exit_code"]) == (3, 2, 3)
    assert report["progress"]["dropped"] > 0


def test_trials_wait_for_each_others_holds_and_never_pass_the_money(judged, provider):
    judged.team.do("set_model_price", **price(MODEL))
    allow(judged.team, usd="0.05")
    provider.answer = level("pass", cost=0.01)
    report = judged.play(trials=4)
    assert (report["stopped"]["code"], len(provider.requests)) == ("budget_exhausted", 3)
    assert sum(call.cost_usd for call in PaidAttempt.across_projects.all()) == Decimal("0.03")


def test_a_wrong_model_stops_the_replay_and_holds_no_money(judged, provider):
    judged.team.do("set_model_price", **price(MODEL))
    allow(judged.team, usd="0.05")
    provider.answer = http_error(404)
    report = judged.play(trials=12)
    assert report["stopped"]["code"] == "judge_request_rejected"
    assert len(provider.requests) < 8
    assert judged.team.api.read("/evaluation/budget")["spend"]["left_usd"] == "0.05"


def test_replies_that_fail_in_turns_stop_the_replay(judged, provider):
    allow(judged.team)
    answers = [completion("", finish_reason="length"), completion("I think it is good")]
    provider.answer = lambda _: answers[len(provider.requests) % 2]
    assert "judge_reply_cut or judge_reply_invalid" in judged.play(trials=12)["stopped"]["message"]
    assert len(provider.requests) < 10


def test_a_count_used_up_since_the_preview_is_no_change_of_state(judged):
    allow(judged.team)
    api, wanted = judged.team.api, judged.request(customer="model")
    token = api.preview("/replays", wanted)["confirm_token"]
    allow(judged.team, count=0)
    assert api.send("/replays", wanted, token=token).json()["error"]["code"] == "paid_count_exhausted"


def test_a_prompt_over_the_priced_bound_is_not_sent(judged, provider):
    judged.team.do("set_model_price", **price(MODEL, max_input_tokens=300))
    allow(judged.team)
    report = judged.play()
    assert (report["results"][0]["fault"]["code"], provider.requests) == ("evidence_too_long", [])


@pytest.mark.parametrize(
    ("change", "code", "status"),
    [
        ({"evidence": []}, "content_policy_denied", "stopped"),
        ({"redact": ["No"]}, "content_policy_changed", "done"),
    ],
)
def test_the_policy_is_checked_again_at_sending(judged, provider, change, code, status):
    allow(judged.team)
    replay_id = judged.create()
    provider.hold()
    with judged.working():
        provider.wait_for(1)
        allow(judged.team, **change)
        provider.release()
    assert (judged.results(replay_id)[0]["fault"]["code"], len(provider.requests)) == (code, 1)
    assert judged.report(replay_id)["status"] == status


def test_a_worker_that_lost_its_trial_stores_nothing_and_asks_no_more(judged, provider, monkeypatch):
    allow(judged.team)
    replay_id, noticed, give_up = judged.create(), threading.Event(), RunningTrial.give_up
    monkeypatch.setattr(RunningTrial, "give_up", lambda play: (give_up(play), noticed.set()))
    provider.hold()
    with judged.working():
        provider.wait_for(1)
        Trial.across_projects.update(attempts=2)
        assert noticed.wait(30)
        provider.release()
    report = judged.report(replay_id)
    assert (report["progress"]["running"], report["summary"]["model_calls"], len(provider.requests)) == (
        1,
        1,
        1,
    )


def test_a_judge_that_reads_more_than_is_allowed_is_not_graded(judged, provider):
    provider.answer = first_level
    judged.team.do("create_evaluator", **judge(evidence=["messages", "context"]))
    allow(judged.team)
    assert "so it is not graded" in judged.effects(evaluators=[exact("helpful")])
    (result,) = judged.play(evaluators=[exact("helpful")])["results"]
    assert {each["name"]: each["passed"] for each in result["checks"]} == {"polite": True, "helpful@1": None}
    assert len(provider.requests) == 2


def test_a_ledger_that_cannot_be_written_sends_nothing(judged, provider, monkeypatch):
    def broken(*_, **__):
        raise DatabaseError

    allow(judged.team)
    monkeypatch.setattr(PaidAttempt, "save", broken)
    report = judged.play(trials=2)
    assert (report["stopped"]["code"], provider.requests) == ("spend_accounting_unavailable", [])


def test_a_refused_account_costs_one_call_and_not_one_a_trial(judged, provider):
    allow(judged.team)
    provider.answer = http_error(401)
    report = judged.play(trials=5)
    assert (report["stopped"]["code"], len(provider.requests)) == ("judge_unauthorized", 1)


def test_skipped_judged_checks_ask_no_judge_and_are_shown(judged, provider):
    report = judged.play(skip_judged=True, customer="recorded")
    assert (provider.requests, report["skip_judged"], report["summary"]["skipped_checks"]) == (
        [],
        True,
        ["polite"],
    )
    assert "Judged checks were skipped on purpose" in judged.team.browser().get(report["proof_url"]).text
