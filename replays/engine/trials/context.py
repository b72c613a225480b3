"""What a replay prepares once for all its trials: the seal, the launcher, the models and the spending."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from replayproof.common.refusals import Refusal
from replays.engine.agent.launcher import Launcher, open_launcher, without_secrets
from replays.engine.model_client import ModelClient
from replays.engine.model_proxy.providers import without_withheld
from replays.engine.model_proxy.upstream import Upstream
from replays.engine.sealing.rules import NetworkRules
from replays.engine.sealing.seal import Seal, open_seal, sealed_environment
from replays.engine.settings import CustomerKind, ReplaySettings
from replays.engine.spending import Spending


@dataclass(frozen=True, slots=True)
class ReplayContext:
    settings: ReplaySettings
    customer: CustomerKind
    seal: Seal | None
    launcher: Launcher
    environment: Mapping[str, str]
    models: ModelClient | None
    spending: Spending
    upstream: Upstream


def customer_kind(settings: ReplaySettings, has_model: bool) -> CustomerKind:
    if settings.run.customer == "model" and not has_model:
        message = (
            "No model is configured to play the customer. Set OPENROUTER_API_KEY or "
            "REPLAYPROOF_JUDGE_BASE_URL, with REPLAYPROOF_JUDGE_MODEL, or use the recorded customer."
        )
        raise Refusal("model_not_configured", message)
    # Recorded model answers fit only production's own messages, so they need the recorded customer.
    return settings.run.customer or (
        "model" if has_model and settings.run.model_answers == "live" else "recorded"
    )


@contextmanager
def open_replay_context(
    settings: ReplaySettings,
    folder: Path,
    environ: Mapping[str, str],
    models: ModelClient | None,
    spending: Spending,
    hidden: Sequence[Path] = (),
) -> Iterator[ReplayContext]:
    """A sealed agent cannot read the `hidden` files and folders."""
    if os.name != "posix":
        raise Refusal("unsupported_system", "Agents run on Linux and macOS. On Windows, use WSL.")
    if not (command := (settings.agent.command or "").strip()):
        message = (
            'Say how to start the agent: --agent "python agent.py", or agent.command in replayproof.yaml.'
        )
        raise Refusal("agent_not_named", message)
    customer = customer_kind(settings, models is not None)
    environment = without_secrets(without_withheld(environ))
    with ExitStack() as stack:
        upstream, seal = stack.enter_context(closing(Upstream.from_environ(environ))), None
        if not settings.run.unsealed:
            rules = NetworkRules(settings.network, sorted(upstream.own_hosts))
            seal = stack.enter_context(open_seal(rules, folder, hidden))
            environment = sealed_environment(environment, rules, seal)
        launcher = open_launcher(
            command, folder, warm=settings.agent.warm, environment=environment, seal=seal
        )
        stack.callback(launcher.close)
        yield ReplayContext(settings, customer, seal, launcher, environment, models, spending, upstream)
