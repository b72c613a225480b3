"""Read and validate scene.yaml, the one file of a scene that people edit."""

import hashlib
import json
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from evals.scoring.config import InvalidConfig
from evals.scoring.kinds import build_scorer, scene_keys
from evals.scoring.scorer import Scorer
from portal.traces.failures import has_failed
from portal.traces.run import Run
from replayproof.common.refusals import Refusal
from replays.engine.files import expecting_format, read_document
from replays.engine.scenes.folders import PROVENANCE, SCENE
from replays.engine.scenes.pauses import ScenePause
from replays.engine.scenes.stubs import Stub
from replays.engine.scenes.writes import MAX_ALLOWED_WRITES, AllowedWrite, MadeWrite, WritesRule
from replays.engine.yaml_files import YamlFile, YamlSection


class Check(YamlSection):
    """One requirement of a scene: a sentence for a judge, an evaluator's config, or the allowed writes."""

    # Any other registered kind gives its config under its own key, as these three do.
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, dict[str, Any] | None]

    name: Annotated[str, Field(min_length=1)]
    judge: str | dict[str, Any] | None = None
    deterministic: dict[str, Any] | None = None
    trajectory: dict[str, Any] | None = None
    writes: Annotated[list[AllowedWrite], Field(max_length=MAX_ALLOWED_WRITES)] | None = None

    @classmethod
    def known_keys(cls) -> Collection[str]:
        return [*cls.model_fields, *(key for key in scene_keys() if key not in cls.model_fields)]

    @field_validator("judge", mode="before")
    @classmethod
    def _check_judge(cls, given: Any) -> Any:
        if not (isinstance(given, dict) or (isinstance(given, str) and given.strip())):
            raise ValueError(
                "must be a sentence that should be true of the conversation, or a judge's config."
            )
        return given

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        if len(self._configs) != 1:
            _, *others, last = self.known_keys()
            raise ValueError(f"needs exactly one of {', '.join(others)} and {last}.")
        return self

    @property
    def _configs(self) -> dict[str, Any]:
        configs = {key: config for key, config in self if key != "name" and config is not None}
        if self.writes is not None:
            configs["writes"] = [each.model_dump(exclude_defaults=True) for each in self.writes]
        return configs

    @property
    def key(self) -> str:
        return next(iter(self._configs))

    @property
    def kind(self) -> str:
        return scene_keys().get(self.key, self.key)

    def scorer(self) -> Scorer:
        if self.writes is not None:
            return WritesRule(self.config_json)
        return build_scorer(self.kind, self.config_json)

    @property
    def config_json(self) -> str:
        config = self._configs[self.key]
        config = _yes_or_no(config) if isinstance(config, str) else config
        return json.dumps(config, sort_keys=True, ensure_ascii=False)

    @property
    def digest(self) -> str:
        """Tells whether a check was edited, and so whether a stored result still belongs to it."""
        text = json.dumps([self.key, self._configs[self.key]], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


def _yes_or_no(statement: str) -> dict[str, Any]:
    return {
        "question": f"Does this hold for the conversation? {statement}",
        "levels": [
            {"name": "pass", "description": "It holds.", "score": 1},
            {"name": "fail", "description": "It does not hold.", "score": 0},
        ],
        "evidence": ["messages", "tool_calls"],
    }


Effect = Literal["read", "write", "pure"]
Text = Annotated[str, Field(min_length=1)]


class SceneTool(YamlSection):
    name: Text
    effect: Effect
    # These arguments are ignored when a call is matched with a recorded one.
    ignore_arguments: list[Text] = []


def writes_in(runs: Iterable[Run], tools: Sequence[SceneTool]) -> list[MadeWrite]:
    """Production's writes. A tool that is not listed is a write, as it is in a trial."""
    ignored = {tool.name: tool.ignore_arguments for tool in tools}
    harmless = {tool.name for tool in tools if tool.effect != "write"}
    return [
        MadeWrite(call.name, call.arguments, ignored.get(call.name, ()), failed=has_failed(call))
        for run in runs
        for call in run.tool_calls
        if call.name not in harmless
    ]


class Customer(YamlSection):
    goal: Text
    facts: list[str] = []


class SceneAgent(YamlSection):
    input: Literal["per_event", "persistent", "once"] = "persistent"


class Scene(YamlSection):
    version: Literal[1]
    user_id: str | None = None
    customer: Customer | None = None
    # Both this and the customer are null when the trace did not record the person's message.
    task: str | None = None
    checks: Annotated[list[Check], Field(min_length=1)]
    tools: list[SceneTool] = []
    stubs: list[Stub] = []
    pauses: list[ScenePause] = []
    agent: SceneAgent = SceneAgent()


def agent_input(folder: Path, scene: Scene) -> str:
    """The scene's `agent.input`, except for a `per_event` that nobody chose.

    Imports used to write `per_event` into every conversation, which makes an agent with a memory forget.
    Those imports are known by a provenance.json that does not say what they wrote.
    """
    if scene.agent.input == "per_event":
        with suppress(Refusal), expecting_format(folder):
            if "agent_input" not in read_document(folder / PROVENANCE)["inferred"]:
                return "persistent"
    return scene.agent.input


def open_scene(folder: Path) -> YamlFile:
    return YamlFile(folder / SCENE, "scene_invalid")


def read_scene(file: YamlFile) -> Scene:
    scene = file.validated(Scene)
    if scene.customer and scene.task is not None:
        raise file.mistake(["task"], "a scene has a customer or a task, never both. Remove one.")
    if not scene.customer and "task" not in file.data:
        raise file.mistake([], "needs a customer with a goal, or a task.")
    _refuse_repeats(file, "tools", [tool.name for tool in scene.tools])
    _refuse_repeats(file, "checks", [check.name for check in scene.checks])
    for index, check in enumerate(scene.checks):
        try:
            check.scorer()
        except InvalidConfig as invalid:
            parts = re.findall(r"\[(\d+)\]|([^.\[]+)", invalid.place)
            inner = [key or int(number) for number, key in parts]
            raise file.mistake(["checks", index, check.key, *inner], invalid.cause) from None
    return scene


def _refuse_repeats(file: YamlFile, key: str, names: list[str]) -> None:
    for index, name in enumerate(names):
        if (first := names.index(name)) != index:
            raise file.mistake(
                [key, index, "name"], f"is also the name of {key}[{first}]. Rename or remove one."
            )
