import pytest

from evals.budgets import calls
from evals.budgets.calls import send_and_store
from tests.evals.budgets.helpers import (
    EVALUATE,
    allow,
    ask,
    backfill,
    counts,
    hold,
    listed,
    outcome,
    progress,
    scored,
)
from tests.portal.traces.spans import kind, turn
from tests.support.judge_setup import evaluation, judge
from tests.support.provider import http_error
from tests.support.team import refusal

POLICY = "/evaluation/content-policy"


def test_by_default_nothing_may_leave_and_that_is_checked_before_the_budget(team, provider):
    team.record(*turn(1))
    team.do("create_evaluator", **judge())
    assert team.api.read(POLICY)["judge_transfer"]["allow"] == []
    details = team.api.preview(EVALUATE, evaluation())["details"]
    assert "content_policy_denied" in details["effects"][-1]
    assert "judge_request" not in details
    assert refusal(ask(team)) == (403, "content_policy_denied")
    assert (provider.requests, listed(team, "attempts")) == ([], [])


def test_every_selected_class_must_be_allowed_and_no_other_is_sent(ready, provider):
    call = kind("TOOL", 3, {"tool.name": "find", "output.value": "shelf nine"}, trace=9, parent=1)
    ready.record(*turn(9, "Where is it?"), call)
    ready.do("create_evaluator", **judge("both", evidence=["messages", "tool_calls"]))
    scored(ready, 9)
    scored(ready, 9, "both")
    assert [b"shelf nine" in raw for raw in provider.raw] == [False, True]
    allow(ready, "messages", "context")
    assert refusal(ask(ready, 1, "both")) == (403, "content_policy_denied")


def test_an_explicit_retry_is_checked_again(ready, provider):
    provider.answer = http_error(503)
    ask(ready)
    allow(ready)
    assert refusal(ask(ready)) == (403, "content_policy_denied")
    assert (len(provider.requests), counts(ready)) == (1, (1, 0))


def test_a_background_retry_is_checked_again(clock, ready, provider):
    provider.answer = http_error(503)
    started = backfill(ready, 1)
    assert progress(ready, started)["status"] == "running"
    allow(ready)
    clock.advance(minutes=10)
    assert progress(ready, started)["refusal"].startswith("content_policy_denied")
    assert len(provider.requests) == 1


def test_a_denial_after_the_hold_stops_the_call_and_releases_it(ready, provider):
    held = hold(ready)
    allow(ready)
    assert send_and_store(*held).code == "content_policy_changed"
    assert (provider.requests, counts(ready)) == ([], (0, 0))


def test_a_denial_while_a_worker_gathers_evidence_reserves_nothing(ready, provider, monkeypatch):
    prepare = calls.prepare_request

    def overtaken(*arguments):
        outgoing = prepare(*arguments)
        allow(ready)
        return outgoing

    monkeypatch.setattr(calls, "prepare_request", overtaken)
    assert outcome(progress(ready, backfill(ready, 1))) == ("done", 0, 0, 1)
    assert (provider.requests, listed(ready, "attempts")) == ([], [])


def test_the_preview_is_exactly_what_leaves_after_redaction(ready, provider):
    ready.record(*turn(9, "My card is 4111-1111."))
    allow(ready, "messages", redact=[r"\d{4}-\d{4}"])
    # Patterns stay when a later change leaves them out.
    allow(ready, "messages", "context")
    preview = ready.api.preview(EVALUATE, evaluation(9))
    assert (provider.requests, counts(ready)) == ([], (0, 0))
    ready.api.send(EVALUATE, evaluation(9), token=preview["confirm_token"])
    assert provider.requests == [preview["details"]["judge_request"]["body"]]
    assert b"My card is [redacted]." in provider.raw[0]
    assert b"4111" not in provider.raw[0]


def test_a_token_is_good_only_for_the_request_that_was_shown(ready, provider):
    allow(ready, "messages", redact=["parcel"])
    token = ready.api.preview(EVALUATE, evaluation())["confirm_token"]
    allow(ready, "messages", redact=[])
    assert ready.api.send(EVALUATE, evaluation(), token=token).status_code == 409
    assert provider.requests == []


def test_a_key_that_cannot_read_traces_sees_none_in_a_preview(ready):
    preview = ready.api_with("evals:read", "evals:write").preview(EVALUATE, evaluation())
    assert "judge_request" not in preview["details"]
    assert "parcel" not in str(preview)


@pytest.mark.parametrize("wrong", [{"allow": ["all"]}, {"allow": [], "redact": ["("]}])
def test_a_bad_policy_is_refused(ready, wrong):
    assert ready.api.send(POLICY, {"judge_transfer": wrong}, method="PUT").status_code == 400


def test_an_evaluating_key_cannot_open_the_policy_or_the_budget(ready):
    api = ready.api_with("evals:read", "evals:write")
    assert api.send(POLICY, {"judge_transfer": {"allow": []}}, method="PUT").status_code == 403
    assert api.send("/evaluation/budget", {"daily_count_limit": 9}, method="PUT").status_code == 403
