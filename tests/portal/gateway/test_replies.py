import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from email.utils import format_datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from portal.gateway.replies import ModelReply, ModelUsage, read_answer
from tests.support.provider import Answer, completion, error_in_200, http_error, level, refusal, with_usage

ECHO = "echoed-key-or-trace"
GEMINI_BAD_KEY = {
    "code": 400,
    "message": "API key not valid. Please pass a valid API key.",
    "status": "INVALID_ARGUMENT",
    "details": [{"reason": "API_KEY_INVALID"}],
}
GEMINI_TOO_LONG = "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576)."
ANTHROPIC_NO_CREDIT = "Your credit balance is too low to access the Anthropic API."
ANTHROPIC_LIMIT = "You have reached your specified workspace API usage limits."


def read(answer):
    body = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
    return read_answer(answer.status, answer.headers.get("Retry-After"), body)


@pytest.mark.parametrize(
    ("answer", "code", "retryable"),
    [
        (http_error(400, message=ECHO), "judge_request_rejected", False),
        (http_error(401, message=ECHO), "judge_unauthorized", False),
        (Answer([{"error": GEMINI_BAD_KEY}], 400), "judge_unauthorized", False),
        (Answer([{"error": GEMINI_BAD_KEY | {"message": ECHO}}], 400), "judge_unauthorized", False),
        (Answer([{"error": {"message": GEMINI_TOO_LONG}}], 400), "evidence_too_long", False),
        (http_error(400, message=ANTHROPIC_NO_CREDIT), "judge_out_of_credit", False),
        (http_error(400, message=ANTHROPIC_LIMIT), "judge_out_of_credit", False),
        (http_error(402), "judge_out_of_credit", False),
        (http_error(402, retry_after=3), "judge_out_of_credit", True),
        (http_error(403, metadata={"flagged_input": ECHO}), "judge_refused", False),
        (http_error(408), "judge_request_rejected", True),
        (http_error(422, type="budget_exceeded"), "judge_out_of_credit", False),
        (http_error(422, message="Extra inputs are not permitted"), "judge_request_rejected", False),
        (http_error(429), "judge_rate_limited", True),
        (http_error(429, code="insufficient_quota"), "judge_out_of_credit", False),
        (Answer(b"<html>", 502), "judge_unavailable", True),
        (http_error(400, code="context_length_exceeded"), "evidence_too_long", False),
        (http_error(400, type="exceed_context_size_error"), "evidence_too_long", False),
        (Answer({"message": "This model's maximum context length is 8"}, 400), "evidence_too_long", False),
        (error_in_200(502, message=ECHO), "judge_error", True),
        (error_in_200(400), "judge_error", False),
        (error_in_200("server_error"), "judge_error", True),
        (error_in_200(400, metadata={"error_type": "context_length_exceeded"}), "evidence_too_long", False),
        (Answer({"choices": [{"error": {"code": 429}, "message": {"content": "x"}}]}), "judge_error", True),
        (completion("x", finish_reason="error"), "judge_error", False),
        (refusal(), "judge_refused", False),
        (completion("x", finish_reason="content_filter"), "judge_refused", False),
        (completion(None, finish_reason="length"), "judge_reply_cut", False),
        (completion(None), "judge_reply_invalid", False),
        (completion(" "), "judge_reply_invalid", False),
        (Answer(b"[" * 5000), "judge_reply_invalid", False),
    ],
)
def test_each_failure_has_its_code_in_our_own_words(answer, code, retryable):
    failure = read(answer)
    assert (failure.code, failure.sent, failure.retryable) == (code, "yes", retryable)
    assert f"HTTP {answer.status}" in failure.message
    assert ECHO not in repr(failure)


@pytest.mark.parametrize(
    ("answer", "proof"),
    [
        *((http_error(status), True) for status in (307, 400, 401, 402, 403, 404, 413, 422, 429)),
        *((http_error(status), False) for status in (408, 424, 499, 500, 503)),
        (http_error(400, code="content_filter"), False),
        (http_error(400, failed_generation=""), False),
        (Answer({"error": {}, "usage": {"prompt_tokens": 9}}, 400), False),
        (error_in_200(404), False),
    ],
)
def test_only_a_request_that_was_turned_away_is_known_to_be_free(answer, proof):
    assert read(answer).turned_away is proof


@pytest.mark.parametrize(
    ("tokens", "total", "output"),
    [((20, 424), 1016, 996), ((20, 424), 444, 424), ((20,), 90, 70), ((20, 5), 0, 5)],
)
def test_thinking_that_is_only_in_the_total_counts_as_output(tokens, total, output):
    assert read(with_usage(level("a", tokens=tokens), total_tokens=total)).usage.output_tokens == output


def test_a_failure_keeps_what_it_cost_to_the_digit():
    cost = "0.1000000000000000000000000000000001"
    assert read(refusal(cost=cost, tokens=(7, 0), model="m")).usage == ModelUsage("m", 7, 0, Decimal(cost))


@pytest.mark.parametrize("cost", [None, "-1", "NaN", "Infinity", "true", '"free"', "1e" + "9" * 30])
def test_an_unusable_cost_is_unknown(cost):
    assert read(level("a", cost)).usage == ModelUsage("scripted-judge-2026", 100, 5, None)


@pytest.mark.parametrize(("upstream", "total"), [(2, Decimal("2.1")), (None, None)])
def test_an_upstream_key_adds_its_cost_to_the_fee(upstream, total):
    usage = {"cost": 0.1, "is_byok": True, "cost_details": {"upstream_inference_cost": upstream}}
    assert read(Answer({"usage": usage})).usage.cost_usd == total


@pytest.mark.parametrize("count", [-1, 2**31, 1.5, True, "7"])
def test_an_unusable_count_is_unknown(count):
    usage = read(level("a", tokens=(count, 2**31 - 1))).usage
    assert (usage.input_tokens, usage.output_tokens) == (None, 2**31 - 1)


def test_the_model_can_be_stored():
    assert read(level("a", model="\0\ud800" + "m" * 300)).usage.model == "m" * 198


def test_content_in_parts_leaves_out_the_reasoning():
    assert (
        read(completion([{"type": "thinking", "text": "hm"}, {"type": "text", "text": "x"}])).content == "x"
    )


@pytest.mark.parametrize(("header", "wait"), [("7", 7), ("9" * 400, 86_400), ("-1", None), ("soon", None)])
def test_retry_after_in_seconds(header, wait):
    assert read(http_error(503, header)).retry_after_seconds == wait


def test_retry_after_as_a_date():
    header = format_datetime(datetime.now(UTC) + timedelta(hours=2), usegmt=True)
    assert 3600 < read(http_error(429, header)).retry_after_seconds <= 7200


KEYS = st.sampled_from(["error", "code", "choices", "message", "content", "usage", "cost", "model", "type"])
SHAPES = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@settings(deadline=None)
@given(st.sampled_from([200, 400]), st.dictionaries(KEYS, SHAPES, max_size=3))
def test_no_shape_of_answer_raises(status, body):
    outcome = read(Answer(body, status))
    assert isinstance(outcome, ModelReply) or outcome.sent == "yes"
