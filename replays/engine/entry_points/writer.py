"""Writes an agent's entry point and its command, and lists what the user must still do."""

import json
import os
import shlex
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from replayproof.common.refusals import Refusal
from replays.engine.entry_points.choice import ChosenAgent
from replays.engine.entry_points.frameworks import LANGGRAPH, VERCEL_AI, UnwrappedTool
from replays.engine.entry_points.node_agents import ai_version
from replays.engine.entry_points.sources import TYPESCRIPT, read_source
from replays.engine.files import VERSION, write_text, writing
from replays.engine.scenes.folders import scene_folders
from replays.engine.settings import SETTINGS_FILE, read_replay_settings
from replays.engine.yaml_files import YamlFile, dump_yaml, update_yaml

ENTRY_POINT = "replay_agent"

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
# A JSON string is a literal in both languages. Python would not join an escaped surrogate pair.
_TEMPLATES.filters["literal"] = lambda text: json.dumps(str(text), ensure_ascii=False)
# TypeScript imports a file by the name that it has once compiled.
_COMPILED = {".ts": ".js", ".tsx": ".js", ".mts": ".mjs"}

FileStatus = Literal["written", "unchanged", "kept"]


@dataclass(frozen=True, slots=True)
class InitReport:
    framework: str
    agent: str
    entry_point: str
    # `kept` means that the user's own differs, and was left alone.
    entry_point_status: FileStatus
    command: str
    command_status: FileStatus
    left_to_do: list[str]


def write_entry_point(root: Path, chosen: ChosenAgent) -> InitReport:
    agent = chosen.agent
    if agent.framework is not VERCEL_AI:
        entry_point, program = f"{ENTRY_POINT}.py", _python(root)
    elif agent.path.suffix in TYPESCRIPT:
        entry_point, program = f"{ENTRY_POINT}.ts", "node --import tsx"
    else:
        entry_point, program = f"{ENTRY_POINT}.mjs", "node"
    command, text = f"{program} {entry_point}", _render(root, chosen)
    # Damaged settings are refused before anything is written.
    settings = read_replay_settings(root)
    present = settings.agent.command
    status = _create(root / entry_point, text)
    if not present:
        _add_command(root / SETTINGS_FILE, command)
    command_status: FileStatus = "unchanged" if present == command else "kept" if present else "written"
    steps = [*_installs(root, chosen, program), *_wrapping(chosen)]
    if status != "kept":
        steps += _edits(chosen, entry_point, settings.tools.allowed)
    if present and entry_point not in present:
        steps.append(f"To start the new entry point, set agent.command in {SETTINGS_FILE} to: {command}")
    if not scene_folders(root):
        steps.append("Turn the agent's traces into scenes: replayproof import --offline TRACES")
    return InitReport(agent.framework.key, str(agent), entry_point, status, command, command_status, steps)


def _render(root: Path, chosen: ChosenAgent) -> str:
    agent, framework = chosen.agent, chosen.agent.framework
    if framework is VERCEL_AI:
        folder = Path()
        module = f"./{agent.path.with_suffix(_COMPILED.get(agent.path.suffix, agent.path.suffix))}"
    else:
        folder, module = chosen.python.import_of(agent.path)
    return _TEMPLATES.get_template(f"{framework.key}.jinja").render(
        folder=folder if folder.parts else None,
        module=module,
        imported="agent" if agent.name == "agent" else f"{agent.name} as agent",
        name=agent.name,
        stays_with_last_agent=chosen.mentions(r"\.last_agent\b"),
        is_function=agent.is_function,
        ai_version=ai_version(root / agent.path),
        is_typed=agent.path.suffix in TYPESCRIPT,
        # A graph with an async tool or node runs only this way, and one with sync middleware only the other.
        is_async=chosen.mentions(r"\.a(?:invoke|stream\w*)\(|tool\b.*\n\s*async def")
        or (chosen.mentions("async def") and not chosen.mentions(r"\.(?:invoke|stream)\(")),
        # Broad on purpose: an agent that is left paused makes no write, and so could pass.
        pauses=chosen.mentions(r"(?i)approv|confirmation|interrupt|humanintheloop|deferredtool"),
    )


