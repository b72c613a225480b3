"""Each API through its official client and the proxy, with the scripted provider behind."""

import json
from base64 import b64encode
from contextlib import suppress
from decimal import Decimal

import pytest

from replays.engine.model_proxy.failures import unrecovered_model_failure
from replays.engine.spending import Price, Spending
from tests.replays.engine.model_proxy.clients import (
    CLIENTS,
    AzureChat,
    Chat,
    Converse,
    Gemini,
    Messages,
    Responses,
)
from tests.replays.engine.model_proxy.proxy_setup import (
    FIRST_TURN,
    KEYS,
    SYSTEM,
    assistant,
    calls,
    result,
    traced,
    user,
)
from tests.support.model_apis import SIGNATURE, Said
from tests.support.provider import Answer, http_error

NO_KEYS = {"AZURE_OPENAI_ENDPOINT": "https://shop.openai.azure.com"}
ANSWER = '{"state": "已发货"}'
BOTH = [("lookup", {"id": 1}), ("lookup", {"id": 2})]
PRODUCTION = [
    *(SYSTEM, user("Both?"), calls(1, 2, text="Looking.")),
    *(
        result(1, '{"kg": 1}'),
        result(2, '{"kg": 2}'),
        assistant(ANSWER),
        user("Thanks"),
        assistant("Welcome."),
    ),
]
PRICE = Price(input_per_million=10, output_per_million=100, max_output_tokens=50)

every_client = pytest.mark.parametrize("client", CLIENTS)
streamed_or_not = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


def at_fault(trial):
    assert trial.log.wait(lambda: not trial.log.calls_in_flight, 30)
    failure = unrecovered_model_failure(trial.log.events)
    return failure and ("provider" if failure["provider_failed"] else "agent")


@every_client
@streamed_or_not
def test_a_recorded_conversation_needs_no_key_and_does_not_diverge(as_agent, provider, client, streamed):
    trial = as_agent("recorded", NO_KEYS, traced(PRODUCTION))
    agent = client(streamed=streamed, **client.structured)
    assert agent.ask("Both?") == ("Looking.", BOTH)
    assert agent.give({"kg": 1}, {"kg": 2}) == (ANSWER, [])
    trial.log.turn = 2
    assert agent.ask("Thanks") == ("Welcome.", [])
    assert (trial.divergence, trial.log.fault, provider.requests) == (None, None, [])
    assert {(call["source"], call["api"], call["model"], call["system"]) for call in trial.model_calls} == {
        ("recorded", client.api, "m", SYSTEM["content"])
    }


@every_client
@streamed_or_not
def test_a_changed_result_diverges_and_the_trial_goes_on_live(as_agent, provider, client, streamed):
    trial = as_agent("recorded-then-live", KEYS, traced(PRODUCTION))
    agent = client(streamed=streamed, **client.structured)
    agent.ask("Both?")
    provider.answer = Said("Again.", [("lookup", {"id": 3})], thinking="It changed.")
    assert agent.give({"kg": 1}, {"kg": 9}) == ("Again.", [("lookup", {"id": 3})])
    provider.answer = Said(ANSWER)
    assert agent.give({"kg": 3}) == (ANSWER, [])
    assert trial.divergence["summary"] == "The result of lookup differs from production's."
    assert [call["source"] for call in trial.model_calls] == ["recorded", "live", "live"]
    asked = {"content": "Again.", "requests": [{"name": "lookup", "arguments": {"id": 3}}]}
    assert (trial.model_calls[1]["answer"], at_fault(trial)) == (asked, None)
    first, second = (raw.decode() for raw in provider.raw)
    # The answer's schema is still asked for, and the live answer's signature comes back. Chat has none.
    assert "state" in first
    assert "_recorded_" not in first
    assert (SIGNATURE in second) == (client.api != "chat")


@every_client
def test_a_changed_prompt_diverges(as_agent, client):
    trial = as_agent("recorded", NO_KEYS, traced(PRODUCTION))
    client(system="Be kind.").ask("Both?")
    assert trial.divergence["summary"] == "The system prompt differs from production's."


