"""scenes/tools.json: every tool's description and schema, stored once for all scenes."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from portal.traces.payloads import agreed_hint
from replays.engine.scenes.layout import TOOLS
from replays.engine.stored import document, expecting_format, read_document


@dataclass(frozen=True, slots=True)
class Definition:
    # Names one wording of a tool, so that a model call can say which it was offered.
    id: str
    name: str
    description: str | None
    parameters: Any
    # What MCP's annotations say, where a trace recorded them. A model never sees them, so the id omits them.
    read_only: bool | None = None


def define(
    name: str, description: str | None = None, parameters: Any = None, read_only: bool | None = None
) -> Definition:
    digest = hashlib.sha256(json.dumps([description, parameters], sort_keys=True).encode()).hexdigest()
    return Definition(f"{name}@{digest[:8]}", name, description, parameters, read_only)


class Toolbox:
    """Only grows, since scenes of earlier imports refer to it."""

    def __init__(self, root: Path) -> None:
        self.path = root / TOOLS
        self.definitions: dict[str, Definition] = {}
        if self.path.exists():
            with expecting_format(self.path):
                for entry in read_document(self.path)["tools"]:
                    self.add(Definition(**entry))

    def add(self, definition: Definition) -> None:
        known = self.definitions.setdefault(definition.id, definition)
        hint = agreed_hint([known.read_only, definition.read_only])
        self.definitions[definition.id] = replace(known, read_only=hint)

    def current(self) -> dict[str, Definition]:
        """By name: the fullest definition, and of those the one that was added last."""
        fullest_last = sorted(
            self.definitions.values(),
            key=lambda tool: (tool.name, tool.parameters is not None, tool.description is not None),
        )
        current = {tool.name: tool for tool in fullest_last}
        for other in fullest_last:
            tool = current[other.name]
            # A tool that was reworded may no longer be read-only.
            if other.read_only is False or other.description in (None, tool.description):
                current[tool.name] = replace(tool, read_only=agreed_hint([tool.read_only, other.read_only]))
        return current

    def text(self) -> str:
        by_name = sorted(self.definitions.values(), key=lambda tool: tool.name)
        entries = [asdict(tool) for tool in by_name]
        for entry in entries:
            if entry["read_only"] is None:
                del entry["read_only"]
        return document({"tools": entries})
