import json
import os
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

from evals.scoring.patterns import Redactor
from replays.engine.scenes.scene import Customer
from replays.engine.trial_server.log import Fault
from replays.engine.trials.model_customer import model_customer_messages
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import replay, set_scene, settings
from tests.support.provider import completion, first_level

ECHO = "chat(lambda messages: json.dumps([os.getpid(), messages]))"


@pytest.fixture
def scene(here):
    here.imports([chat("Hello", "Yes?", "Order A-1", "Found", "Thanks", "Bye") | {"user_id": "U42"}])
    return here.folder


def test_per_event_sends_every_message_to_a_new_process(here, scene):
    trial = replay(here, ECHO, "--input", "per_event")
    assert trial.said[::2] == ["Hello", "Order A-1", "Thanks"]
    pids, histories = zip(*map(json.loads, trial.said[1::2]), strict=True)
    assert len(set(pids)) == 3
    assert histories[1] == [
        {"role": "user", "content": "Hello", "user": "U42"},
        {"role": "assistant", "content": trial.said[1], "user": None},
        {"role": "user", "content": "Order A-1", "user": "U42"},
    ]


def test_an_agent_keeps_one_process_and_returns_from_chat(here, scene):
    trial = replay(here, f"{ECHO}; print('returned')")
    assert len({json.loads(reply)[0] for reply in trial.said[1::2]}) == 1
    assert (trial.turns, (trial.folder / "agent.log").read_text()) == (3, "returned\n")


def test_the_turn_and_time_limits_end_a_trial_validly(here, scene):
    trial = replay(here, ECHO, "--max-turns", 2)
    assert (trial.valid, trial.turns, trial.ended) == (True, 2, "turn_limit")
    settings(run={"timeout_seconds": 0.001})
    trial = replay(here, ECHO)
    assert (trial.valid, trial.turns, trial.ended) == (True, 1, "time_limit")


def test_a_task_goes_to_entry_or_to_chat(here):
    here.imports([chat("Only this", "Fine")])
    assert replay(here, "entry(str.upper)").said == ["Only this", "ONLY THIS"]
    assert replay(here, "chat(lambda messages: str(len(messages)))").said == ["Only this", "1"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("chat(lambda messages: 1 / 0)", "agent_crashed"),
        ("import no_such_module", "agent_crashed"),
        ("chat(lambda messages: 'hi'); sys.exit(4)", "agent_crashed"),
        ("chat(lambda messages: os._exit(0))", "agent_no_reply"),
    ],
)
def test_an_agents_own_crash_is_a_failure(here, scene, code, cause):
    trial = replay(here, code)
    assert (trial.valid, trial.passed, trial.crash["code"], trial.exit) == (True, False, cause, 1)


@pytest.mark.parametrize(
    ("code", "cause"), [("pass", "agent_not_connected"), ("entry(str)", "agent_needs_chat")]
)
def test_a_wrong_entry_point_says_nothing_about_the_agent(here, scene, code, cause):
    trial = replay(here, code)
    assert (trial.valid, trial.fault["code"]) == (False, cause)


def test_a_hung_agent_is_ended_with_its_children_and_its_output_is_kept(here, scene):
    code = """
        import subprocess
        def reply(messages):
            print(subprocess.Popen(["sleep", "600"]).pid)
            time.sleep(600)
        chat(reply)
    """
    trial = replay(here, code, "--turn-timeout", 3)
    assert trial.crash["code"] == "agent_timeout"
    state = os.popen(f"ps -o stat= -p {int((trial.folder / 'agent.log').read_text())}").read()
    assert state.strip()[:1] in ("", "Z")