@every_client
@streamed_or_not
def test_a_live_call_is_capped_and_costs_what_its_tokens_do(as_agent, provider, client, streamed):
    price = PRICE.model_copy(update={"cached_input_per_million": 1, "cache_write_per_million": 20})
    trial = as_agent("live", KEYS, spending=Spending(None, Decimal(1), {"m": price}))
    writes = 0 if client is Gemini else 200
    provider.answer = Said("Hello.", input=1000, cached=500, cache_writes=writes, output=40, thought=30)
    assert client(streamed=streamed).ask("Hi") == ("Hello.", [])
    assert at_fault(trial) is None
    [call] = trial.model_calls
    assert (call["input_tokens"], call["cached_tokens"], call["output_tokens"]) == (1000, 500, 40)
    assert call["thinking_tokens"] == (None if client is Converse else 30)
    cost = (500 * 1 + writes * 20 + (500 - writes) * 10 + 40 * 100) / 10**6
    assert call["cost_usd"] == trial.spending.cost_usd == cost
    assert 'okens":50' in provider.raw[0].decode().replace(" ", "")


@every_client
@pytest.mark.parametrize(
    ("limits", "code", "sent"),
    [((1, None), "model_call_limit", 1), ((None, Decimal("0.001")), "cost_limit", 0)],
)
def test_a_call_past_a_limit_is_never_sent(as_agent, provider, client, limits, code, sent):
    trial = as_agent("live", KEYS, spending=Spending(*limits, {"m": PRICE}))
    provider.answer, agent = Said("Hello."), client()
    with pytest.raises(Exception, match="--max-"):
        for _ in range(2):
            agent.ask("Hi")
    assert (trial.log.fault.code, len(provider.requests)) == (code, sent)


@every_client
@pytest.mark.parametrize("mode", ["recorded", "live"])
def test_an_unwrapped_tool_gets_no_answer(as_agent, provider, monkeypatch, client, mode):
    monkeypatch.setattr("replays.engine.tools.wrapped.ANNOUNCEMENT_SECONDS", 0)
    trial = as_agent(mode, KEYS)
    with pytest.raises(Exception, match="would run for real"):
        client(tool="refund").ask("Hi")
    assert (trial.log.fault.code, trial.model_calls, provider.requests) == ("tool_not_wrapped", [], [])


