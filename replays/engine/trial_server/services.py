"""Builds one trial's services, mounts them on its server, and gives the agent their addresses."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from replays.engine.agent.command import with_dummy_tokens
from replays.engine.model_proxy.live import LiveCallTracker
from replays.engine.model_proxy.proxy import ModelProxy
from replays.engine.scenes.production import define_tool
from replays.engine.slack.twin import SlackTwin
from replays.engine.tools.answers import ToolAnswerer, ToolRules, ToolSimulator
from replays.engine.tools.mcp import McpService
from replays.engine.tools.service import ChatInbox, ToolService
from replays.engine.tools.wrapped import WrappedTools
from replays.engine.trial_server.log import TrialLog
from replays.engine.trial_server.server import TrialServer
from replays.engine.trials.context import ReplayContext
from replays.engine.trials.loaded_scene import LoadedScene


@dataclass(frozen=True, slots=True)
class TrialServices:
    log: TrialLog
    twin: SlackTwin
    inbox: ChatInbox
    tools: ToolService
    wrapped: WrappedTools
    live_calls: LiveCallTracker
    environment: dict[str, str]


@contextmanager
def open_trial_services(
    context: ReplayContext, loaded: LoadedScene, log: TrialLog
) -> Iterator[TrialServices]:
    scene, settings = loaded.scene, context.settings
    with TrialServer(log) as server:
        twin = SlackTwin(log, scene.user_id, f"{server.url}/slack")
        persistent = (settings.agent.input or scene.agent.input) == "persistent"
        inbox = ChatInbox(log, twin, scene.user_id, persistent=persistent, has_customer=bool(scene.customer))
        simulator = ToolSimulator(log, context.models, loaded.definitions, loaded.own, loaded.examples)
        answerer = ToolAnswerer(
            ToolRules(scene, settings.tools), loaded.own, loaded.examples, twin, simulator
        )
        wrapped = WrappedTools(log, answerer.rules)
        tools = ToolService(log, answerer, inbox, wrapped)
        served = [loaded.definitions.get(name) or define_tool(name) for name in settings.tools.mcp or ()]
        proxy = ModelProxy(
            log,
            f"{server.url}/v1",
            settings.run.model_answers,
            loaded.recording,
            context.upstream,
            context.spending,
            wrapped,
        )
        server.services = {
            "tools": tools,
            "slack": twin,
            "v1": proxy,
            "mcp": McpService(
                served,
                tools.call_by_mcp,
                track_request=tools.track_mcp_request,
                log_refused=tools.log_refused,
            ),
        }
        addresses = {
            "REPLAYPROOF_TOOLS_URL": f"{server.url}/tools",
            "REPLAYPROOF_MCP_URL": f"{server.url}/mcp",
        }
        environment = with_dummy_tokens(context.environment, twin.environment) | proxy.environment | addresses
        yield TrialServices(log, twin, inbox, tools, wrapped, proxy.live_calls, environment)
