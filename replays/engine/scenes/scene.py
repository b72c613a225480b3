"""scene.yaml: the one file of a scene that people edit."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from evals.scoring.config import InvalidConfig
from evals.scoring.kinds import build_rule
from replays.engine.scenes.checks import Check
from replays.engine.scenes.layout import SCENE
from replays.engine.yaml_reading import Section, YamlFile

Effect = Literal["read", "write", "pure"]
Text = Annotated[str, Field(min_length=1)]


class Tool(Section):
    name: Text
    effect: Effect
    # Left out when a call is matched with a recorded one.
    ignore_arguments: list[Text] = []


class Customer(Section):
    goal: Text
    facts: list[str] = []


class Agent(Section):
    input: Literal["per_event", "persistent", "once"] = "per_event"


class Scene(Section):
    version: Literal[1]
    user_id: str | None = None
    customer: Customer | None = None
    # Null, with no customer, when the trace did not record the person's message.
    task: str | None = None
    checks: Annotated[list[Check], Field(min_length=1)]
    tools: list[Tool] = []
    agent: Agent = Agent()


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
            build_rule(check.kind, check.config_json)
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
