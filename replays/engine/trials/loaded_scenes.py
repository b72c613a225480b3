"""Loads each scene of a replay once, with all that its trials read."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replayproof.common.refusals import Refusal
from replays.engine.importer.person import read_person
from replays.engine.model_client import ModelClient
from replays.engine.model_proxy.recording import Recording
from replays.engine.scenes.check_results import SceneRedaction, SceneVocabulary, SuiteVocabulary
from replays.engine.scenes.folders import SCENE, refuse_unfinished, scene_folders
from replays.engine.scenes.production import (
    Definition,
    Observation,
    Production,
    ToolsFile,
    read_observations,
    read_production,
)
from replays.engine.scenes.scene import Scene, open_scene, read_scene
from replays.engine.settings import ToolSettings
from replays.engine.slack.twin import SlackTwin
from replays.engine.tools.answers import ToolAnswerer, ToolRules, ToolSimulator
from replays.engine.tools.recorded_calls import ObservationIndex
from replays.engine.trial_server.log import Event, TrialLog
from replays.engine.trials.result import InjectedFault

# If a trace has one of these gaps, a null result means "not recorded". Otherwise the tool returned nothing.
_RESULTS_IN_DOUBT = ("redacted", "transcript_only", "no_tool_spans", "dropped_attributes")


@dataclass(frozen=True, slots=True)
class LoadedScene:
    folder: Path
    scene: Scene
    production: Production
    recording: Recording
    # What the person sent in production.
    messages: list[str]
    # The tool calls that this scene recorded, and those of all scenes in its folder.
    own: ObservationIndex
    examples: ObservationIndex
    definitions: Mapping[str, Definition]
    vocabulary: SceneVocabulary
    redacted: SceneRedaction
    # Set for one fault trial: its fault, and whether the trial ends after a turn with these events.
    injected: InjectedFault | None = None
    fault_is_over: Callable[[Sequence[Event]], bool] | None = None

    @property
    def name(self) -> str:
        return self.folder.name

    def tool_answerer(
        self, log: TrialLog, settings: ToolSettings, twin: SlackTwin, models: ModelClient | None
    ) -> ToolAnswerer:
        simulator = ToolSimulator(log, models, self.definitions, self.own, self.examples)
        return ToolAnswerer(ToolRules(self.scene, settings), self.own, self.examples, twin, simulator)


class SceneLoader:
    """Loads the scenes of one folder, and reads what they share only once."""

    def __init__(self, root: Path, known_values: Iterable[Any] = ()) -> None:
        self._toolbox = ToolsFile(root)
        self._vocabulary = SuiteVocabulary(root, self._toolbox.definitions, known_values)
        self._definitions = self._toolbox.current()
        self._observations: dict[str, list[Observation]] = {}
        # A damaged scene stops only a replay that includes it.
        self.damaged: dict[str, Refusal] = {}
        for folder in scene_folders(root):
            try:
                self._observations[folder.name] = read_observations(folder)
            except Refusal as refusal:
                self.damaged[folder.name] = refusal
        self._examples = ObservationIndex(
            filter(_answered, (o for own in self._observations.values() for o in own))
        )

    def read(self, folder: Path) -> LoadedScene:
        if folder.name in self.damaged:
            raise self.damaged[folder.name]
        refuse_unfinished(folder)
        scene, production = read_scene(open_scene(folder)), read_production(folder)
        if not scene.customer and not scene.task:
            message = "the trace did not record the person's message. Write it as the task."
            raise Refusal("scene_invalid", f"{folder / SCENE}: {message}")
        in_doubt = any(gap.code in _RESULTS_IN_DOUBT for run in production.runs for gap in run.missing)
        own = [each for each in self._observations[folder.name] if _answered(each) or not in_doubt]
        return LoadedScene(
            folder=folder,
            scene=scene,
            production=production,
            recording=Recording(production, self._toolbox.definitions),
            messages=read_person(production).messages if scene.customer else [scene.task or ""],
            own=ObservationIndex(own),
            examples=self._examples,
            definitions=self._definitions,
            vocabulary=SceneVocabulary(self._vocabulary, folder, scene, production),
            redacted=SceneRedaction.read(folder, scene),
        )


def _answered(observation: Observation) -> bool:
    return observation.result is not None or observation.error is not None
