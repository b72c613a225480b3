import json
import socket
import threading
from contextlib import closing
from decimal import Decimal

import openai
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from replays.engine.model_proxy.upstream import Upstream
from replays.engine.spending import Price, Spending
from tests.replays.engine.model_proxy.proxy_setup import FIRST_TURN, KEY, chunk, offered, response_of, stream
from tests.support.provider import Answer, completion, error_in_200, http_error

ASK = FIRST_TURN[:2]
PRICES = {"m": Price(input_per_million=10, output_per_million=100, max_output_tokens=50)}


def limited(dollars="1"):
    return Spending(None, Decimal(dollars), PRICES)


def test_a_call_is_forwarded_with_the_agents_key_and_counted(begin, provider):
    provider.answer = completion("Live.", cost="0.25")
    trial = begin("live")
    raw = trial.client.chat.completions.with_raw_response.create(model="m", messages=ASK)
    assert raw.parse().choices[0].message.content == "Live."
    assert provider.raw == [raw.http_request.content]
    assert provider.headers[0]["Authorization"] == f"Bearer {KEY}"
    [event] = trial.log.events
    assert (event["source"], event["input_tokens"], event["output_tokens"]) == ("live", 100, 5)
    assert (event["cost_usd"], trial.spending.cost_usd, trial.log.calls_in_flight) == (0.25, 0.25, 0)


def test_a_stream_arrives_as_it_is_written_and_is_in_flight_until_its_end(begin, provider):
    seen = threading.Event()

    def events():
        yield chunk(content="One ")
        assert seen.wait(30)
        for piece in ({"name": "lookup", "arguments": '{"id"'}, {"arguments": ": 7}"}):
            yield chunk(tool_calls=[{"index": 0, "function": piece}])
        yield from (chunk("tool_calls"), "[DONE]")

    provider.answer = stream(events())
    trial = begin("live")
    chunks = trial.chat(ASK, stream=True)
    assert (next(chunks).choices[0].delta.content, trial.log.calls_in_flight) == ("One ", 1)
    seen.set()
    assert len(list(chunks)) == 3
    [event] = trial.model_calls
    assert event["answer"] == {"content": "One ", "requests": [{"name": "lookup", "arguments": {"id": 7}}]}
    assert (event["error"], event["cost_usd"], trial.spending.cost_usd) == (None, None, None)
    assert trial.log.calls_in_flight == 0


@pytest.mark.parametrize("agent_asks", [False, True])
def test_a_priced_stream_is_asked_for_its_usage_which_only_an_agent_that_asked_sees(
    begin, provider, agent_asks
):
    usage = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 5}}
    provider.answer = stream([chunk("stop", content="Hi"), usage, "[DONE]"])
    trial = begin("live", spending=limited())
    assert (
        len(list(trial.chat(ASK, stream=True, stream_options={"include_usage": agent_asks})))
        == 1 + agent_asks
    )
    assert provider.requests[0]["stream_options"] == {"include_usage": True}
    assert trial.spending.cost_usd == 0.0015


def test_a_responses_stream_is_read_and_capped(begin, provider):
    provider.answer = stream([{"type": "response.completed", "response": response_of("Live.")}])
    trial = begin("live", spending=limited())
    assert [event.type for event in trial.respond(input="Hi", stream=True)] == ["response.completed"]
    assert provider.requests[0]["max_output_tokens"] == 50
    assert (trial.model_calls[0]["answer"]["content"], trial.spending.cost_usd) == ("Live.", 0.0015)


@pytest.mark.parametrize("status", [400, 401, 402, 429, 503])
def test_a_providers_error_reaches_the_agent_and_its_words_stay_out_of_the_log(begin, provider, status):
    provider.answer = http_error(status, retry_after=7, message=f"Bad key {KEY}", code=KEY)
    trial = begin("live")
    trial.client.max_retries = 0
    with pytest.raises(openai.APIStatusError) as error:
        trial.chat(ASK)
    assert (error.value.status_code, error.value.response.headers["retry-after"]) == (status, "7")
    [event] = trial.model_calls
    assert (event["provider_failed"], trial.log.ended) == (True, None)
    assert f"HTTP {status}" in event["error"]
    assert event["cost_usd"] == (None if status == 503 else 0)
    assert KEY not in json.dumps(trial.log.events)


