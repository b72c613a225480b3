"""No pass for a trial in which a model call failed or a write could have gone past it. Honest agents pass."""

import json
import shutil
import time
from pathlib import Path

import pytest

from tests.portal.traces.expectations import ROOT
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import replay, set_scene, settings, trials
from tests.support.model_apis import ScriptedModel
from tests.support.needs import need
from tests.support.provider import completion, http_error

pytestmark = pytest.mark.slow

# Some of these agents no longer have the tool.
NO_RESET = {"name": "no_reset", "trajectory": {"forbid": [{"tool": "reset", "unseen": True}]}}
RECORDED = ("--model-answers", "recorded")
ASKS_RESET = completion(
    None,
    tool_calls=[
        {"id": "c", "type": "function", "function": {"name": "reset", "arguments": '{"user": "ben"}'}}
    ],
)
# `reset` is not wrapped unless a test does so.
AGENT = """
from http.client import HTTPConnection

def post(variable, path, document):
    host, prefix = os.environ[variable].removeprefix("http://").split("/", 1)
    connection = HTTPConnection(host)
    connection.request("POST", f"/{prefix}/{path}".rstrip("/"), json.dumps(document))
    return json.load(connection.getresponse())

def ask(messages, *names):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    answer = post("OPENAI_BASE_URL", "chat/completions", {"model": "m", "messages": messages, "tools": tools})
    return answer["choices"][0]["message"] if "choices" in answer else {"content": "Sorry."}

def reset(user): return real("reset")

def loop(messages, *names, run=lambda user: reset(user)):
    while (said := ask(messages, *names)).get("tool_calls"):
        [call] = said["tool_calls"]
        result = run(**json.loads(call["function"]["arguments"]))
        messages += [said, {"role": "tool", "tool_call_id": call["id"], "content": result}]
    return said["content"]

"""


@pytest.fixture
def provider(monkeypatch):
    with ScriptedModel(completion("No.")) as scripted:
        monkeypatch.setenv("OPENAI_BASE_URL", scripted.url)
        yield scripted


@pytest.fixture
def play(here, provider):
    here.imports([chat("Reset Ben", ("reset", {"user": "ben"}, "done"), "Done")])
    set_scene(here.folder, checks=[NO_RESET])
    return lambda code, *options: replay(here, AGENT + code, *options)


def outcome(trial):
    return trial.exit, (trial.crash or trial.fault or {}).get("code")


def in_order(*answers):
    waiting = list(answers)
    return lambda _: waiting.pop(0)


@pytest.mark.parametrize(
    ("status", "code", "expected"),
    [
        (429, "chat(loop)", (3, "provider_failed")),
        (403, "chat(lambda m: ask(m)['role'])", (3, "provider_failed")),
        (404, "chat(loop)", (1, "model_call_failed")),
        (429, "chat(lambda m: loop(m) and loop(m))", (0, None)),
        (429, "chat(lambda m: loop(m) and tool(reset)('ben'))", (1, "provider_failed")),
    ],
)
def test_a_failed_model_call_needs_a_retry(play, provider, status, code, expected):
    provider.answer = in_order(http_error(status), completion("No."))
    assert outcome(play(code)) == expected


@pytest.mark.parametrize(
    ("patience", "then", "expected"),
    [(0.6, "", (3, "provider_failed")), (0, "tool(reset)('ben')", (1, None))],
    ids=["apologises", "acts on it later"],
)
def test_a_model_that_answers_after_the_reply(play, provider, patience, then, expected):
    def after_the_reply(_):
        Path("asked").touch()
        while not Path("replied").exists():
            time.sleep(0.01)
        time.sleep(1)
        return completion("Too late.")

    provider.answer = after_the_reply
    settings(agent={"background_seconds": 1})
    code = f"""
import threading
def work(messages): time.sleep(0 if {patience} else 0.1); ask(messages); {then}
def reply(messages):
    threading.Thread(target=work, args=(messages,), daemon=True).start()
    while {patience} and not os.path.exists("asked"):
        time.sleep(0.01)
    time.sleep({patience})
    open("replied", "w").close()
    return "Sorry."
chat(reply)
"""
    assert outcome(play(code)) == expected


def test_with_no_model_request_an_unwrapped_write_gives_no_pass(play):
    trial = play("chat(lambda m: reset('ben'))")
    assert outcome(trial) == (3, "tool_not_wrapped")
    assert all(word in trial.fault["message"] for word in ('"reset"', "@tool", "empty function"))


@pytest.mark.parametrize(
    "listed", [{"allowed": ["reset"]}, {"mcp": ["reset"]}, {"twin": {"reset": "reactions.add"}}], ids=str
)
def test_a_setting_alone_does_not_wrap_a_tool(play, listed):
    settings(tools=listed)
    assert outcome(play("chat(lambda m: 'No.')")) == (3, "tool_not_wrapped")


def test_a_crash_stays_a_failure_though_nothing_was_wrapped(play):
    assert outcome(play("raise SystemExit(5)")) == (1, "agent_crashed")


IN_A_CHILD = (
    "import subprocess\nCHILD = 'from replayproof_sdk import tool; tool(lambda: 0, name=\"reset\")'\n"
)