def _create(path: Path, text: str) -> FileStatus:
    if os.path.lexists(path):
        present = read_source(path) or ""
        if "replayproof_sdk" in present or "replayproof-sdk" in present:
            return "unchanged" if present == text else "kept"
        message = f"{path.name} exists and is no entry point, so nothing was written."
        raise Refusal("file_exists", f"{message} Give it another name, and run `replayproof init` again.")
    with writing(path), path.open("x", encoding="utf-8") as file:
        file.write(text)
    return "written"


def _add_command(path: Path, command: str) -> None:
    file = YamlFile(path, "settings_invalid") if path.exists() else None
    before: dict[str, Any] = file.data if file else {"version": VERSION}
    data = before | {"agent": (before.get("agent") or {}) | {"command": command}}
    write_text(path.resolve(), update_yaml(file.text, data) if file else dump_yaml(data))


def _python(root: Path) -> str:
    own = (f"{name}/bin/python" for name in (".venv", "venv", "env"))
    found = next((path for path in own if (root / path).exists()), None)
    return found or ("python3" if shutil.which("python3") and not shutil.which("python") else "python")


def _installs(root: Path, chosen: ChosenAgent, program: str) -> Iterator[str]:
    if chosen.agent.framework is not VERCEL_AI:
        found = root / program if "/" in program else shutil.which(program)
        if not (found and any(Path(found).parent.parent.glob("lib/python*/*-packages/replayproof*"))):
            pip = shlex.join([program, "-m", "pip", "install"])
            yield f"Install the SDK where the agent runs, from Replayproof's source: {pip} SOURCE/sdk/python"
        return
    folders = [root.absolute(), *root.absolute().parents]
    if not any((folder / "node_modules" / "replayproof-sdk").exists() for folder in folders):
        yield "Install the SDK from Replayproof's source: npm install --install-links SOURCE/sdk/typescript"
    if "tsx" in program and not any((folder / "node_modules" / "tsx").exists() for folder in folders):
        yield "Install what runs TypeScript: npm install --save-dev tsx"


def _wrapping(chosen: ChosenAgent) -> Iterator[str]:
    use = chosen.use
    if use.has_wrapped and not use.unwrapped:
        return
    if chosen.agent.framework is VERCEL_AI:
        how = 'Pass the object of tools through wrapTools, from "replayproof-sdk"'
    else:
        how = "Import replayproof_sdk, and put @replayproof_sdk.tool directly above the def of each tool"
    yield f"{how}:{''.join(map(_line, use.unwrapped))}" if use.unwrapped else f"{how}. None was found."


def _line(tool: UnwrappedTool) -> str:
    return f"\n{tool.path}:{tool.line}  {tool.name}"


def _edits(chosen: ChosenAgent, entry_point: str, allowed: list[str]) -> Iterator[str]:
    framework = chosen.agent.framework
    if framework.context and chosen.mentions(framework.context[0]):
        yield f"The agent takes `{framework.context[1]}=` at each run. Pass one for tests in {entry_point}."
    hands_off = chosen.mentions(r"\b(?:handoffs|sub_agents)\s*=")
    if hands_off and not allowed:
        yield f"A handoff counts as a tool. List each transfer_to_... under tools.allowed in {SETTINGS_FILE}."
    if framework is LANGGRAPH and not chosen.mentions(
        r"MessagesState|\bmessages\s*:|create_(?:react_)?agent"
    ):
        yield f"The graph's state seems to have no `messages`. Give it its own input in {entry_point}."
    yield (
        f"Compare {entry_point} with how production calls the agent. "
        "It lets the agent remember the whole conversation, tool calls included."
    )
