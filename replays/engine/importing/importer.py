"""An import from start to end. Bad input is refused before the first file is written."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from evals.scoring.errors import InvalidConfig
from evals.scoring.scorer import build_rule
from evals.scoring.wording import first_few
from portal.gateway.config import Gateway
from portal.traces.gathering import Gathered
from replays.engine.errors import Refused
from replays.engine.importing.composing import Composer
from replays.engine.importing.conversation import load
from replays.engine.importing.customer import CustomerWriter
from replays.engine.importing.effects import decide_effect, infer_effect
from replays.engine.importing.questions import Question, doubts, questions, settle
from replays.engine.importing.secrets import Redaction, spellings
from replays.engine.importing.survey import Planned, Survey, survey
from replays.engine.scenes.checks import Check
from replays.engine.scenes.layout import (
    FILES,
    PROVENANCE,
    SCENE,
    TOOLS,
    put_scene,
    refuse_links,
    scene_folders,
)
from replays.engine.scenes.scene import Scene, open_scene, read_scene
from replays.engine.scenes.toolbox import Definition, Toolbox
from replays.engine.settings import Settings, ToolSettings
from replays.engine.stored import read_text, write_text

Status = Literal["created", "rewritten", "kept"]


@dataclass(frozen=True, slots=True)
class Options:
    expectations: Sequence[str] = ()
    answers: dict[str, list[str]] = field(default_factory=dict)
    force: bool = False
    redact: bool = False
    gateway: Gateway | None = None


@dataclass(frozen=True, slots=True)
class Imported:
    name: str
    path: str
    status: Status
    trace_ids: list[str]
    tool_calls: int


@dataclass(frozen=True, slots=True)
class Report:
    traces: int
    traces_without_agent_activity: int
    conversations: int
    tool_calls: int
    scenes: list[Imported]
    tools: list[dict[str, str]]
    customers: dict[str, int]
    model_calls: int
    redacted: bool
    questions: list[Question]
    warnings: list[str]


def import_traces(
    gathered: Gathered, root: Path, options: Options, progress: Callable[[int, int], None] = lambda *_: None
) -> Report:
    done = 0

    def advance(runs: int) -> None:
        nonlocal done
        progress(done := done + runs, 2 * len(gathered))

    expectations = [_expectation(text) for text in options.expectations]
    refuse_links(root)
    settings, toolbox = Settings(root), Toolbox(root)
    found = survey(gathered, root, toolbox, advance)
    if not found.conversations:
        message = (
            f"None of the {len(gathered):,} trace(s) holds a model call, a tool call or an agent's step."
        )
        raise Refused("no_agent_activity", f"{message} Export the agent's own spans, and import those.")
    refuse_links(root, *(planned.folder for planned in found.conversations))
    present = {
        p.folder: read_scene(open_scene(p.folder))
        for p in found.conversations
        if p.known and (_status(p, options.force) == "kept" or (p.folder / SCENE).exists())
    }

    redact = options.redact or found.redacted_before
    clean = Redaction(found.secrets if redact else ())
    toolbox.definitions = {
        key: Definition(**clean(asdict(tool))) for key, tool in toolbox.definitions.items()
    }
    tools = toolbox.current()
    changes = settle(options.answers, settings.tools, tools)
    answers = ToolSettings.model_validate(settings.tools.model_dump(exclude_unset=True) | changes)
    effects = {name: decide_effect(tool, answers) for name, tool in tools.items()}
    writer = CustomerWriter(options.gateway)
    composer = Composer(tools, effects, clean(expectations), writer, redact)

    write_text(toolbox.path, toolbox.text())
    settings.remember(changes)
    scenes = []
    for planned in found.conversations:
        status = _status(planned, options.force)
        if status != "kept":
            production = load(gathered, planned.run_ids).production(clean)
            put_scene(root, planned.folder, composer.files(planned, production))
        advance(len(planned.run_ids))
        name, path = planned.folder.name, planned.folder.as_posix()
        scenes.append(Imported(name, path, status, planned.trace_ids, planned.tool_calls))

    kept = [(p, present[p.folder]) for p in found.conversations if _status(p, options.force) == "kept"]
    warnings = [
        *gathered.warnings,
        *(f"{count:,} trace(s): {message}" for message, count in found.gaps.most_common()),
        *doubts(answers, tools),
        *writer.warnings(),
        *_about_kept(kept, composer),
        *_about_secrets(found, root),
    ]
    if reads := [name for name in changes.get("reads", ()) if infer_effect(tools[name]).effect == "write"]:
        warnings.append(
            f"Now reads, since tools.writes leaves them out: {', '.join(reads)}. Add any that write."
        )
    if unknown := [folder.name for folder in scene_folders(root) if not (folder / PROVENANCE).exists()]:
        warnings.append(
            f"{PROVENANCE} is missing from {_few(unknown)}, so its conversation may have a second scene."
        )
    if unasked := [planned.folder.name for planned in found.conversations if not planned.opening]:
        warnings.append(
            f"The person's first message was not recorded for {_few(unasked)}. Add it in scene.yaml."
        )
    return Report(
        traces=len(gathered),
        traces_without_agent_activity=found.idle_traces,
        conversations=len(scenes),
        tool_calls=sum(scene.tool_calls for scene in scenes),
        scenes=scenes,
        tools=[{"name": name, "effect": decided.effect} for name, decided in effects.items()],
        customers=dict(writer.authors),
        model_calls=writer.model_calls,
        redacted=redact and bool(found.secrets),
        questions=questions(answers, effects) if tools else [],
        warnings=warnings,
    )


def _expectation(text: str) -> str:
    try:
        check = Check(name="expect", judge=text.strip())
        build_rule(check.kind, check.config_json)
    except (ValueError, InvalidConfig):
        message = "--expect takes a sentence that should be true of each conversation, as plain text."
        raise Refused("invalid_argument", message) from None
    return text.strip()


def _status(planned: Planned, force: bool) -> Status:
    if not planned.known:
        return "created"
    return "rewritten" if force and not _would_lose_turns(planned) else "kept"


def _would_lose_turns(planned: Planned) -> bool:
    known = planned.known
    return bool(known and (set(known.trace_ids) - set(planned.trace_ids) or known.calls > _calls(planned)))


def _calls(planned: Planned) -> int:
    return planned.model_calls + planned.tool_calls


def _about_kept(kept: Sequence[tuple[Planned, Scene]], composer: Composer) -> Iterator[str]:
    effects = {name: decided.effect for name, decided in composer.effects.items()}
    outdated: dict[str, list[str]] = {}
    for planned, scene in kept:
        known = planned.known
        assert known
        causes = {
            "have more turns in this input": planned.trace_ids != known.trace_ids
            or _calls(planned) > known.calls,
            "list other tools or effects": not (effects | known.edited_effects(scene)).items()
            <= {t.name: t.effect for t in scene.tools}.items(),
            "lack a check from --expect": any(
                t not in [c.judge for c in scene.checks] for t in composer.expectations
            ),
        }
        advice = [
            f"{cause}. Add --force to rewrite them, and their customers"
            for cause, holds in causes.items()
            if holds
        ]
        if _would_lose_turns(planned):
            advice = ["hold turns that this input lacks. Import all of their traces together, with --force"]
        for text in advice:
            outdated.setdefault(text, []).append(planned.folder.name)
    for text, names in outdated.items():
        yield f"{len(names):,} scene(s) that were kept {text}: {_few(names)}."


def _about_secrets(found: Survey, root: Path) -> Iterator[str]:
    """Reads what is on disk, so that it also speaks of scenes that were kept."""
    if not found.secrets:
        return
    kinds = {form: kind for secret, kind in found.secrets.items() for form in spellings(secret)}
    places = {p.folder.name: [p.folder / name for name in FILES] for p in found.conversations}
    holding, seen = [], set()
    for name, paths in (places | {TOOLS.name: [root / TOOLS]}).items():
        text = "".join(read_text(path) for path in paths if path.exists())
        if here := {kind for form, kind in kinds.items() if form in text}:
            holding.append(name)
            seen |= here
    if holding:
        yield (
            f"What looks like a secret ({', '.join(sorted(seen))}) is in {_few(holding)}. "
            "Before you commit them, import again with --redact --force."
        )


def _few(names: Sequence[str]) -> str:
    return first_few(names, 3)
