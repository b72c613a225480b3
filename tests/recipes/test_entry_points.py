"""The other forms of entry point that `init` writes, each run by its real framework."""

import pytest

from tests.recipes.project import NAMES, RecipeProject
from tests.replays.engine.importer.workspace import edit

pytestmark = pytest.mark.slow

NEEDS_APPROVAL = {
    "langgraph": [
        (
            "from langchain_a",
            "from langchain.agents.middleware import HumanInTheLoopMiddleware\nfrom langchain_a",
        ),
        (
            "    checkpointer=",
            "    middleware=[HumanInTheLoopMiddleware({'refund': True})],\n    checkpointer=",
        ),
    ],
    "pydantic-ai": [
        ("import Agent", "import Agent, DeferredToolRequests"),
        ("instructions=", "output_type=[str, DeferredToolRequests], instructions="),
        (
            "_plain\n@replayproof_sdk.tool\ndef refund",
            "_plain(requires_approval=True)\n@replayproof_sdk.tool\ndef refund",
        ),
    ],
    "openai-agents": [
        (
            "_tool\n@replayproof_sdk.tool\ndef refund",
            "_tool(needs_approval=True)\n@replayproof_sdk.tool\ndef refund",
        )
    ],
    "google-adk": [
        ("import Agent", "import Agent\nfrom google.adk.tools import FunctionTool"),
        ("refund]", "FunctionTool(refund, require_confirmation=True)]"),
    ],
    "vercel-ai": [("refund: tool({", "refund: tool({ needsApproval: true,")],
}
# Production runs the entry point too, with these in place of the SDK. Its person approves everything.
PYTHON_PRODUCTION = """
import asyncio, contextlib, inspect, sys
# Outside a trace of the app's own, OpenInference drops what the Agents SDK does after a pause.
turn = sys.modules["agents"].trace if "agents" in sys.modules else contextlib.nullcontext
conversation_id = lambda: "production"
approved = lambda *_: True
resume_value = lambda _: {"decisions": [{"type": "approve"}]}
def chat(reply):
    async def converse():
        for line in sys.stdin:
            with turn("turn"):
                if inspect.isawaitable(answer := reply([{"content": line.strip(), "user": "ana"}])):
                    await answer
    asyncio.run(converse())
"""
NODE_PRODUCTION = """
const approved = async () => true;
async function chat(reply) {
  for await (const content of createInterface({ input: process.stdin })) await reply([{ content }]);
  await provider.shutdown();
}
"""
# Where each app has set up its tracing, and its own conversation begins.
CONVERSATION = {
    "langgraph": "config = ",
    "pydantic-ai": "history = ",
    "openai-agents": "session = ",
    "google-adk": "async def main",
    "vercel-ai": "const messages",
}


def replayed_refunds(project):
    project.add_check()
    report, _ = project.replay("--model-answers", "recorded", code=1)
    (test,) = report["tests"]
    assert (test["valid"], test["crashes"], test["divergences"]) == (1, [], [])
    assert project.real_refunds == ["A1", "A1"]
    return [write["repeat"] for write in test["writes"]]


@pytest.mark.parametrize("name", NAMES)
def test_a_pause_for_approval_is_resumed(name, tmp_path):
    project = RecipeProject(name, tmp_path)
    project.apply("wrap.patch")
    for old, new in NEEDS_APPROVAL[name]:
        edit(project.agent, old, new)
    entry_point = (tmp_path / project.replayproof("init")["entry_point"]).read_text()
    app = tmp_path / project.app[-1]
    own = [line for line in entry_point.splitlines() if "replayproof" not in line and "{ agent }" not in line]
    in_production = NODE_PRODUCTION if name == "vercel-ai" else PYTHON_PRODUCTION
    app.write_text(app.read_text().partition(CONVERSATION[name])[0] + in_production + "\n".join(own))
    imported = project.record()
    assert (imported["conversations"], imported["tool_calls"]) == (1, 3)
    assert replayed_refunds(project) == [1, 2]


def test_a_graph_with_an_async_tool_and_no_checkpointer(tmp_path):
    project = RecipeProject("langgraph", tmp_path)
    project.record()
    project.apply("wrap.patch")
    edit(project.agent, "def refund", "async def refund")
    edit(project.agent, "checkpointer=InMemorySaver(),", "")
    project.replayproof("init")
    assert replayed_refunds(project) == [1, 2]


def test_a_graph_that_is_left_at_a_breakpoint_does_not_pass(tmp_path):
    project = RecipeProject("langgraph", tmp_path)
    project.record()
    project.apply("wrap.patch")
    edit(project.agent, "checkpointer=", "interrupt_before=['tools'], checkpointer=")
    project.replayproof("init")
    report, _ = project.replay("--model-answers", "recorded", code=1)
    assert "stopped at a breakpoint" in str(report["tests"][0]["crashes"])


def test_an_agent_from_a_function_whose_app_stays_with_the_last_agent(tmp_path):
    project = RecipeProject("openai-agents", tmp_path)
    project.record()
    project.apply("wrap.patch")
    edit(project.agent, "agent = Agent(", "def build():\n    return Agent(")
    edit(tmp_path / "app.py", ".final_output", ".last_agent")
    assert project.replayproof("init")["agent"] == "agent.py:build"
    assert "agent = result.last_agent" in (tmp_path / "replay_agent.py").read_text()
    assert replayed_refunds(project) == [1, 2]


def test_a_javascript_function_that_streams(tmp_path):
    project = RecipeProject("vercel-ai", tmp_path)
    project.record()
    project.apply("wrap.patch")
    edit(project.agent, "ToolLoopAgent, tool", "stepCountIs, streamText, tool")
    function = "export const answer = (messages) => streamText({\n  messages, stopWhen: stepCountIs(5),"
    edit(project.agent, "export const agent = new ToolLoopAgent({", function)
    edit(project.agent, "instructions:", "system:")
    project.agent.rename(tmp_path / "agent.js")
    assert project.replayproof("init")["command"] == "node replay_agent.mjs"
    assert replayed_refunds(project) == [1, 2]
