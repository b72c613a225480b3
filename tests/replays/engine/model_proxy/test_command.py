"""Live calls through `replayproof run`, to the scripted provider."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.replays.engine.importer.conftest import here  # noqa: F401
from tests.replays.engine.model_proxy.proxy_setup import FIRST_TURN, KEY, SYSTEM
from tests.replays.engine.trials.agents import settings, trials
from tests.support.provider import http_error

COMMAND = shlex.join([sys.executable, str(Path(__file__).with_name("tool_loop.py"))])


@pytest.fixture
def run(here, provider, monkeypatch):  # noqa: F811
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    Path("chats.json").write_text(json.dumps([{"messages": FIRST_TURN}]))
    Path("agent.json").write_text(json.dumps({"prompt": SYSTEM["content"], "tools": ["lookup"]}))
    assert here.run("import", "--offline", "chats.json").code == 0
    price = {"input_per_million": 0, "output_per_million": 1000, "max_output_tokens": 10}
    settings(agent={"command": COMMAND}, prices={"gpt-4o": price})

    def live(*options):
        done = here.run("run", "--model-answers", "live", "--json", *options)
        assert done.code == 3, done
        return json.loads(done.out)

    return live


# Each call may cost $0.01, and does cost $0.005.
@pytest.mark.parametrize(
    ("limit", "code"),
    [(("--max-model-calls", 3), "model_call_limit"), (("--max-cost", "0.02"), "cost_limit")],
)
def test_a_limit_stops_the_replay(run, provider, limit, code):
    record = json.loads(Path(run("--trials", 8, *limit)["folder"], "run.json").read_text())
    assert (record["stopped"]["code"], record["model_calls"], record["cost_usd"]) == (code, 3, 0.015)
    assert len(provider.requests) == 3


def test_a_crash_after_the_provider_failed_is_not_the_agents(run, provider):
    provider.answer = http_error(503)
    [trial] = trials(run("--trials", 1))
    assert (trial.valid, trial.fault["code"], trial.crash) == (False, "provider_failed", None)
