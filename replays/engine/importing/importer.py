"""An import from start to end. Bad input is refused before the first file is written."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from evals.scoring.config import InvalidConfig
from evals.scoring.kinds import build_rule
from evals.scoring.text import first_few
from portal.gateway.config import Gateway
from portal.traces.spool import GatheredRuns
from replayproof.common.refusals import Refusal
from replays.engine.importing.composing import Composer
from replays.engine.importing.conversation import load
from replays.engine.importing.customer import CustomerWriter
from replays.engine.importing.effects import decide_effect, infer_effect
from replays.engine.importing.questions import Question, doubts, questions, settle
from replays.engine.importing.secrets import Redaction, find_secrets, spellings
from replays.engine.importing.survey import Planned, Survey, survey
from replays.engine.importing.withholding import runs_to_withhold
from replays.engine.scenes.checks import Check
from replays.engine.scenes.copies import Copies
from replays.engine.scenes.layout import (
    FILES,
    PROVENANCE,
    SCENE,
    SCENES,
    TOOLS,
    finish_rewrite,
    put_scene,
    refuse_links,
    scene_folders,
)
from replays.engine.scenes.redacted import REWRITE, Redacted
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
    # What still holds a secret that was to be redacted, and so may not be sent: run ids, and scenes' names.
    withheld_traces: list[str]
    withheld_scenes: list[str]
    # Where the replaced files are as they were.
    copies: str | None
    questions: list[Question]
    warnings: list[str]


def import_traces(
    gathered: GatheredRuns,
    root: Path,
    options: Options,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> Report:
    done = 0

    def advance(runs: int) -> None:
        nonlocal done
        progress(done := done + runs, 2 * len(gathered))

    expectations = [_expectation(text) for text in options.expectations]
    refuse_links(root)
    settings, toolbox = Settings(root), Toolbox(root)
    defined, rescued = (
        dict(toolbox.definitions),
        Copies(root, partial(_copy_text, {}) if options.redact else str),
    )
    for folder in scene_folders(root):
        finish_rewrite(root, folder, rescued)
    found = survey(gathered, root, toolbox, options.redact, advance)
    if not found.conversations:
        message = (
            f"None of the {len(gathered):,} trace(s) holds a model call, a tool call or an agent's step."
        )
        raise Refusal("no_agent_activity", f"{message} Export the agent's own spans, and import those.")
    refuse_links(root, *(planned.folder for planned in found.conversations))
    forms = _spelt(found.secrets)
    statuses = {p.folder: _status(p, options, forms) for p in found.conversations}
    present = {
        p.folder: read_scene(open_scene(p.folder))
        for p in found.conversations
        if p.known and (statuses[p.folder] == "kept" or (p.folder / SCENE).exists())
    }

    redact = found.redact
    copies = Copies(root, partial(_copy_text, found.secrets) if redact else str)
    clean = Redaction(found.secrets if redact else ())
    toolbox.definitions = {
        key: Definition(**clean(asdict(tool))) for key, tool in toolbox.definitions.items()
    }
    tools = toolbox.current()
    changes = settle(options.answers, settings.tools, tools)
    answers = ToolSettings.model_validate(settings.tools.model_dump(exclude_unset=True) | changes)
    effects = {name: decide_effect(tool, answers) for name, tool in tools.items()}
    writer = CustomerWriter(options.gateway)
    composer = Composer(tools, effects, clean(expectations), writer, redact, clean)

    if any(toolbox.definitions[key] != tool for key, tool in defined.items()):
        copies.keep(toolbox.path)
    write_text(toolbox.path, toolbox.text())
    settings.remember(changes)
    scenes = []
    for planned in found.conversations:
        status = statuses[planned.folder]
        if status != "kept":
            conversation = load(gathered, planned.run_ids)
            secrets = clean.secrets_in([conversation.runs, conversation.model_calls])
            files = composer.files(planned, conversation.production(clean), secrets)
            put_scene(root, planned.folder, files, copies)
        advance(len(planned.run_ids))
        name, path = planned.folder.name, planned.folder.as_posix()
        scenes.append(Imported(name, path, status, planned.trace_ids, planned.tool_calls))
    if redact:
        copies.clean_all()

    kept = [(p, present[p.folder]) for p in found.conversations if statuses[p.folder] == "kept"]
    holding = _secrets_on_disk(found, root)
    warnings = [
        *gathered.warnings,
        *(f"{count:,} trace(s): {message}" for message, count in found.gaps.most_common()),
        *doubts(answers, tools),
        *writer.warnings(),
        *_about_kept(kept, composer),
        *_about_edits(root, composer, copies, rescued),
        *_about_secrets(holding),
        *_about_redacted_checks([planned.folder for planned in found.conversations] if redact else []),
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
        withheld_traces=runs_to_withhold(gathered, clean) if redact and found.secrets else [],
        withheld_scenes=[scene.name for scene in scenes if redact and scene.name in holding],
        copies=copies.place,
        questions=questions(answers, effects) if tools else [],
        warnings=warnings,
    )


def _expectation(text: str) -> str:
    try:
        check = Check(name="expect", judge=text.strip())
        build_rule(check.kind, check.config_json)
    except (ValueError, InvalidConfig):
        message = "--expect takes a sentence that should be true of each conversation, as plain text."
        raise Refusal("invalid_argument", message) from None
    return text.strip()


def _status(planned: Planned, options: Options, forms: Mapping[str, str]) -> Status:
    if not planned.known:
        return "created"
    wanted = options.force or (options.redact and _kinds_in(_files(planned), forms))
    return "rewritten" if wanted and not _would_lose_turns(planned) else "kept"


def _copy_text(secrets: Mapping[str, str], text: str) -> str:
    """YAML indents a key of several lines, so it is looked for again as the file spells it."""
    return str(Redaction({*secrets, *find_secrets([text])})(text))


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
            "list other tools or effects": not {
                (name, effect)
                for name, effect in (effects | known.edited_effects(scene)).items()
                if name not in known.removed_tools(scene)
            }
            <= {t.name: t.effect for t in scene.tools}.items(),
            "lack a check from --expect": any(
                t not in [c.judge for c in scene.checks] for t in composer.expectations
            ),
        }
        advice = [
            f"{cause}. Add --force to rewrite them, which keeps your edits"
            for cause, holds in causes.items()
            if holds
        ]
        if _would_lose_turns(planned):
            advice = ["hold turns that this input lacks. Import all of their traces together, with --force"]
        for text in advice:
            outdated.setdefault(text, []).append(planned.folder.name)
    for text, names in outdated.items():
        yield f"{len(names):,} scene(s) that were kept {text}: {_few(names)}."


def _about_edits(root: Path, composer: Composer, copies: Copies, rescued: Copies) -> Iterator[str]:
    if names := composer.kept_people:
        yield (
            f"{len(names):,} scene(s) keep their customer or task, which may be your own: "
            f"{_few(names)}. To have one written again, put an empty `task:` in its place, and add --force."
        )
    if names := composer.replaced_observations:
        yield (
            f"The edits to observations.jsonl in {len(names):,} scene(s) do not fit the calls of this input: "
            f"{_few(names)}. Take them from {copies.place}."
        )
    if rescued.place:
        yield f"A stopped rewrite was finished. The files that it replaced are in {rescued.place}."
    for stranded in sorted((root / SCENES).glob(".import-*/old")):
        yield (
            f"An earlier release was stopped while it rewrote a scene, and left it in {stranded}. "
            "Take your edits from there, and delete that folder."
        )


def _secrets_on_disk(found: Survey, root: Path) -> dict[str, set[str]]:
    """The kinds of secret in each place. Read from disk, so that scenes which were kept count too."""
    places = {p.folder.name: _files(p) for p in found.conversations} | {TOOLS.name: [root / TOOLS]}
    forms = _spelt(found.secrets)
    return {name: kinds for name, paths in places.items() if (kinds := _kinds_in(paths, forms))}


def _files(planned: Planned) -> list[Path]:
    return [planned.folder / name for name in FILES]


def _spelt(secrets: Mapping[str, str]) -> dict[str, str]:
    return {form: kind for secret, kind in secrets.items() for form in spellings(secret)}


def _kinds_in(paths: Sequence[Path], forms: Mapping[str, str]) -> set[str]:
    text = "".join(read_text(path) for path in paths if forms and path.exists())
    return {kind for form, kind in forms.items() if form in text}


def _about_secrets(holding: Mapping[str, set[str]]) -> Iterator[str]:
    if holding:
        kinds = ", ".join(sorted(set().union(*holding.values())))
        yield (
            f"What looks like a secret ({kinds}) is in {_few(list(holding))}. "
            "Before you commit them, import all of their traces again with --redact."
        )


def _about_redacted_checks(folders: Sequence[Path]) -> Iterator[str]:
    for folder in folders:
        try:
            scene = read_scene(open_scene(folder))
            redacted = Redacted.read(folder, scene)
        except Refusal as refused:
            yield f"After redaction, this scene cannot run. {refused.message}"
            continue
        for check in filter(redacted.cannot_pass, scene.checks):
            yield (
                f"The check {check.name} of {folder.name} named a secret. Where its verdict rests on that, "
                f"it is not graded. {REWRITE}"
            )


def _few(names: Sequence[str]) -> str:
    return first_few(names, 3)
