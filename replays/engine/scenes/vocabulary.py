"""Collect the tools and values in the scenes' recordings, to tell whether a prohibition could ever match."""

import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from evals.scoring.tool_calls.checks import CallPattern
from evals.scoring.tool_calls.vocabulary import Unseen, Vocabulary
from replayproof.common.refusals import Refusal
from replays.engine.scenes.folders import scene_folders
from replays.engine.scenes.production import Definition, Production, read_observations, read_production
from replays.engine.scenes.scene import Scene, open_scene, read_scene


class SuiteVocabulary:
    """The vocabulary of all scenes in a folder. It is slow to read, so it is read only when needed."""

    def __init__(self, root: Path, definitions: Mapping[str, Definition], values: Iterable[Any] = ()) -> None:
        """`values` are further values that are known to occur elsewhere in the project."""
        self._root, self._definitions, self._values = root, definitions, list(values)
        self._whole: Vocabulary | None = None
        self._lock = threading.Lock()

    def whole(self) -> Vocabulary:
        with self._lock:
            self._whole = self._whole or self.read(self._scenes())
            return self._whole

    def read(self, scenes: Iterable[tuple[Path, Scene, Production]]) -> Vocabulary:
        vocabulary = Vocabulary()
        vocabulary.add_data(self._values)
        for tool in self._definitions.values():
            vocabulary.add_definition(tool.name, tool.parameters, tool.description)
        for folder, scene, production in scenes:
            # The scene's checks are not read, because they would confirm their own misspellings.
            vocabulary.add_data([scene.user_id, scene.task, scene.customer and scene.customer.model_dump()])
            for run in production.runs:
                vocabulary.add_run(run)
            calls = read_observations(folder)
            for call in calls:
                vocabulary.add_call(call.tool, call.arguments, [call.result, call.error])
            vocabulary.add_tools({*self.offered_in(production), *(call.tool for call in calls)})
        return vocabulary

    def offered_in(self, production: Production) -> set[str]:
        ids = {each for call in production.model_calls for each in call.get("tools") or ()}
        return {self._definitions[each].name for each in ids & self._definitions.keys()}

    def _scenes(self) -> Iterable[tuple[Path, Scene, Production]]:
        for folder in scene_folders(self._root):
            # A damaged scene stops only a replay that includes it.
            with suppress(Refusal):
                read_observations(folder)
                yield folder, read_scene(open_scene(folder)), read_production(folder)


class SceneVocabulary:
    """One scene's vocabulary, which falls back on the whole folder's when it leaves a doubt."""

    def __init__(self, suite: SuiteVocabulary, folder: Path, scene: Scene, production: Production) -> None:
        self._suite, self._scene = suite, (folder, scene, production)
        # Whether production's tools are all known, and not only those that it called.
        self.lists_every_tool = bool(suite.offered_in(production))

    @cached_property
    def _own(self) -> Vocabulary:
        return self._suite.read([self._scene])

    def has_tool(self, name: str) -> bool:
        """Whether any scene has the tool. All scenes' tools are defined in one file."""
        return self._own.has_tool(name)

    def unseen(self, pattern: CallPattern, candidate: Vocabulary | None = None) -> Unseen | None:
        in_doubt = self._own.unseen(pattern, candidate) or self._own.lacks_calls_for(pattern)
        return self._suite.whole().unseen(pattern, candidate) if in_doubt else None
