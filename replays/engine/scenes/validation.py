"""`replayproof scenes check`: validate each scene's files, and grade production on its current rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from evals.scoring.config import unknown_name
from replayproof.common.refusals import Refusal
from replays.engine.files import read_document, write_text
from replays.engine.scenes.check_results import (
    Result,
    SceneRedaction,
    SceneVocabulary,
    SuiteVocabulary,
    regrade,
    results_text,
    void_vacuous_pass,
)
from replays.engine.scenes.folders import (
    IMPORTED,
    PROVENANCE,
    RESULTS,
    SCENE,
    refuse_links,
    refuse_unfinished,
    scene_folders,
)
from replays.engine.scenes.production import ToolsFile, read_observations, read_production
from replays.engine.scenes.scene import Scene, open_scene, read_scene
from replays.engine.scenes.stubs import misspelt_names, stub_warnings


@dataclass(slots=True)
class ValidatedScene:
    name: str
    error: dict[str, str] | None = None
    production: list[Result] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def choose_scenes(root: Path, wanted: Sequence[str]) -> list[Path]:
    folders = {folder.name: folder for folder in scene_folders(root)}
    if not folders:
        message = f"There is no scene in {IMPORTED}. Make some with `replayproof import FILE`."
        raise Refusal("no_scenes", message)
    names = [Path(text.removesuffix(SCENE)).name for text in wanted]
    for name in names:
        if name not in folders:
            raise Refusal("scene_not_found", unknown_name("scene", name, folders))
    return [folders[name] for name in dict.fromkeys(names or folders)]


def check_scenes(root: Path, folders: Sequence[Path]) -> list[ValidatedScene]:
    suite = SuiteVocabulary(root, ToolsFile(root).definitions)
    return [_check_scene(root, folder, suite) for folder in folders]


def _check_scene(root: Path, folder: Path, suite: SuiteVocabulary) -> ValidatedScene:
    try:
        refuse_links(root, folder)
        refuse_unfinished(folder)
        scene = read_scene(open_scene(folder))
        read_observations(folder)
        read_document(folder / PROVENANCE)
        production = read_production(folder)
        unseen = SceneVocabulary(suite, folder, scene, production).unseen
        graded = zip(scene.checks, regrade(folder, scene, production.runs), strict=True)
        redacted = SceneRedaction.read(folder, scene)
        results = [
            redacted.unasked(check)
            or void_vacuous_pass(check, redacted.earned(check, result, production.runs), unseen)
            for check, result in graded
        ]
        write_text(folder / RESULTS, results_text(results))
    except Refusal as refused:
        return ValidatedScene(folder.name, {"code": refused.code, "message": refused.message})
    return ValidatedScene(
        folder.name, None, results, [f"{folder / SCENE}: {warning}" for warning in scene_warnings(scene)]
    )


def scene_warnings(scene: Scene) -> Iterator[str]:
    if not scene.customer and not scene.task:
        yield "the trace did not record the person's message. Write it as the task."
    yield from stub_warnings(scene.stubs, {tool.name: tool.effect for tool in scene.tools})
    arguments: dict[str, list[str]] = {tool.name: [] for tool in scene.tools}
    for write in (each for check in scene.checks for each in check.writes or ()):
        names = [*arguments.get(write.tool, ()), *write.arguments, *write.ignore]
        arguments[write.tool] = list(dict.fromkeys(names))
    yield from misspelt_names(scene.stubs, arguments)
    known = list(dict.fromkeys([*(tool.name for tool in scene.tools), *(stub.tool for stub in scene.stubs)]))
    for check in scene.checks:
        # Warn of a misspelt tool now, before any trial is paid for.
        for name in (call.tool for call in check.scorer().named_calls() if not call.unseen):
            if known and name not in known:
                yield f"{check.name}: {unknown_name('tool', name, known)}"
