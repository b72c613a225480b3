"""scenes/tools.json: every tool's description and schema, stored once for all scenes."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from replays.engine.scenes.layout import TOOLS
from replays.engine.stored import document, expecting_format, read_document


@dataclass(frozen=True, slots=True)
class Definition:
    # Names one wording of a tool, so that a model call can say which it was offered.
    id: str
    name: str
    description: str | None
    parameters: Any


def define(name: str, description: str | None = None, parameters: Any = None) -> Definition:
    digest = hashlib.sha256(json.dumps([description, parameters], sort_keys=True).encode()).hexdigest()
    return Definition(f"{name}@{digest[:8]}", name, description, parameters)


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
        self.definitions.setdefault(definition.id, definition)

    def current(self) -> dict[str, Definition]:
        """By name: the fullest definition, and of those the one that was added last."""
        fullest_last = sorted(
            self.definitions.values(),
            key=lambda tool: (tool.name, tool.parameters is not None, tool.description is not None),
        )
        return {tool.name: tool for tool in fullest_last}

    def text(self) -> str:
        by_name = sorted(self.definitions.values(), key=lambda tool: tool.name)
        return document({"tools": [asdict(tool) for tool in by_name]})