def test_an_error_inside_a_success_is_the_providers(begin, provider):
    provider.answer = error_in_200()
    trial = begin("live")
    trial.chat(ASK)
    assert trial.model_calls[0]["provider_failed"]


def test_an_unreachable_provider_costs_nothing(begin):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with closing(
            Upstream({"OPENAI_BASE_URL": f"http://127.0.0.1:{unused.getsockname()[1]}/v1"})
        ) as upstream:
            trial = begin("live", upstream=upstream, spending=limited())
            trial.client.max_retries = 0
            with pytest.raises(openai.InternalServerError, match="could not be reached"):
                trial.chat(ASK)
    assert (trial.model_calls[0]["provider_failed"], trial.spending.cost_usd) == (True, 0)


def test_a_stream_that_breaks_breaks_for_the_agent_too_and_its_cost_is_unknown(begin, provider):
    provider.answer = stream([chunk(content="Half")], cut=True)
    trial = begin("live", spending=limited())
    with pytest.raises(Exception, match=r"(?i)connection"):
        list(trial.chat(ASK, stream=True))
    assert (trial.model_calls[0]["provider_failed"], trial.spending.cost_usd) == (True, None)
    assert trial.log.calls_in_flight == 0


def test_an_agent_that_stops_reading_leaves_nothing_in_flight(begin, provider):
    provider.answer = stream(chunk(content="x" * 1000) for _ in range(10**6))
    trial = begin("live")
    with trial.chat(ASK, stream=True) as chunks:
        next(chunks)
    assert trial.log.wait(lambda: not trial.log.calls_in_flight, 30)
    assert "hung up" in trial.model_calls[0]["error"]


def test_other_paths_are_forwarded_and_embeddings_are_counted(begin, provider):
    provider.answer = Answer({"data": [{"id": "m", "embedding": [0.5]}], "usage": {"prompt_tokens": 3}})
    trial = begin("live", spending=limited())
    assert trial.client.models.list(extra_query={"a": "b"}).data[0].id == "m"
    assert trial.client.embeddings.create(model="m", input="x").data[0].embedding == [0.5]
    assert provider.paths == ["/v1/models?a=b", "/v1/embeddings"]
    assert (trial.spending.calls, trial.spending.cost_usd) == (1, 0.00003)


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"model": "other"}, "model_not_priced"),
        ({"max_tokens": 1000}, "cost_limit"),
        ({"n": 3}, "cost_limit"),
        ({"user": "x" * 1000}, "cost_limit"),
    ],
)
def test_a_call_that_could_overspend_is_never_sent(begin, provider, options, code):
    trial = begin("live", spending=limited("0.012"))
    trial.chat(ASK)
    assert provider.requests[0]["max_completion_tokens"] == 50
    with pytest.raises(openai.BadRequestError, match="--max-cost"):
        trial.chat(ASK, **options)
    assert (trial.log.fault.code, trial.spending.stopped.code, len(provider.requests)) == (code, code, 1)
    assert trial.log.calls_in_flight == 0


@pytest.mark.parametrize(
    ("own", "cap"), [({}, 50), ({"max_completion_tokens": 40}, 40), ({"max_tokens": -1}, 50)]
)
def test_a_limited_call_has_the_cap_that_ollama_reads(begin, provider, own, cap):
    begin("live", spending=limited()).chat(ASK, **own)
    assert provider.requests[0]["max_tokens"] == cap


