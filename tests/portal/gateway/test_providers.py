"""Where servers that all speak OpenAI's protocol differ. Each is scripted."""

import json

import pytest

from portal.gateway.chat import request_body, send
from portal.gateway.config import Gateway
from portal.gateway.replies import ModelReply
from tests.portal.gateway.conftest import MESSAGES, SCHEMA
from tests.support.provider import Answer, http_error, level, with_usage

# One token a word is as few as a tokenizer gets.
WORDS = 5000
LONG = [{"role": "user", "content": "internationally recognised " * (WORDS // 2)}]


def call(gateway, messages=MESSAGES):
    return send(gateway, request_body(gateway, "judge", messages, SCHEMA, 50))


def caps(body):
    return {name: value for name, value in body.items() if name.startswith("max_")}


@pytest.fixture
def gateway(provider):
    return Gateway(provider.url, None, None, 30)


@pytest.mark.parametrize(
    ("url", "older"),
    [
        ("http://gpu.internal:8080/v1", True),
        ("https://api.openai.com/v1", False),
        ("https://notopenai.com", True),
    ],
)
def test_any_server_that_could_be_ollama_gets_the_cap_that_it_reads(url, older):
    body = json.loads(request_body(Gateway(url, None, None, 1), "judge", MESSAGES, SCHEMA, 50))
    assert caps(body) == {"max_completion_tokens": 50} | ({"max_tokens": 50} if older else {})


@pytest.mark.parametrize(
    "message",
    [
        "Unsupported parameter: 'max_tokens' is not supported with this model.",
        "max_tokens and max_completion_tokens cannot be set at the same time",
        "Unknown parameter: 'max_tokens'.",
    ],
)
def test_a_server_that_refuses_max_tokens_is_asked_without_it_from_then_on(gateway, provider, message):
    provider.answer = lambda body: http_error(400, message=message) if "max_tokens" in body else level("good")
    assert [type(call(gateway)) for _ in range(2)] == [ModelReply, ModelReply]
    assert [caps(body) for body in provider.requests[1:]] == [{"max_completion_tokens": 50}] * 2


@pytest.mark.parametrize(
    "answer",
    [
        http_error(400, message="max_tokens is too large"),
        http_error(500, message="max_tokens is unsupported"),
    ],
)
def test_no_other_error_is_a_reason_to_drop_it(gateway, provider, answer):
    provider.answer = answer
    call(gateway)
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("read", "more", "window", "cut"),
    [
        (2048, {}, None, True),
        (WORDS, {}, None, False),
        (4096, {}, None, False),
        (0, {}, None, False),
        (12, {}, None, False),
        (2048, {"prompt_tokens_details": {"cached_tokens": 3000}}, None, False),
        (2048, {"cache_read_input_tokens": 3000}, None, False),
        (4096, {"fingerprint": "fp_ollama"}, None, True),
        (4900, {"fingerprint": "fp_ollama"}, 4900, True),
        (4098, {"fingerprint": "fp_ollama", "prompt_tokens_details": {"cached_tokens": 4097}}, 8192, True),
        (4096 * 8, {"fingerprint": "fp_ollama"}, 4096 * 16, True),
        (4096 * 8 + 5, {"fingerprint": "fp_ollama"}, 4096 * 16, False),
        (WORDS, {"fingerprint": "fp_ollama"}, 8192, False),
    ],
)
def test_an_answer_to_a_part_of_the_prompt_is_no_reply(gateway, provider, read, more, window, cut):
    provider.answer = with_usage(level("good", tokens=(read, 5)), **more)
    if window:
        provider.running = Answer({"models": [{"name": "judge:latest", "context_length": window}]})
    answer = call(gateway, LONG)
    assert getattr(answer, "code", None) == ("judge_prompt_cut" if cut else None)
    assert answer.usage.input_tokens == read


@pytest.mark.parametrize(
    ("text", "fingerprint"),
    [
        ("我的密码无法重置请帮助我解决这个问题" * 400, "fp_ollama"),
        ("パスワードを再設定できません。" * 500, "fp_ollama"),
        ("我的密码无法重置请帮助我解决这个问题" * 800, None),
    ],
    ids=["Chinese", "Japanese", "behind a proxy"],
)
def test_a_cut_is_seen_in_a_text_without_spaces(gateway, provider, text, fingerprint):
    provider.answer = with_usage(level("good", tokens=(2050, 5)), fingerprint)
    provider.running = Answer({"models": [{"name": "judge", "context_length": 4096}]})
    assert call(gateway, [{"role": "user", "content": text}]).code == "judge_prompt_cut"
