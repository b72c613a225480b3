import asyncio
import json
import logging
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat

import pytest

from portal.gateway.chat import request_body
from portal.gateway.config import OPENROUTER_URL, Gateway
from portal.gateway.replies import ModelReply, ModelUsage
from tests.portal.gateway.conftest import KEY, MESSAGES, SCHEMA
from tests.support.provider import Answer, ScriptedProvider, hang_up, http_error

HEAD = b"HTTP/1.1 200 OK\r\n"


def facts(failure):
    return failure.code, failure.sent, failure.retryable


@pytest.fixture
def closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


def test_the_body_arrives_byte_for_byte_with_the_key_which_is_not_logged(ask, provider, caplog):
    caplog.set_level(logging.DEBUG)
    assert ask() == ModelReply('{"level": "good"}', ModelUsage("scripted-judge-2026", 100, 5, None))
    assert provider.raw == [request_body(Gateway(provider.url, None, None, 1), "judge", MESSAGES, SCHEMA, 50)]
    assert "Grüße".encode() in provider.raw[0]
    caps = {"max_completion_tokens", "max_tokens"}
    assert set(provider.requests[0]) == {"model", "messages", "response_format", *caps}
    assert provider.requests[0]["response_format"]["json_schema"]["strict"] is True
    assert provider.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert KEY not in caplog.text


def test_no_key_sends_no_authorization(ask, provider):
    ask(key=None)
    assert "Authorization" not in provider.headers[0]


def test_openrouter_is_asked_to_keep_nothing_and_cut_nothing():
    body = json.loads(request_body(Gateway(OPENROUTER_URL, None, None, 1), "judge", MESSAGES, SCHEMA, 50))
    assert body["provider"] == {"require_parameters": True, "data_collection": "deny"}
    assert body["plugins"] == [{"id": "context-compression", "enabled": False}]
    assert (body["max_tokens"], body.get("max_completion_tokens")) == (50, None)


def test_a_refused_connection_proves_that_nothing_left(ask, closed_port):
    assert facts(ask(url=closed_port)) == ("judge_unreachable", "no", True)


def test_so_does_a_handshake_that_never_ends(ask):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        failure = ask(url=f"https://127.0.0.1:{silent.getsockname()[1]}/v1", timeout=0.3)
    assert facts(failure) == ("judge_unreachable", "no", True)


@pytest.mark.parametrize(
    "answer",
    [hang_up(), Answer(wire=[b"not http\r\n\r\n"]), Answer(wire=[HEAD, b"Content-Length: 9\r\n\r\n{"])],
)
def test_a_broken_connection_is_not_tried_again(ask, provider, answer):
    assert facts(ask(answer)) == ("judge_connection_lost", "maybe", False)
    assert len(provider.requests) == 1


def test_an_error_status_counts_though_its_body_is_lost(ask):
    torn = Answer(wire=[b"HTTP/1.1 503 Busy\r\nContent-Length: 9\r\n\r\n{"])
    assert facts(ask(torn)) == ("judge_unavailable", "yes", True)


@pytest.mark.parametrize("opening", [HEAD + b"Slow: ", HEAD + b"\r\n"], ids=["headers", "body"])
def test_a_reply_that_drips_times_out(ask, opening):
    def drip():
        yield opening
        while True:
            time.sleep(0.02)
            yield b" "

    assert facts(ask(Answer(wire=drip()), timeout=1)) == ("judge_timeout", "maybe", False)


def test_an_endless_reply_is_dropped(ask):
    endless = Answer(wire=chain([HEAD + b"\r\n"], repeat(b" " * 65_536)))
    assert facts(ask(endless)) == ("judge_reply_invalid", "yes", False)


def test_a_redirect_is_not_followed(ask):
    with ScriptedProvider() as elsewhere:
        failure = ask(Answer(status=307, headers={"Location": f"{elsewhere.url}/chat/completions"}))
    assert facts(failure) == ("judge_request_rejected", "yes", False)
    assert elsewhere.requests == []


def test_a_retryable_error_is_left_to_the_caller(ask, provider):
    assert ask(http_error(429, retry_after=0)).retry_after_seconds == 0
    assert len(provider.requests) == 1


def test_loopback_goes_round_a_proxy(ask, monkeypatch, closed_port):
    monkeypatch.setenv("http_proxy", closed_port)
    monkeypatch.setenv("no_proxy", "")
    assert isinstance(ask(), ModelReply)


def test_it_works_inside_an_event_loop(ask):
    async def inside():
        return ask()

    # In a thread, because browser tests leave a loop running in this one.
    with ThreadPoolExecutor(1) as thread:
        assert isinstance(thread.submit(asyncio.run, inside()).result(), ModelReply)
