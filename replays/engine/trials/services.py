"""Opens all that one trial serves to its agent."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from replays.engine.agent.launcher import TOOLS_URL, with_dummy_tokens
from replays.engine.agent.supervisor import AgentProcess, ExitHandlers
from replays.engine.fault_trials.injector import FaultInjector
from replays.engine.model_proxy.history import HistoryCheck
from replays.engine.model_proxy.live import LiveCallTracker
from replays.engine.model_proxy.proxy import ModelProxy
from replays.engine.scenes.production import define_tool
from replays.engine.slack.twin import SlackTwin
from replays.engine.tools.inbox import ChatInbox
from replays.engine.tools.mcp import McpService
from replays.engine.tools.service import ToolService
from replays.engine.tools.wrapped import WrappedTools
from replays.engine.trial_server.log import TrialLog
from replays.engine.trial_server.server import TrialServer
from replays.engine.trials.context import ReplayContext
from replays.engine.trials.loaded_scenes import LoadedScene


@dataclass(frozen=True, slots=True)
class TrialServices:
    log: TrialLog
    twin: SlackTwin
    inbox: ChatInbox
    tools: ToolService
    wrapped: WrappedTools
    live_calls: LiveCallTracker
    history: HistoryCheck
    environment: dict[str, str]
    # Takes the environment, the file for the output, and what to call when the agent exits.
    start_agent: Callable[[dict[str, str], Path, ExitHandlers], AgentProcess]


@contextmanager
def open_trial_services(
    context: ReplayContext, loaded: LoadedScene, log: TrialLog
) -> Iterator[TrialServices]:
    scene, settings = loaded.scene, context.settings
    with TrialServer(log) as server:
        twin = SlackTwin(log, scene.user_id, f"{server.url}/slack", settings.agent.slack_events or ())
        inbox = ChatInbox(log, twin, loaded, settings.agent)
        answerer = loaded.tool_answerer(log, settings.tools, twin, context.models)
        wrapped = WrappedTools(log, answerer.rules)
        injector = FaultInjector(loaded.injected, log, answerer, loaded.own) if loaded.injected else None
        mcp_wait_seconds = min(settings.agent.mcp_wait_seconds, settings.agent.turn_timeout_seconds / 2)
        tools = ToolService(log, answerer, inbox, wrapped, injector, mcp_wait_seconds)
        served = [loaded.definitions.get(name) or define_tool(name) for name in settings.tools.mcp or ()]
        proxy = ModelProxy(
            log,
            server.url,
            settings.run.model_answers,
            loaded.recording,
            context.upstream,
            context.spending,
            wrapped,
        )
        mcp = McpService(
            served, tools.call_by_mcp, track_request=tools.track_mcp_request, log_refused=tools.log_refused
        )
        server.services = {"tools": tools, "slack": twin, "mcp": mcp, **proxy.services}
        addresses = {
            TOOLS_URL: f"{server.url}/tools",
            "REPLAYPROOF_MCP_URL": f"{server.url}/mcp",
        }
        environment = with_dummy_tokens(context.environment, twin.environment) | proxy.environment | addresses
        guard = context.seal.guard(log, server.port) if context.seal else None
        start_agent = partial(context.launcher.start, guard=guard)
        try:
            yield TrialServices(
                log, twin, inbox, tools, wrapped, proxy.live_calls, proxy.history, environment, start_agent
            )
        finally:
            if context.seal and guard:
                context.seal.conclude(guard)
