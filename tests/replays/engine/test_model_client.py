from contextlib import suppress
from decimal import Decimal

import pytest

from replayproof.common.refusals import Refusal
from replays.engine.model_client import ModelQuestion, local_model_client
from replays.engine.spending import Spending
from replays.engine.trial_server.log import Fault
from tests.support.provider import completion, hang_up, http_error, level, refusal


def ask(provider, spending, purpose="judge"):
    environ = {"REPLAYPROOF_JUDGE_BASE_URL": provider.url, "REPLAYPROOF_JUDGE_MODEL": "m"}
    question = ModelQuestion(purpose, ["messages"], [{"role": "user", "content": "Hi"}], {"type": "object"})
    return local_model_client(environ, spending).ask(question)


def test_a_passing_failure_is_retried_and_each_try_is_counted(provider):
    answers = iter([http_error(429, retry_after=0), completion("{}", cost="0.5")])
    provider.answer = lambda _: next(answers)
    spending = Spending(None, None, {})
    assert (ask(provider, spending), spending.calls, spending.cost_usd) == ("{}", 2, 0.5)


@pytest.mark.parametrize(
    ("answer", "purpose", "party", "tries"),
    [
        (http_error(503, retry_after=0), "judge", "judge", 3),
        (http_error(429, retry_after=3600), "customer", "customer", 1),
        (http_error(401), "simulation", "replay", 1),
        (hang_up(), "judge", "judge", 1),
    ],
)
def test_a_failure_is_the_fault_of_whoever_asked(provider, answer, purpose, party, tries):
    provider.answer = answer
    with pytest.raises(Fault) as failed:
        ask(provider, Spending(None, None, {}), purpose)
    assert (failed.value.party, len(provider.requests)) == (party, tries)


@pytest.mark.parametrize(
    ("limits", "code"), [((0, None), "model_call_limit"), ((None, Decimal(9)), "model_not_priced")]
)
def test_the_replays_limits_hold_here_too(provider, limits, code):
    with pytest.raises(Fault) as refused:
        ask(provider, Spending(*limits, {}))
    assert (refused.value.code, provider.requests) == (code, [])


CUT, PROSE = completion("", finish_reason="length"), completion("I think it is good")


@pytest.mark.parametrize(
    ("answers", "calls", "code"),
    [
        ([http_error(404)] * 2 + [level("yes")] + [http_error(404)] * 9, 6, "judge_request_rejected"),
        ([CUT, PROSE, level("undeclared")] * 4, 5, "judge_reply_invalid"),
        ([CUT, refusal()] * 6, 9, "judge_reply_cut"),
        ([refusal()] * 12, 10, "judge_refused"),
    ],
)
def test_failures_in_a_row_stop_the_replay_though_the_customer_is_answered(provider, answers, calls, code):
    environ = {"REPLAYPROOF_JUDGE_BASE_URL": provider.url, "REPLAYPROOF_JUDGE_MODEL": "m"}
    models, left = local_model_client(environ, spending := Spending(None, None, {})), iter(answers)
    provider.answer = lambda body: next(left) if body["messages"] else completion('{"message": "Hi"}')
    for _ in answers:
        with suppress(Fault):
            models.ask(ModelQuestion("customer", [], [], {"properties": {"message": {}}}))
            models.ask(
                ModelQuestion("judge", [], [{"content": "?"}], {"properties": {"level": {"enum": ["yes"]}}})
            )
    assert (len(answers) - len([*left]), spending.stopped.code) == (calls, code)


def test_no_model_is_none_and_half_a_configuration_is_refused(provider):
    spending = Spending(None, None, {})
    assert (
        local_model_client({}, spending) is local_model_client({"OPENROUTER_API_KEY": "k"}, spending) is None
    )
    for environ in ({"REPLAYPROOF_JUDGE_API_KEY": "k"}, {"REPLAYPROOF_JUDGE_BASE_URL": provider.url}):
        with pytest.raises(Refusal, match="REPLAYPROOF_JUDGE_"):
            local_model_client(environ, spending)
