"""The `tools` section of replayproof.yaml. Whatever else the file holds is left alone."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, field_validator

from replays.engine.slack.tool_links import TwinLink
from replays.engine.stored import VERSION, write_text
from replays.engine.yaml_reading import YamlFile
from replays.engine.yaml_writing import dump, updated

SETTINGS_FILE = "replayproof.yaml"


class ToolSettings(BaseModel):
    """None is a question that nobody has answered."""

    model_config = ConfigDict(strict=True, frozen=True, extra="allow")

    mcp: list[str] | None = None
    pure: list[str] | None = None
    simulate_writes: list[str] | None = None
    writes: list[str] | None = None
    # What an answer to `writes` left out. A tool in neither list is new, and its effect is inferred.
    reads: list[str] | None = None
    twin: dict[str, TwinLink] = {}
    # Tools that the agent may offer a model although they are not wrapped, and so really run.
    allowed: list[str] = []

    @field_validator("simulate_writes", mode="before")
    @classmethod
    def _read_all(cls, given: Any) -> Any:
        return None if given == "all" else given


class _Settings(BaseModel):
    version: Literal[1] = 1
    tools: ToolSettings | None = None


class Settings:
    def __init__(self, root: Path) -> None:
        self.path = root / SETTINGS_FILE
        self._file = YamlFile(self.path, "settings_invalid") if self.path.exists() else None
        self.tools = (self._file and self._file.validated(_Settings).tools) or ToolSettings()

    def remember(self, answers: dict[str, Any]) -> None:
        before: dict[str, Any] = self._file.data if self._file else {"version": VERSION}
        data = before | {"tools": (before.get("tools") or {}) | answers}
        if answers and data != before:
            write_text(self.path.resolve(), updated(self._file.text, data) if self._file else dump(data))
