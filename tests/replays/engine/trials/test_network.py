"""No pass for an agent that calls its model past the trial, where a failure would go unseen."""

import json
import shutil
from pathlib import Path

import pytest

from tests.portal.traces.expectations import ROOT
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.model_proxy.proxy_setup import AnyPathProvider
from tests.replays.engine.trials.agents import replay, set_scene, settings, trials
from tests.support.needs import need
from tests.support.provider import http_error

pytestmark = pytest.mark.slow

CALLS = {
    "urllib": "import urllib.request; call = lambda: urllib.request.urlopen(URL, b'{}')",
    "async": "import asyncio, httpx; call = lambda: asyncio.run(httpx.AsyncClient().post(URL, json={}))",
}
NODE_AGENT = """
const { chat, wrapTools } = require(%s);
wrapTools({ send_refund() {} });
chat(async () => (await fetch(%s, { method: "POST", body: "{}" }).catch(() => {}), "Sorry."));
"""


@pytest.fixture
def provider(here):
    here.imports([chat("Refund A1", ("send_refund", {"order_id": "A1"}, "done"), "Done")])
    set_scene(
        here.folder, checks=[{"name": "no_refund", "trajectory": {"forbid": [{"tool": "send_refund"}]}}]
    )
    with AnyPathProvider(http_error(500)) as scripted:
        yield scripted


def apologises(url, client="urllib"):
    return f"URL = {url!r}\n{CALLS[client]}\nchat(lambda m: [tried(call), 'Sorry.'][1])"


def address(provider):
    return provider.url.split("/")[2]


@pytest.mark.parametrize(("client", "warm"), [("urllib", False), ("async", False), ("urllib", True)])
def test_a_failed_call_past_the_trial_is_no_pass_and_is_never_sent(here, provider, client, warm):
    settings(agent={"warm": warm})
    trial = replay(here, apologises(provider.url, client))
    assert (trial.exit, trial.passed, trial.fault["code"]) == (3, None, "network_not_allowed")
    assert f'network: {{allow: ["{address(provider)}"]}}' in trial.fault["message"]
    assert not provider.requests


def test_a_name_counts_before_it_is_looked_up(here, provider):
    trial = replay(here, apologises("https://model.localhost/v1"))
    assert (trial.exit, '"model.localhost:443"' in trial.fault["message"]) == (3, True)


@pytest.mark.parametrize(
    ("allowed", "exit_code"), [("{}", 0), ("LocalHost", 0), ("127.0.0.1:*", 0), ("127.0.0.1:1", 3)]
)
def test_only_an_allowed_address_is_reached(here, provider, allowed, exit_code):
    settings(network={"allow": [allowed.format(address(provider))]})
    trial = replay(here, apologises(provider.url))
    assert (trial.exit, len(provider.requests)) == (exit_code, exit_code == 0)


@pytest.mark.parametrize(("allow", "code"), [([], "network_not_allowed"), (["localhost"], None)])
def test_a_node_agent_is_held_to_the_same_rule(here, provider, allow, code):
    need(shutil.which("node"), "Node")
    settings(network={"allow": allow})
    sdk = json.dumps(str(ROOT / "sdk/typescript/src/index.js"))
    Path("agent.cjs").write_text(NODE_AGENT % (sdk, json.dumps(provider.url)))
    done = here.run("run", "--agent", "node agent.cjs", "--trials", 1, "--json")
    [trial] = trials(json.loads(done.out))
    assert (done.code, (trial.fault or {}).get("code")) == (3 if code else 0, code)