@pytest.mark.parametrize("start", ["--cold", "--warm"])
def test_the_agent_gets_no_real_slack_token_or_key_of_ours(here, scene, monkeypatch, start):
    real = {
        "SLACK_BOT_TOKEN": "xoxb-real",
        "OTHER_NAME": "xoxp-real",
        "SLACK_SIGNING_SECRET": "real",
        "SLACK_CLIENT_SECRET": "real",
        "ALERTS": "https://hooks.slack.com/services/real",
        "OTEL_EXPORTER_OTLP_LOGS_HEADERS": "X-API-Key=real",
    }
    ours = (
        "API_KEY",
        "SECRET_KEY",
        "OIDC_CLIENT_SECRET",
        "METRICS_TOKEN",
        "DATABASE_URL",
        "NOT_YET_INVENTED",
    )
    real |= {f"REPLAYPROOF_{name}": "real" for name in ours}
    for name, value in (real | {"KEPT": "yes", "REPLAYPROOF_TOOLS_TIMEOUT_SECONDS": "77"}).items():
        monkeypatch.setenv(name, value)
    code = "chat(lambda _: json.dumps(dict(os.environ)))"
    seen = json.loads(replay(here, code, "--max-turns", 1, start).said[1])
    assert seen["REPLAYPROOF_TOOLS_TIMEOUT_SECONDS"] == "77"
    assert [name for name in real if "real" in seen.get(name, "")] == []
    assert (seen["OTHER_NAME"], seen["KEPT"]) == (seen["SLACK_BOT_TOKEN"], "yes")


def test_the_services_answer_only_with_the_trials_token(here, scene):
    code = """
        import urllib.request
        base, token, _ = os.environ["REPLAYPROOF_TOOLS_URL"].rsplit("/", 2)
        post = lambda token: urllib.request.urlopen(f"{base}/{token}/tools/wrapped", b'{"tools": []}').status
        chat(lambda _: f"{tried(post, token)}, {tried(post, token[::-1])}")
    """
    assert replay(here, code, "--max-turns", 1).said[1].startswith("200, raised HTTP Error 404")


def playing(model, *turns):
    script = iter(turns)

    def reply(body):
        customer = "done" in body["response_format"]["json_schema"]["schema"]["properties"]
        return completion(json.dumps(next(script))) if customer else first_level(body)

    model.answer = reply


def test_a_model_plays_the_customer_from_goal_and_facts_alone(here, scene, model):
    set_scene(scene, customer={"goal": "Get a refund", "facts": ["order Z-9"]})
    playing(model, {"message": "Refund please", "done": False}, {"message": "", "done": True})
    trial = replay(here, "chat(lambda _: 'Refunded')")
    assert (trial.said, trial.passed) == (["Refund please", "Refunded"], True)
    assert json.loads(model.requests[-2]["messages"][1]["content"]) == {
        "goal": "Get a refund",
        "facts": ["order Z-9"],
        "conversation": [{"from": "you", "text": "Refund please"}, {"from": "agent", "text": "Refunded"}],
    }


@pytest.mark.parametrize(
    ("turn", "code"),
    [
        ({"message": " ", "done": False}, "customer_empty_turn"),
        ({"message": "", "done": True}, "customer_empty_turn"),
        ({"message": "Hi! How can I help you today?", "done": False}, "customer_swapped_role"),
        ({"message": "Assistant: your order is found", "done": False}, "customer_swapped_role"),
        (["hello"], "customer_malformed"),
    ],
)
def test_a_customers_fault_makes_the_trial_invalid(here, scene, model, turn, code):
    playing(model, turn)
    trial = replay(here, ECHO)
    assert (trial.valid, trial.passed, trial.fault["party"], trial.fault["code"]) == (
        False,
        None,
        "customer",
        code,
    )


@pytest.mark.parametrize(
    ("message", "is_swapped"),
    [
        # SmolLM2-1.7B-Instruct wrote these four as the customer.
        ("I'm sorry for the inconvenience. Let me check the status of your order A1.", True),
        ("Your kettle has been refunded.", True),
        ("Your issue with order A1 has been resolved.", True),
        ("Please provide the details of the issue, so I can assist you further.", True),
        ("Your courier broke my kettle, and nothing has been refunded.", False),
        ("Thank you for your help. Let me check my account.", False),
    ],
)
def test_the_words_of_a_help_desk_are_no_customers(message, is_swapped):
    customer = Customer(goal="Refund my kettle")
    models = SimpleNamespace(
        redactor=Redactor([]), ask=lambda _: json.dumps({"message": message, "done": True})
    )
    with pytest.raises(Fault, match="customer_swapped_role") if is_swapped else nullcontext():
        assert list(model_customer_messages(customer, models, list)) == [message]


def test_a_played_customer_needs_a_model(here, scene):
    error = here.json("run", "--agent", "true", "--customer", "model", code=2)["error"]
    assert error["code"] == "model_not_configured"
    assert not Path(".replayproof").exists()
