"""Adds the example's two agents to the operator's file, and leaves the rest of it as it was written."""

import io
import shlex
import sys
from pathlib import Path
from typing import Any

from django.conf import settings
from ruamel.yaml import YAML

from portal.site.demo.project import SLUG
from replayproof.common.refusals import Refusal
from replays.executions.agents import RegisteredAgent, announce, read_agents

ORIGINAL, FIXED = "helpdesk-original", "helpdesk-fixed"
_FLAGS = {ORIGINAL: [], FIXED: ["--fixed"]}


def register_agents(example: Path) -> None:
    """Refuses a file that has a mistake or cannot be written, and then changes nothing."""
    path = Path(settings.AGENTS_FILE)
    known = read_agents(path) if path.exists() else {}
    if wanted := [name for name in _FLAGS if not _can_start(known.get((SLUG, name)))]:
        try:
            _add(path.resolve(), [_entry(name, example) for name in wanted])
        except OSError as error:
            raise Refusal("file_unwritable", f"{path} cannot be written: {error.strerror}.") from None
    announce()


def _can_start(agent: RegisteredAgent | None) -> bool:
    """An entry that someone edited stays. One from an installation that has since been moved does not."""
    if agent is None:
        return False
    program = Path(next(iter(shlex.split(agent.command)), ""))
    return agent.path.is_dir() and (program.exists() or not program.is_absolute())


def _entry(name: str, example: Path) -> dict[str, Any]:
    return {
        "name": name,
        "projects": [SLUG],
        "command": shlex.join([sys.executable, "agent.py", *_FLAGS[name]]),
        "folder": str(example),
        # Importing the OpenAI Agents SDK takes ten times as long as a turn.
        "agent": {"warm": True},
    }


def _add(path: Path, entries: list[dict[str, Any]]) -> None:
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 4096, True
    yaml.indent(mapping=2, sequence=4, offset=2)
    document: Any = yaml.load(path) if path.exists() else {"version": 1}
    agents = document["agents"] = document.get("agents") or []
    for entry in entries:
        old = next(
            (each for each in agents if each["name"] == entry["name"] and SLUG in each["projects"]), None
        )
        if old is None:
            agents.append(entry)
        else:
            old.update(command=entry["command"], folder=entry["folder"])
    text = io.StringIO()
    yaml.dump(document, text)
    # Swapped in whole, since workers read it at any moment. It may hold an agent's keys.
    draft = path.with_name(f".{path.name}.new")
    draft.touch(mode=0o600)
    draft.write_text(text.getvalue(), encoding="utf-8")
    if path.exists():
        draft.chmod(path.stat().st_mode)
    draft.replace(path)