def test_a_server_that_refuses_our_max_tokens_is_asked_without_it(begin, provider):
    refused = http_error(400, message="Unsupported parameter: 'max_tokens'.")
    provider.answer = lambda body: refused if "max_tokens" in body else completion("Hi")
    trial = begin("live", spending=limited())
    trial.chat(ASK)
    trial.chat(ASK)
    assert [body.get("max_tokens") for body in provider.requests] == [50, None, None]
    assert [call["error"] for call in trial.model_calls] == [None, None]


def test_a_server_that_ignores_the_cap_stops_a_limited_replay(begin, provider):
    provider.answer = completion("Hi", tokens=(10, 900))
    trial = begin("live", spending=limited())
    trial.chat(ASK)
    assert "in spite of a cap of 50" in trial.spending.stopped.message


def test_a_call_that_the_provider_turns_away_holds_no_money(begin, provider):
    provider.answer = http_error(404)
    trial = begin("live", spending=limited("0.012"))
    for _ in range(3):
        with pytest.raises(openai.NotFoundError):
            trial.chat(ASK)
    assert (trial.spending.stopped, trial.spending.cost_usd) == (None, 0)


def test_input_that_the_provider_holds_counts_towards_the_worst_case(begin, provider):
    provider.answer = Answer(response_of("Long.") | {"usage": {"input_tokens": 60_000, "output_tokens": 5}})
    trial = begin("live", spending=limited())
    with pytest.raises(openai.BadRequestError, match=r"could cost \$0\.6"):
        trial.respond(input="More", previous_response_id=trial.respond(input="Hi").id)
    with pytest.raises(openai.BadRequestError, match="has no bound"):
        begin("live", spending=limited()).respond(input="More", conversation="conv_1")
    assert len(provider.requests) == 1


@pytest.mark.parametrize("mode", ["live", "recorded", "recorded-then-live"])
@pytest.mark.parametrize(
    ("tool", "name"),
    [
        ({"type": "function", "name": "transfer_to_billing"}, "transfer_to_billing"),
        ({"type": "web_search"}, "hosted:web_search"),
        ({"type": "lookup"}, "hosted:lookup"),
        ({"type": "mcp", "server_label": "lookup", "name": "lookup"}, "hosted:mcp"),
        ({"type": "namespace", "name": "lookup", "tools": [{"type": "custom", "name": "sql"}]}, "sql"),
    ],
)
def test_an_unwrapped_tool_stops_the_trial_before_any_answer(begin, provider, mode, tool, name):
    trial = begin(mode)
    with pytest.raises(openai.BadRequestError):
        trial.respond(input="Where is 7?", tools=[{"type": "function", "name": "lookup"}, tool])
    fault = trial.log.fault
    assert (fault.party, fault.code, trial.model_calls, provider.requests) == (
        "harness",
        "tool_not_wrapped",
        [],
        [],
    )
    assert all(word in fault.message for word in (f'"{name}"', "@tool", "tools.allowed"))
    assert '"lookup"' not in fault.message
    with pytest.raises(openai.BadRequestError, match="has ended"):
        trial.chat(ASK)


@pytest.mark.parametrize(
    "options",
    [{"tools": [offered(name="wipe")]}, {"functions": [{"name": "wipe"}]}, {"web_search_options": {}}],
)
def test_chat_has_three_ways_to_offer_a_tool(begin, options):
    with pytest.raises(openai.BadRequestError, match="would run for real"):
        begin("live").chat(ASK, **options)


def test_a_websocket_to_the_model_is_refused_and_spoils_the_trial(begin, provider):
    trial = begin("live")
    with pytest.raises(InvalidStatus, match="400"):
        connect(f"ws{trial.url.removeprefix('http')}/responses", proxy=None)
    assert (trial.log.fault.code, provider.paths) == ("model_transport_unsupported", [])


def test_a_status_that_http_does_not_define_is_the_providers_failure(begin, provider):
    provider.answer = http_error(999)
    trial = begin("live")
    trial.client.max_retries = 0
    with pytest.raises(openai.InternalServerError):
        trial.chat(ASK)
    assert (trial.model_calls[0]["provider_failed"], trial.log.fault) == (True, None)