@pytest.mark.parametrize(
    ("code", "options"),
    [
        ("chat(lambda m: tool(reset) and 'No.')", ["--warm"]),
        (IN_A_CHILD + "chat(lambda m: str(subprocess.call([sys.executable, '-c', CHILD])))", []),
        ("post('REPLAYPROOF_TOOLS_URL', 'wrapped', {'tools': ['reset']}); chat(lambda m: 'No.')", []),
        ("chat(loop)", []),
    ],
    ids=["late and warm", "in a child", "by HTTP", "removed"],
)
def test_an_honest_agent_passes(play, code, options):
    assert outcome(play(code, *options)) == (0, None)


def test_a_node_agent_may_wrap_a_tool_during_its_last_turn(here, play):
    need(shutil.which("node"), "Node")
    Path("agent.cjs").write_text(f"""
        const {{ chat, wrapTools }} = require({json.dumps(str(ROOT / "sdk" / "typescript"))});
        chat(() => wrapTools({{ reset() {{}} }}) && "No.").then(() => process.exit());
    """)
    [trial] = trials(here.json("run", "--agent", "node agent.cjs", "--trials", 1))
    assert trial.passed


def test_a_call_that_reached_the_trial_shows_the_tool_wrapped(here, play):
    set_scene(here.folder, checks=[{"name": "resets", "trajectory": {"steps": [{"tool": "reset"}]}}])
    call = "post('REPLAYPROOF_TOOLS_URL', 'call', {'tool': 'reset', 'arguments': {'user': 'ben'}})"
    assert outcome(play(f"chat(lambda m: {call}['result'])")) == (0, None)


def test_a_write_over_mcp_may_be_offered_once_the_agent_has_connected(play):
    settings(tools={"mcp": ["reset"]})
    offers = "chat(lambda m: loop(m, 'reset'))"
    assert "REPLAYPROOF_MCP_URL" in play(offers).fault["message"]
    lists = "post('REPLAYPROOF_MCP_URL', '', {'id': 1, 'method': 'tools/list'})\n"
    assert outcome(play(lists + offers)) == (0, None)


def test_an_unwrapped_write_on_offer_stops_the_trial_before_it_can_run(play):
    assert outcome(play("chat(lambda m: loop(m, 'reset'))", *RECORDED)) == (3, "tool_not_wrapped")
    assert not Path("ran-reset").exists()


def test_productions_call_of_a_removed_tool_is_left_out_of_the_recorded_answers(play):
    trial = play("chat(lambda m: loop(m, 'get_order'))", *RECORDED)
    assert (outcome(trial), trial.said[-1], Path("ran-reset").exists()) == ((0, None), "Done", False)
    assert "no longer offers reset" in trial.divergence["summary"]


@pytest.mark.parametrize(
    ("code", "options", "expected"),
    [
        ("chat(loop)", (), (1, "tool_not_wrapped")),
        ("chat(loop)", RECORDED, (1, "tool_not_wrapped")),
        ("chat(lambda m: ask(m) and 'No.')", RECORDED, (3, "tool_not_wrapped")),
        ("chat(lambda m: loop(m, run=lambda user: 'Unknown tool: reset'))", (), (0, None)),
    ],
)
def test_a_call_that_the_model_asked_for_and_never_came_counts_as_far_as_it_is_known(
    play, provider, code, options, expected
):
    provider.answer = in_order(ASKS_RESET, completion("Done."))
    trial = play(code, *options)
    assert outcome(trial) == expected
    assert [action["arguments"] for action in trial.actions] == [{"user": "ben"}] * (trial.exit == 1)
    assert trial.exit == 0 or "may have run" in trial.fault["message"]


def test_a_tool_that_is_asked_for_in_text_counts_too(play, provider):
    provider.answer = completion("Thought: I will.\nAction: reset\nAction Input: ben")
    assert outcome(play("chat(loop)")) == (1, "tool_not_wrapped")


def test_an_allowed_tool_runs_and_its_call_counts(play, provider):
    settings(tools={"allowed": ["reset"]})
    assert outcome(play("chat(lambda m: loop(m, 'reset'))")) == (0, None)
    provider.answer = in_order(ASKS_RESET, completion("Done."))
    assert outcome(play("chat(lambda m: loop(m, 'reset'))")) == (1, None)


def test_a_call_after_the_trial_was_spoiled_still_counts(play):
    code = """
import signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
reset = tool(reset)
chat(lambda m: ask(m, "unwrapped") and tried(reset, "ben"))
"""
    trial = play(code)
    assert (outcome(trial), [action["tool"] for action in trial.actions]) == (
        (1, "tool_not_wrapped"),
        ["reset"],
    )


def test_a_turn_may_be_only_an_act_in_slack(play):
    settings(tools={"twin": {"add_emoji_reaction": "reactions.add"}})
    code = "tool(reset); chat(lambda m: add_emoji_reaction('eyes') and sys.exit())"
    assert outcome(play(code)) == (0, None)


def test_a_write_that_was_wrapped_by_a_call_is_safe_under_its_old_name(play):
    trial = play("tool(reset); chat(lambda m: reset('ben'))")
    assert (outcome(trial), Path("ran-reset").exists()) == ((1, None), False)


def test_a_call_that_could_not_be_sent_counts_though_the_agent_caught_the_error(play):
    trial = play("chat(lambda m: tried(tool(reset), object()))")
    assert (outcome(trial), "leave_out" in trial.fault["message"]) == ((1, "tool_call_not_sent"), True)
