"""Decides which agent of a project gets the entry point, or says why that cannot be decided."""

import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from evals.scoring.config import unknown_name
from evals.scoring.text import first_few
from replayproof.common.refusals import Refusal
from replays.engine.entry_points.frameworks import (
    FRAMEWORKS,
    GOOGLE_ADK,
    VERCEL_AI,
    FoundAgent,
    Framework,
    FrameworkUse,
)
from replays.engine.entry_points.node_agents import exports, vercel_use
from replays.engine.entry_points.python_agents import PythonProject
from replays.engine.entry_points.sources import NODE, PYTHON, read_source, read_sources

_BY_HAND = "Or write the entry point yourself: it only has to call chat(reply)."


@dataclass(frozen=True, slots=True)
class ChosenAgent:
    agent: FoundAgent
    use: FrameworkUse
    sources: Mapping[Path, str]
    python: PythonProject

    def mentions(self, pattern: str) -> bool:
        """Whether any file in the agent's language does."""
        suffixes = NODE if self.agent.framework is VERCEL_AI else PYTHON
        return any(re.search(pattern, text) for path, text in self.sources.items() if path.suffix in suffixes)


def choose_agent(root: Path, named: str | None, framework_key: str | None) -> ChosenAgent:
    """`named` is FILE:NAME."""
    if framework_key is not None and framework_key not in FRAMEWORKS:
        raise Refusal("invalid_usage", f"--framework: {unknown_name('framework', framework_key, FRAMEWORKS)}")
    wanted = FRAMEWORKS.get(framework_key or "")
    place = None if named is None else _place(root, named)
    sources = read_sources(root)
    if place:
        # It may be where the search does not look.
        sources[place[0]] = read_source(root / place[0]) or ""
    python = PythonProject(sources)
    uses = {
        framework: use
        for framework, use in (python.uses() | {VERCEL_AI: vercel_use(sources)}).items()
        if use.files and wanted in (None, framework)
    }
    if place:
        path, name = place
        if not (python.defines(path, name) if path.suffix in PYTHON else exports(sources[path], name)):
            does = "define" if path.suffix in PYTHON else "export"
            message = (
                f"{path} does not {does} `{name}` at its top level. Name the variable that holds the agent."
            )
            raise Refusal("agent_not_found", message)
        agent = _named_agent(path, name, uses, wanted)
    else:
        agent = _only_agent(uses, wanted, python.unreadable)
    return ChosenAgent(agent, uses.get(agent.framework, FrameworkUse()), sources, python)


def _place(root: Path, named: str) -> tuple[Path, str]:
    file, _, name = named.rpartition(":")
    if not file.endswith(PYTHON + NODE) or not name.replace("$", "_").isidentifier():
        raise Refusal(
            "invalid_usage", "Name the agent as FILE:NAME, such as: replayproof init src/shop.py:agent"
        )
    path = Path(os.path.relpath(root / file, root))
    if path.parts[0] == ".." or read_source(root / path) is None:
        raise Refusal("agent_not_found", f"{file} is not a source file under this folder. Check the path.")
    return path, name


def _named_agent(
    path: Path, name: str, uses: Mapping[Framework, FrameworkUse], wanted: Framework | None
) -> FoundAgent:
    for use in uses.values():
        for agent in use.agents:
            if (agent.path, agent.name) == (path, name):
                return agent
    fitting = [each for each in FRAMEWORKS.values() if (each is VERCEL_AI) == (path.suffix in NODE)]
    if wanted and wanted not in fitting:
        raise Refusal("invalid_usage", f"{path} is not in the language of {wanted.name}. Check --framework.")
    used = [each for each in fitting if each in uses]
    likely = [wanted] if wanted else [each for each in used if path in uses[each].files] or used
    if len(likely) != 1:
        keys = " or ".join(each.key for each in likely or fitting)
        raise Refusal("framework_not_found", f"Cannot tell the framework of {path}. Add --framework {keys}.")
    return FoundAgent(likely[0], path, name)


def _only_agent(
    uses: Mapping[Framework, FrameworkUse], wanted: Framework | None, unreadable: list[Path]
) -> FoundAgent:
    unread = f" This Python cannot parse {_some(unreadable)}." if unreadable else ""
    if not uses:
        names = wanted.name if wanted else ", ".join(each.name for each in FRAMEWORKS.values())
        message = f"No file under this folder imports a known framework ({names}).{unread}"
        raise Refusal("framework_not_found", f"{message} Run this in the agent's folder. {_BY_HAND}")
    agents = [agent for use in uses.values() for agent in _outermost(use)]
    if not agents:
        framework, use = next(iter(uses.items()))
        raise Refusal(
            "agent_not_found",
            f"Found {framework.name} in {_some(use.files)}, but no agent that another file can import."
            f"{unread} Put one at the top level of a file ({framework.example}), "
            f"or name yours: replayproof init FILE:NAME. {_BY_HAND}",
        )
    if len(agents) > 1 or unreadable:
        lines = "".join(f"\n  replayproof init {shlex.quote(str(agent))}" for agent in agents[:20])
        more = f"\n  and {len(agents) - 20:,} more" if len(agents) > 20 else ""
        message = f"Cannot tell which agent people talk to.{unread} Name it:{lines}{more}"
        raise Refusal("agent_ambiguous", message)
    return agents[0]


def _outermost(use: FrameworkUse) -> list[FoundAgent]:
    # ADK's own tools start the agent of this name.
    roots = [agent for agent in use.agents if (agent.framework, agent.name) == (GOOGLE_ADK, "root_agent")]
    agents = roots or [agent for agent in use.agents if agent.name not in use.helpers] or use.agents
    # A Python function that makes an agent is mostly there for one of the variables.
    return [agent for agent in agents if agent.framework is VERCEL_AI or not agent.is_function] or agents


def _some(paths: list[Path]) -> str:
    return first_few([str(path) for path in paths], 3)
