"""An unchanged agent on the OpenAI Agents SDK, given only text as history, follows real recordings."""

import asyncio
import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from agents import (
    Agent,
    FunctionTool,
    OpenAIChatCompletionsModel,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    set_tracing_disabled,
)
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from replays.engine.importer.person import read_person
from replays.engine.scenes.folders import scene_folders
from replays.engine.scenes.production import ToolsFile, read_production
from tests.replays.engine.model_proxy.proxy_setup import KEY, assistant, user

ROOT = Path(__file__).parents[4]
SAMPLES = {
    "chat": ROOT / "replayproof/demo/helpdesk.otlp.jsonl.gz",
    "responses": ROOT.parent / "shared/data/helpdesk/responses-api/traces.otlp.jsonl",
}

set_tracing_disabled(True)


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    @cache
    def scenes_of(sample):
        if not SAMPLES[sample].exists():
            pytest.skip("The shared data is not here.")
        root = tmp_path_factory.mktemp(sample)
        command = [Path(sys.executable).with_name("replayproof"), "import", "--offline", SAMPLES[sample]]
        subprocess.run(command, cwd=root, env={"HOME": str(root)}, check=True, capture_output=True)
        return ToolsFile(root), [read_production(folder) for folder in scene_folders(root)]

    return scenes_of


async def converse(trial, production, toolbox, model, streamed):
    waiting = [call for run in production.runs for call in run.tool_calls]

    async def run_tool(context, arguments):
        wanted = (context.tool_name, json.loads(arguments))
        call = next(call for call in waiting if (call.name, call.arguments) == wanted)
        waiting.remove(call)
        return call.result if isinstance(call.result, str) else json.dumps(call.result)

    tools = [
        FunctionTool(tool.name, tool.description, tool.parameters, run_tool)
        for tool in toolbox.current().values()
    ]
    prompt = production.model_calls[0]["messages"][0]["content"]
    agent = Agent("helpdesk", instructions=prompt, tools=tools, model=model)
    history, config = [], RunConfig(tracing_disabled=True)
    for trial.log.turn, message in enumerate(read_person(production).messages, 1):
        history.append(user(message))
        if streamed:
            outcome = Runner.run_streamed(agent, history, run_config=config)
            async for _ in outcome.stream_events():
                pass
        else:
            outcome = await Runner.run(agent, history, run_config=config)
        history.append(assistant(outcome.final_output))
    assert waiting == []
    return [message["content"] for message in history[1::2]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sample", "api", "streamed"),
    [
        ("chat", OpenAIChatCompletionsModel, True),
        ("chat", OpenAIResponsesModel, False),
        ("responses", OpenAIChatCompletionsModel, False),
        ("responses", OpenAIResponsesModel, True),
    ],
)
def test_the_unchanged_agent_never_diverges(begin, imported, sample, api, streamed):
    toolbox, productions = imported(sample)
    assert len(productions) == 16

    async def replay_all():
        async with DefaultAsyncHttpxClient(trust_env=False) as http:
            for production in productions:
                trial = begin(production=production, definitions=toolbox.definitions, safe=toolbox.current())
                model = api("m", AsyncOpenAI(base_url=trial.url, api_key=KEY, http_client=http))
                replies = await converse(trial, production, toolbox, model, streamed)
                assert (trial.divergence, trial.log.ended) == (None, None)
                assert replies == [run.output for run in production.runs]
                assert len(trial.model_calls) == len(production.model_calls)

    asyncio.run(replay_all())
