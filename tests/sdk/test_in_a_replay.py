"""A Node agent and an MCP client, through `replayproof run` itself."""

import json
import shutil
from pathlib import Path

import pytest

from tests.portal.traces.expectations import ROOT
from tests.replays.engine.importer.conftest import here  # noqa: F401
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import replay, settings, trials
from tests.support.needs import need


@pytest.fixture
def workspace(here):  # noqa: F811
    here.imports([chat("Where is A-1", ("get_order", {"order_id": "A-1"}, "shipped"), "Shipped")])
    return here


@pytest.mark.slow
def test_a_node_agent_is_replayed(workspace):
    need(shutil.which("node"), "Node")
    Path("agent.cjs").write_text(f"""
        const {{ entry, wrapTools }} = require({json.dumps(str(ROOT / "sdk" / "typescript"))});
        const tools = wrapTools({{ get_order: () => "real" }}, {{ get_order: {{ defaults: {{ n: 1 }} }} }});
        entry(() => tools.get_order({{ order_id: "A-1" }}));
    """)
    done = workspace.run("run", "--agent", "node agent.cjs", "--trials", 1, "--json")
    [trial] = trials(json.loads(done.out))
    assert trial.answers == {"replayed": 1}
    assert [event["content"] for event in trial.events if event["kind"] == "message"][-1] == "shipped"


def test_an_mcp_client_is_replayed(workspace, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    settings(tools={"mcp": ["get_order"]})
    agent = """
        from mcp import Client

        async def answer(text):
            async with Client(os.environ["REPLAYPROOF_MCP_URL"]) as client:
                [listed] = (await client.list_tools()).tools
                return (await client.call_tool(listed.name, {"order_id": "A-1"})).content[0].text

        entry(answer)
    """
    trial = replay(workspace, agent)
    assert (trial.answers, trial.said[-1]) == ({"replayed": 1}, "shipped")
