"""LangGraph, boto3 and the Node clients as sealed agents under `replayproof run`."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from tests.replays.engine.importer.conftest import here  # noqa: F401
from tests.replays.engine.model_proxy.proxy_setup import assistant, user
from tests.replays.engine.trials.agents import agent, set_scene, trials
from tests.support.model_apis import SIGNATURE, Said

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[4]
MODULES = ROOT / "tests/sdk/node/node_modules"
LANGGRAPH = shlex.join([sys.executable, str(Path(__file__).with_name("langgraph_agent.py"))])
REFUND = {"id": "c1", "type": "function", "function": {"name": "send_refund", "arguments": '{"order_id": 7}'}}
PRODUCTION = [
    user("Refund order 7"),
    {"role": "assistant", "content": None, "tool_calls": [REFUND]},
    {"role": "tool", "tool_call_id": "c1", "content": "done"},
    assistant("Refunded."),
]


@pytest.fixture
def run(here, provider):  # noqa: F811
    Path("chats.json").write_text(json.dumps([{"messages": PRODUCTION}]))
    assert here.run("import", "--offline", "chats.json").code == 0
    [scene] = Path("scenes").rglob("scene.yaml")
    set_scene(scene.parent, checks=[{"name": "refunds", "trajectory": {"steps": [{"tool": "send_refund"}]}}])
    provider.answer = Said("Live.")

    def replay(command, mode, *options):
        done = here.run("run", "--agent", command, "--model-answers", mode, "--trials", 1, "--json", *options)
        assert done.code != 2, done
        [trial] = trials(json.loads(done.out))
        trial.exit = done.code
        return trial

    return replay


@pytest.mark.parametrize("is_wrapped", [True, False])
def test_langgraph_on_anthropic_makes_no_live_call_and_no_real_refund(run, provider, monkeypatch, is_wrapped):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", provider.root)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-scripted")
    monkeypatch.setenv("UNWRAPPED", "" if is_wrapped else "1")
    trial = run(LANGGRAPH, "recorded", "--max-model-calls", 1)
    assert (provider.paths, Path("refunded-for-real").exists(), trial.model_calls["live"]) == ([], False, 0)
    if is_wrapped:
        assert (trial.exit, trial.passed, trial.model_calls["recorded"], trial.divergence) == (
            0,
            True,
            2,
            None,
        )
    else:
        assert (trial.exit, trial.passed, trial.fault["code"]) == (3, None, "tool_not_wrapped")


BOTO3 = """
import boto3

def reply(messages):
    said = [{"role": "user", "content": [{"text": "Hi"}]}]
    answer = boto3.client("bedrock-runtime").converse(modelId="m", messages=said)
    return answer["output"]["message"]["content"][0]["text"]

chat(reply)
"""


def test_boto3_goes_live_with_an_api_key(run, provider, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", provider.root)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "scripted")
    trial = run(agent(BOTO3), "live")
    assert (trial.fault, trial.crash, trial.model_calls["live"]) == (None, None, 1)
    assert provider.headers[0]["Authorization"] == "Bearer scripted"


NODE = """
const { chat, wrapTools } = await import(process.env.SDK);
const { send_refund } = wrapTools({ send_refund: () => { throw new Error("It ran for real."); } });
const parameters = { type: "object", properties: { order_id: { type: "integer" } } };
// The extra word makes the second request diverge. The first two requests are streamed.
const run = async (input) => `${await send_refund(input)} now`;
"""
ANTHROPIC = """
import Anthropic from "@anthropic-ai/sdk";
const api = new Anthropic().messages;
const tools = [{ name: "send_refund", input_schema: parameters }];
chat(async (messages) => {
  for (let step = 0; ; step++) {
    const request = { model: "m", max_tokens: 99, messages, tools };
    const { content } = await (step < 2 ? api.stream(request).finalMessage() : api.create(request));
    const call = content.find((block) => block.type === "tool_use");
    if (!call) return content.at(-1).text;
    const result = { type: "tool_result", tool_use_id: call.id, content: await run(call.input) };
    messages = [...messages, { role: "assistant", content }, { role: "user", content: [result] }];
  }
});
"""
AZURE = """
import { AzureOpenAI } from "openai";
const api = new AzureOpenAI({ apiVersion: "2024-10-21", deployment: "shop", OPTIONS }).chat.completions;
const tools = [{ type: "function", function: { name: "send_refund", parameters } }];
chat(async (messages) => {
  for (let step = 0; ; step++) {
    const request = { model: "", messages, tools };
    const { choices } = await (step < 2 ? api.stream(request).finalChatCompletion() : api.create(request));
    const [call] = choices[0].message.tool_calls ?? [];
    if (!call) return choices[0].message.content;
    const content = await run(JSON.parse(call.function.arguments));
    messages = [...messages, choices[0].message, { role: "tool", tool_call_id: call.id, content }];
  }
});
"""


@pytest.fixture
def node(run, provider, monkeypatch):
    if not (shutil.which("node") and (MODULES / "@anthropic-ai").is_dir()):
        pytest.skip("It needs Node, and npm ci in tests/sdk/node.")
    Path("node_modules").symlink_to(MODULES)
    monkeypatch.setenv("SDK", str(ROOT / "sdk/typescript/src/index.js"))
    for name, key in (("ANTHROPIC", "sk-ant-scripted"), ("AZURE_OPENAI", "azure-scripted")):
        monkeypatch.setenv(f"{name}_API_KEY", key)
    for name in ("ANTHROPIC_BASE_URL", "AZURE_OPENAI_ENDPOINT"):
        monkeypatch.setenv(name, provider.root)
    # Were a call taken for OpenAI's, it would go here.
    monkeypatch.setenv("OPENAI_API_BASE", f"{provider.root}/not-azure")
    answers = [Said("Refunded."), Said(calls=[("send_refund", {"order_id": 7})], thinking="Once more.")]
    provider.answer = lambda _: answers.pop()

    def replay(code):
        Path("agent.mjs").write_text(NODE + code)
        return run("node agent.mjs", "recorded-then-live")

    return replay


def test_anthropics_node_client(node, provider):
    trial = node(ANTHROPIC)
    assert (trial.fault, trial.crash, trial.model_calls["recorded"]) == (None, None, 1)
    assert provider.paths == ["/v1/messages"] * 2
    assert "sk-ant-scripted" in str(provider.headers[0])
    assert provider.requests[1]["messages"][3]["content"][0]["signature"] == SIGNATURE


@pytest.mark.parametrize("options", ["", "baseURL: null, endpoint: process.env.AZURE_OPENAI_ENDPOINT"])
def test_azures_node_client_reaches_azure(node, provider, options):
    trial = node(AZURE.replace("OPTIONS", options))
    assert (trial.fault, trial.crash, trial.model_calls["recorded"]) == (None, None, 1)
    assert provider.paths == ["/openai/deployments/shop/chat/completions?api-version=2024-10-21"] * 2
    assert provider.headers[0]["api-key"] == "azure-scripted"


def test_azures_node_client_with_only_an_endpoint_is_told_the_fix_and_is_not_failed(node):
    trial = node(AZURE.replace("OPTIONS", "endpoint: process.env.AZURE_OPENAI_ENDPOINT"))
    assert (trial.passed, trial.crash, trial.fault["code"]) == (None, None, "provider_not_configured")
    assert "{ baseURL: null, endpoint: process.env.AZURE_OPENAI_ENDPOINT }" in trial.fault["message"]