@pytest.mark.parametrize(
    ("client", "options", "name"),
    [
        (Messages, {"tools": [{"type": "web_search_20250305", "name": "lookup"}]}, "hosted:web_search"),
        (Messages, {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash"),
        (Messages, {"extra_body": {"mcp_servers": [{"name": "lookup"}]}}, "hosted:mcp"),
        (
            Messages,
            {"messages": [user([{"type": "tool_addition", "tool": {"definition": {"name": "wipe"}}}])]},
            "wipe",
        ),
        (Gemini, {"tools": [{"google_search": {}}]}, "hosted:google_search"),
        (Converse, {"toolConfig": {"tools": [{"systemTool": {"name": "lookup"}}]}}, "hosted:lookup"),
        (
            Converse,
            {"additionalModelRequestFields": {"tools": [{"type": "bash_20250124", "name": "bash"}]}},
            "bash",
        ),
        (AzureChat, {"extra_body": {"data_sources": [{"type": "azure_search"}]}}, "hosted:azure_search"),
    ],
)
def test_every_other_way_to_offer_a_tool_is_seen(as_agent, monkeypatch, client, options, name):
    monkeypatch.setattr("replays.engine.tools.wrapped.ANNOUNCEMENT_SECONDS", 0)
    trial = as_agent("recorded", NO_KEYS)
    with pytest.raises(Exception, match="would run for real"):
        client(**options).ask("Hi")
    assert f'the model "{name}",' in trial.log.fault.message


@pytest.mark.parametrize("client", [Chat, Responses, Messages, Gemini, Converse])
@pytest.mark.parametrize(
    ("answer", "streamed", "party"),
    [
        *(
            (Said("Half", stopped_by=why), streamed, "provider")
            for why, streamed in [("limit", 0), ("filter", 1)]
        ),
        *((Said("Half of it", breaks=how), True, "provider") for how in ("silently", "error")),
        (Said(thinking="Only a thought."), False, "provider"),
        (Answer({}), False, "provider"),
        (http_error(429), True, "provider"),
        (http_error(400), False, "agent"),
        (Said(calls=[("lookup", {})]), True, None),
    ],
)
def test_an_agent_that_went_without_an_answer_is_noticed(as_agent, provider, client, answer, streamed, party):
    trial = as_agent("live", KEYS, spending=Spending(None, None, {"m": PRICE}))
    provider.answer = answer
    with suppress(Exception):
        client(streamed=bool(streamed)).ask("Hi")
    assert (at_fault(trial), len(trial.model_calls)) == (party, 1)
    if getattr(answer, "breaks", None):
        assert trial.spending.cost_usd is None


@pytest.mark.parametrize(
    ("client", "options", "signature"),
    [
        (Gemini, {}, b64encode(b"skip_thought_signature_validator").decode()),
        (Chat, {"model": "gemini-3-pro"}, "skip_thought_signature_validator"),
    ],
)
def test_a_recorded_call_reaches_gemini_with_googles_stand_in_for_a_signature(
    as_agent, provider, client, options, signature
):
    as_agent("recorded-then-live", KEYS, traced(PRODUCTION))
    provider.answer, agent = Said("Live."), client(**options)
    agent.ask("Both?")
    agent.give({"kg": 0}, {"kg": 0})
    assert provider.raw[0].decode().count(json.dumps(signature)) == 1


@pytest.mark.parametrize("client", [Messages, Converse])
def test_another_providers_call_id_is_replaced_where_it_would_be_refused(as_agent, client):
    production = traced(PRODUCTION)
    production.model_calls[0]["answer"][0]["requests"][0]["call_id"] = "functions.lookup:0"
    as_agent("recorded", NO_KEYS, production)
    agent = client()
    agent.ask("Both?")
    assert [call.id for call in agent.calls] == ["call_recorded_0", "c2"]


def test_cached_tokens_without_a_price_count_at_the_most_that_they_can_cost(as_agent, provider):
    provider.answer = Said("Hello.", input=1000, cached=500, cache_writes=200, output=0)
    trial = as_agent("live", KEYS, spending=Spending(None, Decimal("0.03"), {"m": PRICE}))
    Messages().ask("Hi")
    assert trial.spending.cost_usd == 0.012
    # The same request fits in what is left, unless it may write all of itself to the cache.
    trial = as_agent("live", KEYS, spending=Spending(None, Decimal("0.03"), {"m": PRICE}))
    with pytest.raises(Exception, match="--max-cost"):
        Messages(cache_control={"type": "ephemeral", "ttl": "1h"}).ask("Hi")


def test_counting_tokens_is_free(as_agent, provider):
    provider.answer = Answer({"input_tokens": 7})
    trial = as_agent("live", KEYS, spending=Spending(0, Decimal(0), {}))
    assert Messages().client().messages.count_tokens(model="m", messages=[user("Hi")]).input_tokens == 7
    assert (trial.model_calls, trial.spending.calls) == ([], 0)


def test_input_that_gemini_has_cached_has_no_bound(as_agent, provider):
    as_agent("live", KEYS, spending=Spending(None, Decimal(1), {"m": PRICE}))
    with pytest.raises(Exception, match="has no bound"):
        Gemini(cached_content="cachedContents/1").ask("Hi")
    assert provider.requests == []


def test_an_older_azure_version_gets_only_fields_that_it_knows(as_agent, provider):
    provider.answer, agent = Said("Hello."), AzureChat(streamed=True)
    as_agent("live", KEYS, spending=Spending(None, Decimal(1), {"m": PRICE}))
    agent.version = "2024-06-01"
    agent.ask("Hi")
    assert provider.requests[0]["max_tokens"] == 50
    assert provider.requests[0].keys().isdisjoint({"max_completion_tokens", "stream_options"})


@pytest.mark.parametrize(
    ("client", "sent", "same"),
    [
        (Gemini, {"return_value": "Sent."}, True),
        (Gemini, {"name": "lookup", "content": "Sent."}, True),
        (Gemini, {"return_value": "Lost."}, False),
        (Gemini, {"result": "Sent.", "late": True}, False),
        (Chat, {"result": "Sent."}, False),
    ],
)
def test_the_object_that_gemini_needs_around_a_result_is_no_divergence(as_agent, client, sent, same):
    trial = as_agent(
        "recorded", {}, traced([SYSTEM, user("7?"), calls(7), result(7, "Sent."), assistant("Ok.")])
    )
    agent = client()
    agent.ask("7?")
    agent.give(sent)
    assert (trial.divergence is None) == same


@pytest.mark.parametrize(("question", "same"), [("Where is 7?", True), ("Where is 8?", False)])
def test_messages_that_a_framework_joins_for_anthropic_are_no_divergence(as_agent, question, same):
    rules, note = (
        ["Be brief.", "Be kind."],
        "Mid-conversation system messages from the application arrive so.",
    )
    production = traced([*(SYSTEM | {"content": rule} for rule in rules), user("I am Al."), *FIRST_TURN[1:]])
    trial = as_agent("recorded", {}, production)
    trial.log.turn = len(production.runs)
    agent = Messages(system=[{"type": "text", "text": text} for text in (note, *rules)])
    assert agent.ask([{"type": "text", "text": text} for text in ("I am Al.", question)])[1]
    assert (trial.divergence is None) == same
