"""Which failed model calls an agent went without, through the real client and proxy."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import openai
import pytest

from replays.engine.model_proxy import live
from replays.engine.model_proxy.failures import STOPPED_READING, unrecovered_model_failure
from tests.replays.engine.model_proxy.proxy_setup import SYSTEM, assistant, chunk, response_of, stream, user
from tests.support.provider import Answer, completion, error_in_200, hang_up, http_error

ASK = [SYSTEM, user("Hello"), assistant("Hi."), user("Where is order 7?")]
TOO_LONG = http_error(400, code="context_length_exceeded", message="Maximum context length is 8 tokens.")


@pytest.fixture
def trial(begin):
    trial = begin("live")
    trial.client.max_retries = 0
    return trial


def at_fault(trial):
    assert trial.log.wait(lambda: not trial.log.calls_in_flight, 30)
    failure = unrecovered_model_failure(trial.log.events)
    return failure and ("provider" if failure["provider_failed"] else "agent")


def swallowed(provider, answer, call, *arguments, **options):
    provider.answer = answer
    with suppress(Exception):
        answered = call(*arguments, **options)
        if options.get("stream"):
            list(answered)
    provider.answer = completion("Live.")


@pytest.mark.parametrize(
    ("answer", "party"),
    [
        *((http_error(status), "provider") for status in (301, 401, 402, 403, 408, 429, 500, 529)),
        (http_error(400, message="Your credit balance is too low to access the API."), "provider"),
        (http_error(400, type="budget_exceeded", message="Budget has been exceeded!"), "provider"),
        (http_error(400, code="billing_hard_limit_reached"), "provider"),
        (http_error(400, code="insufficient_quota"), "provider"),
        (http_error(422, message="ExceededBudget: User=1 over budget."), "provider"),
        (
            Answer([{"error": {"message": "API key not valid. Please pass a valid API key."}}], 400),
            "provider",
        ),
        (Answer({"error": "Incorrect API key provided: xa***"}, 400), "provider"),
        (http_error(400, code="content_filter"), "provider"),
        (error_in_200(), "provider"),
        (error_in_200("invalid_api_key"), "provider"),
        (Answer(b"<html>Sign in</html>"), "provider"),
        (Answer({"choices": []}), "provider"),
        (hang_up(), "provider"),
        (TOO_LONG, "agent"),
        (http_error(400, message="Unsupported parameter: 'max_tokens'."), "agent"),
        (http_error(404, code="model_not_found"), "agent"),
        (http_error(413), "agent"),
        *((completion("Sorr", finish_reason=why), "provider") for why in ("length", "content_filter")),
        (completion("Live."), None),
    ],
)
def test_whose_fault_an_answer_is(trial, provider, answer, party):
    swallowed(provider, answer, trial.chat, ASK)
    assert at_fault(trial) == party


@pytest.mark.parametrize(
    ("events", "party"),
    [
        ([chunk(content="Half"), {"error": {"code": "server_error"}}], "provider"),
        ([chunk(content="Half"), chunk("error"), "[DONE]"], "provider"),
        ([chunk(content="Half")], "provider"),
        (["[DONE]"], "provider"),
        ([chunk(content="Half"), "[DONE]"], "provider"),
        *(
            ([chunk(content="Half"), chunk(why), "[DONE]"], "provider")
            for why in ("length", "content_filter")
        ),
        ([chunk("stop", content="Whole"), "[DONE]"], None),
    ],
)
def test_a_stream_can_fail_after_it_began(trial, provider, events, party):
    swallowed(provider, stream(events), trial.chat, ASK, stream=True)
    assert at_fault(trial) == party


@pytest.mark.parametrize(
    ("failure", "later", "options", "party"),
    [
        (http_error(503), ASK, {}, None),
        (http_error(503), ASK, {"model": "fallback", "temperature": 0}, None),
        (http_error(503), [SYSTEM, ASK[-1]], {"model": "smaller"}, None),
        (TOO_LONG, [SYSTEM, user("Where is")], {}, None),
        (http_error(503), [*ASK, user("Summarise this.")], {}, "provider"),
        (http_error(503), [{"role": "system", "content": "Is this safe?"}, *ASK[1:]], {}, "provider"),
        (http_error(503), ASK, {"tools": []}, "provider"),
        (TOO_LONG, [SYSTEM, user("Write an apology.")], {}, "agent"),
    ],
)
def test_only_the_same_question_is_a_retry(trial, provider, failure, later, options, party):
    swallowed(provider, failure, trial.chat, ASK)
    swallowed(provider, failure, trial.chat, ASK)
    trial.chat(later, **options)
    assert at_fault(trial) == party


@pytest.mark.parametrize(
    ("limit", "later", "party"),
    [
        (1, None, None),
        (100, ASK, None),
        (100, [*ASK, assistant("It is"), user("Go on.")], None),
        (100, [*ASK, user("Write an apology.")], "provider"),
    ],
)
def test_an_answer_may_reach_its_limit_if_it_is_a_label_or_is_completed(trial, provider, limit, later, party):
    swallowed(provider, completion("It is", finish_reason="length"), trial.chat, ASK, max_tokens=limit)
    if later:
        trial.chat(later)
    assert at_fault(trial) == party


@pytest.mark.parametrize(
    ("cut", "told", "party"),
    [("Sorr", "Sorr", "provider"), ("It is", "Hi. It is", "provider"), ("billing", "Ask billing.", None)],
)
def test_a_short_limit_excuses_no_answer_that_the_person_gets(trial, provider, cut, told, party):
    swallowed(provider, completion(cut, finish_reason="length"), trial.chat, ASK, max_tokens=2)
    trial.log.add("message", role="assistant", content=told)
    assert at_fault(trial) == party


def test_an_incomplete_response_is_a_failure(trial, provider):
    cut = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    swallowed(provider, Answer(response_of("It is") | cut), trial.respond, input=ASK[1:])
    assert at_fault(trial) == "provider"


def test_a_fallback_may_use_the_other_api(trial, provider):
    swallowed(provider, http_error(503), trial.chat, ASK)
    provider.answer = Answer(response_of("Live."))
    trial.respond(input=ASK[1:])
    assert at_fault(trial) is None


def test_the_same_words_in_a_later_turn_are_no_retry(trial, provider):
    swallowed(provider, http_error(503), trial.chat, ASK)
    trial.log.turn += 1
    trial.chat(ASK)
    assert at_fault(trial) == "provider"


def test_a_call_that_was_already_under_way_is_no_retry(trial, provider):
    release = threading.Event()
    provider.answer = lambda body: (
        http_error(503) if body["model"] == "b" else release.wait(30) and completion("A")
    )
    with ThreadPoolExecutor() as pool:
        parallel = pool.submit(trial.chat, ASK)
        provider.wait_for(1)
        with pytest.raises(openai.InternalServerError):
            trial.chat(ASK, model="b")
        release.set()
        assert parallel.result().choices[0].message.content == "A"
    assert at_fault(trial) == "provider"


@pytest.mark.parametrize(
    "call",
    [
        lambda client, text: client.embeddings.create(model="m", input=text),
        lambda client, text: client.moderations.create(input=text),
        lambda client, text: client.audio.transcriptions.create(model="m", file=text.encode()),
        lambda client, text: client.models.retrieve(text),
    ],
)
def test_other_paths_fail_and_are_retried_too(trial, provider, call):
    # The provider reads each body as JSON, which an upload is not.
    provider._receive = lambda *_: provider.answer
    fine = Answer({"data": [{"embedding": [0.5]}]})
    swallowed(provider, http_error(429), call, trial.client, "one")
    swallowed(provider, fine, call, trial.client, "another")
    assert at_fault(trial) == "provider"
    swallowed(provider, fine, call, trial.client, "one")
    assert at_fault(trial) is None


def test_asking_whether_a_model_exists_is_no_failure(trial, provider):
    swallowed(provider, http_error(404), trial.client.models.retrieve, "other")
    assert at_fault(trial) is None


def test_a_malformed_request_is_the_agents_failure(trial, provider):
    swallowed(provider, completion("Live."), trial.chat, None)
    trial.chat(ASK)
    assert at_fault(trial) == "agent"


def test_a_provider_that_the_agent_timed_out_on_has_failed_until_a_retry_succeeds(trial, provider):
    provider.hold()
    with pytest.raises(openai.APITimeoutError):
        trial.chat(ASK, timeout=0.05)
    assert at_fault(trial) == "provider"
    provider.release()
    trial.chat(ASK)
    assert (at_fault(trial), len(trial.model_calls)) == (None, 2)


@pytest.mark.parametrize(("reaction_seconds", "party"), [(60, None), (-1, "provider")])
def test_hanging_up_is_a_choice_only_just_after_a_model_spoke(
    trial, provider, monkeypatch, reaction_seconds, party
):
    monkeypatch.setattr(live, "REACTION_SECONDS", reaction_seconds)
    trial.chat([user("Is this safe?")])
    provider.hold()
    with pytest.raises(openai.APITimeoutError):
        trial.chat(ASK, timeout=0.05)
    assert at_fault(trial) == party


@pytest.mark.parametrize(
    ("then", "party"),
    [
        ({"kind": "message", "role": "assistant", "content": "Sorry, that took too long."}, "provider"),
        ({"kind": "message", "role": "assistant", "content": "It left today."}, "provider"),
        ({"kind": "tool_call", "tool": "get_order"}, None),
        ({"kind": "tool_call", "tool": "open_ticket"}, "provider"),
    ],
)
def test_a_stream_that_is_cut_off_failed_unless_it_was_acted_on(trial, provider, monkeypatch, then, party):
    def drip():
        yield chunk(content="It left today. Action: get_order")
        while not closed.wait(0.01):
            yield chunk(content=" and")

    monkeypatch.setattr(live, "REACTION_SECONDS", 60)
    closed, provider.answer = threading.Event(), stream(drip())
    with trial.chat(ASK, stream=True) as chunks:
        next(chunks)
    assert at_fault(trial) == "provider"
    closed.set()
    trial.log.add(**then)
    assert at_fault(trial) == party


def stored(at, error=None, **fields):
    """As events were written before they had a question's number."""
    event = {"kind": "model_call", "turn": 1, "time_ns": at * 10**9, "api": "chat", "system": "Help."}
    return event | {"duration_ms": 500, "error": error, "provider_failed": "503" in (error or "")} | fields


DOWN = "The model provider answered HTTP 503."


@pytest.mark.parametrize(
    ("events", "provider_failed"),
    [
        ([stored(1, DOWN)], True),
        ([stored(1, DOWN), stored(2, model="fallback")], None),
        ([stored(1, DOWN), stored(2, turn=2)], True),
        ([stored(1, DOWN), stored(2, system="Summarise.")], True),
        ([stored(1, DOWN), stored(2, duration_ms=1500)], True),
        ([stored(1, DOWN), stored(2, STOPPED_READING)], True),
        ([stored(1, DOWN, api=None, system=None), stored(2)], None),
        ([stored(1, "The model provider answered HTTP 403.")], True),
        ([stored(1, "The model provider answered HTTP 400 (invalid_api_key).")], True),
        ([stored(1, "The model provider answered HTTP 404 (model_not_found).")], False),
        ([stored(1, "The model provider answered HTTP 404."), stored(2, DOWN, turn=2)], True),
        ([stored(1, STOPPED_READING), {"kind": "tool_call", "error": "Gone"}], None),
    ],
)
def test_stored_events_are_read_by_their_prompt_and_times(events, provider_failed):
    failure = unrecovered_model_failure(events)
    assert (failure and failure["provider_failed"]) == provider_failed
