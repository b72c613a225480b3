"""Puts one trial's services together."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from replays.engine.answers.attempts import Attempts
from replays.engine.answers.proxy import ModelProxy
from replays.engine.scenes.toolbox import define
from replays.engine.slack.twin import SlackTwin
from replays.engine.tools.ladder import Ladder, ToolRules
from replays.engine.tools.mcp import McpService
from replays.engine.tools.service import ToolService
from replays.engine.tools.simulating import Simulator
from replays.engine.tools.wrapped import WrappedTools
from replays.engine.trials.case import Case
from replays.engine.trials.stage import Stage
from replays.engine.world.environment import with_dummy_tokens
from replays.engine.world.inbox import Inbox
from replays.engine.world.log import TrialLog
from replays.engine.world.server import TrialServer


@dataclass(frozen=True, slots=True)
class World:
    log: TrialLog
    twin: SlackTwin
    inbox: Inbox
    tools: ToolService
    wrapped: WrappedTools
    attempts: Attempts
    environment: dict[str, str]


@contextmanager
def open_world(stage: Stage, case: Case, log: TrialLog) -> Iterator[World]:
    scene, settings = case.scene, stage.settings
    with TrialServer(log) as server:
        twin = SlackTwin(log, scene.user_id, f"{server.url}/slack")
        persistent = (settings.agent.input or scene.agent.input) == "persistent"
        inbox = Inbox(log, twin, scene.user_id, persistent=persistent, has_customer=bool(scene.customer))
        simulator = Simulator(log, stage.models, case.definitions, case.own, case.examples)
        ladder = Ladder(ToolRules(scene, settings.tools), case.own, case.examples, twin, simulator)
        wrapped = WrappedTools(log, ladder.rules)
        tools = ToolService(log, ladder, inbox, wrapped)
        served = [case.definitions.get(name) or define(name) for name in settings.tools.mcp or ()]
        proxy = ModelProxy(
            log,
            f"{server.url}/v1",
            settings.run.model_answers,
            case.recording,
            stage.upstream,
            stage.spending,
            wrapped,
        )
        server.services = {
            "tools": tools,
            "slack": twin,
            "v1": proxy,
            "mcp": McpService(
                served,
                tools.call_by_mcp,
                note_client=wrapped.note_mcp_client,
                note_refused=tools.note_refused,
            ),
        }
        addresses = {
            "REPLAYPROOF_TOOLS_URL": f"{server.url}/tools",
            "REPLAYPROOF_MCP_URL": f"{server.url}/mcp",
        }
        environment = with_dummy_tokens(stage.environment, twin.environment) | proxy.environment | addresses
        yield World(log, twin, inbox, tools, wrapped, proxy.attempts, environment)
