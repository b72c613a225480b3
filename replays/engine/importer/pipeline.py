"""Run an import from start to end, and word its warnings."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from evals.scoring.config import InvalidConfig
from evals.scoring.text import first_few
from portal.gateway.config import Gateway
from portal.traces.conversations import session_conversation_id
from portal.traces.spool import GatheredRuns
from replayproof.common.refusals import Refusal
from replayproof.common.text import counted
from replays.engine.files import read_text, write_text
from replays.engine.importer.conversations import (
    ExistingScenes,
    PlannedScene,
    load_conversation,
    runs_by_conversation,
)
from replays.engine.importer.customer import CustomerWriter
from replays.engine.importer.effects import decide_effect, infer_effect
from replays.engine.importer.questions import ImportQuestion, questions, settings_changes, settings_warnings
from replays.engine.importer.scene_files import SceneComposer
from replays.engine.importer.secrets import (
    Redaction,
    find_secrets,
    runs_to_withhold,
    secrets_in_scene,
    secrets_in_spans,
    spellings,
)
from replays.engine.scenes.check_results import REWRITE, SceneRedaction
from replays.engine.scenes.folders import (
    FILES,
    IMPORTED,
    PROVENANCE,
    SCENE,
    SCENES,
    TOOLS,
    ReplacedFiles,
    finish_rewrite,
    put_scene,
    refuse_links,
    scene_folders,
    scene_name,
)
from replays.engine.scenes.production import Definition, Record, ToolsFile, traces_of
from replays.engine.scenes.scene import Check, Scene, open_scene, read_scene
from replays.engine.scenes.writes import MAX_ALLOWED_WRITES
from replays.engine.settings import SettingsFile, ToolSettings

HARMFUL_GAPS = {
    *("dropped_attributes", "cut_values", "root_missing", "orphan_spans"),
    *("unknown_speaker", "unread_tool_call", "no_resume"),
}


Status = Literal["created", "rewritten", "kept"]


@dataclass(frozen=True, slots=True)
class ImportOptions:
    expectations: Sequence[str] = ()
    answers: dict[str, list[str]] = field(default_factory=dict)
    force: bool = False
    redact: bool = False
    gateway: Gateway | None = None
    # Whether the traces and scenes go on to a portal, so that those with a secret must be found.
    uploads: bool = False


@dataclass(frozen=True, slots=True)
class ImportedScene:
    name: str
    path: str
    status: Status
    trace_ids: list[str]
    tool_calls: int


@dataclass(frozen=True, slots=True)
class ImportReport:
    traces: int
    traces_without_agent_activity: int
    conversations: int
    tool_calls: int
    scenes: list[ImportedScene]
    tools: list[dict[str, str]]
    customers: dict[str, int]
    model_calls: int
    redacted: bool
    # The ids of runs and the names of scenes that still hold a secret, and so must not be sent to a portal.
    withheld_traces: list[str]
    withheld_scenes: list[str]
    copies: str | None
    questions: list[ImportQuestion]
    warnings: list[str]


def import_traces(
    gathered: GatheredRuns,
    root: Path,
    options: ImportOptions,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> ImportReport:
    done = 0

    def advance(runs: int) -> None:
        nonlocal done
        progress(done := done + runs, 2 * len(gathered))

    expectations = [_expectation(text) for text in options.expectations]
    refuse_links(root)
    settings, tools_file = SettingsFile(root), ToolsFile(root)
    defined = dict(tools_file.definitions)
    rescued = ReplacedFiles(root, partial(_copy_text, {}) if options.redact else str)
    for folder in scene_folders(root):
        finish_rewrite(root, folder, rescued)
    guards_upload = options.uploads and not settings.upload_secrets
    found = survey_input(gathered, root, tools_file, options.redact, advance, thorough=guards_upload)
    if not found.conversations:
        traces = counted(len(gathered), "trace")
        message = f"The input has {traces}, but no model call, tool call or step of an agent."
        raise Refusal("no_agent_activity", f"{message} Export the agent's own spans, and import those.")
    refuse_links(root, *(planned.folder for planned in found.conversations))
    forms = {form: kind for secret, kind in found.secrets.items() for form in spellings(secret)}
    statuses = {p.folder: _status(p, options, forms) for p in found.conversations}
    present = {
        p.folder: read_scene(open_scene(p.folder))
        for p in found.conversations
        if p.existing and (statuses[p.folder] == "kept" or (p.folder / SCENE).exists())
    }

    redact = found.redact
    copies = ReplacedFiles(root, partial(_copy_text, found.secrets) if redact else str)
    clean = Redaction(found.secrets if redact else ())
    tools_file.definitions = {
        key: Definition(**clean(asdict(tool))) for key, tool in tools_file.definitions.items()
    }
    tools = tools_file.current()
    changes = settings_changes(options.answers, settings.tools, tools)
    answers = ToolSettings.model_validate(settings.tools.model_dump(exclude_unset=True) | changes)
    effects = {name: decide_effect(tool, answers) for name, tool in tools.items()}
    every_secret = Redaction(found.secrets)
    writer = CustomerWriter(options.gateway, every_secret.changes)
    composer = SceneComposer(tools, effects, clean(expectations), writer, redact, clean)

    if any(tools_file.definitions[key] != tool for key, tool in defined.items()):
        copies.keep(tools_file.path)
    write_text(tools_file.path, tools_file.text())
    settings.remember(changes)
    scenes = []
    for planned in found.conversations:
        status = statuses[planned.folder]
        if status != "kept":
            conversation = load_conversation(gathered, planned.run_ids)
            secrets = clean.secrets_in([conversation.runs, conversation.model_calls])
            files = composer.files(planned, conversation.production(clean), secrets)
            put_scene(root, planned.folder, files, copies)
        advance(len(planned.run_ids))
        name, path = planned.folder.name, planned.folder.as_posix()
        scenes.append(ImportedScene(name, path, status, planned.trace_ids, planned.tool_calls))
    if redact:
        copies.clean_all()

    kept = [(p, present[p.folder]) for p in found.conversations if statuses[p.folder] == "kept"]
    holding = _secrets_on_disk(found, root, forms)
    warnings = [
        *gathered.warnings,
        *(f"{counted(count, 'trace')}: {message}" for message, count in found.gaps.most_common()),
        *settings_warnings(answers, tools),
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
    if found.bare_model_calls:
        warnings.append(
            f"Left out {counted(found.bare_model_calls, 'trace')} of one model call with no messages. "
            "Anthropic's client writes these unless ANTHROPIC_OPEN_TELEMETRY=false is set."
        )
    if unknown := [folder.name for folder in scene_folders(root) if not (folder / PROVENANCE).exists()]:
        warnings.append(
            f"{PROVENANCE} is missing from {_first_three(unknown)}, "
            "so its conversation may have a second scene."
        )
    if unasked := [planned.folder.name for planned in found.conversations if not planned.opening]:
        warnings.append(
            f"The person's first message was not recorded for {_first_three(unasked)}. Add it in scene.yaml."
        )
    withholds = bool(found.secrets) and (redact or guards_upload)
    return ImportReport(
        traces=len(gathered),
        traces_without_agent_activity=found.idle_traces,
        conversations=len(scenes),
        tool_calls=sum(scene.tool_calls for scene in scenes),
        scenes=scenes,
        tools=[{"name": name, "effect": decided.effect} for name, decided in effects.items()],
        customers=dict(writer.authors),
        model_calls=writer.model_calls,
        redacted=redact and bool(found.secrets),
        withheld_traces=runs_to_withhold(gathered, every_secret) if withholds else [],
        # Every scene is sent with tools.json.
        withheld_scenes=[s.name for s in scenes if withholds and holding.keys() & {s.name, TOOLS.name}],
        copies=copies.place,
        questions=questions(answers, effects) if tools else [],
        warnings=warnings,
    )


@dataclass(slots=True)
class InputSurvey:
    conversations: list[PlannedScene] = field(default_factory=list)
    secrets: dict[str, str] = field(default_factory=dict)
    idle_traces: int = 0
    bare_model_calls: int = 0
    # What the instrumentation left out that a scene needs, and in how many traces.
    gaps: Counter[str] = field(default_factory=Counter)
    # An earlier --redact into this folder counts too, so that its secrets do not come back.
    redact: bool = False


def survey_input(
    gathered: GatheredRuns,
    root: Path,
    tools_file: ToolsFile,
    redact: bool,
    advance: Callable[[int], None],
    *,
    thorough: bool = False,
) -> InputSurvey:
    """The first pass. It adds the input's tools to `tools_file` in memory, and writes nothing.

    With `thorough`, as when it redacts, it also looks for secrets in the raw spans and the existing scenes.
    """
    found, earlier = InputSurvey(), ExistingScenes(root)
    found.redact = redact or earlier.any_redacted
    bare: list[PlannedScene] = []
    for conversation_id, run_ids in runs_by_conversation(gathered).items():
        conversation = load_conversation(gathered, run_ids)
        advance(len(run_ids))
        runs = conversation.runs
        if not runs:
            found.idle_traces += len(run_ids)
            continue
        for tool in conversation.tools:
            tools_file.add(tool)
        found.gaps.update(
            gap["message"] for run in runs for gap in run["missing"] if gap["code"] in HARMFUL_GAPS
        )
        found.secrets |= find_secrets([runs, conversation.model_calls])
        trace_ids = [each for run in runs for each in traces_of(run["run_id"], run.get("paused"))]
        paused = [run["paused"] for run in runs if "paused" in run]
        found.idle_traces += len(run_ids) - len(trace_ids)
        session = next((run["session_id"] for run in runs if run["session_id"]), None)
        in_session = bool(session) and conversation_id == session_conversation_id(session or "")
        planned = PlannedScene(
            run_ids=run_ids,
            trace_ids=trace_ids,
            grouped_by="session id" if in_session else "input prefix" if len(runs) > 1 else "single trace",
            tool_calls=sum(len(run["tool_calls"]) for run in runs),
            model_calls=len(conversation.model_calls),
            opening=(runs[0]["input"] or "")[:2000],
            existing=earlier.claim(trace_ids, session if in_session else None),
            pauses=sum(len(each["pauses"]) for each in paused),
            calls_left_out=sum(each["calls_left_out"] for each in paused),
        )
        (bare if all(map(_is_bare_model_call, runs)) else found.conversations).append(planned)
    if found.conversations:
        found.bare_model_calls = sum(len(planned.trace_ids) for planned in bare)
    else:
        found.conversations = bare
    found.secrets |= find_secrets([asdict(tool) for tool in tools_file.definitions.values()])
    if found.redact or thorough:
        found.secrets |= secrets_in_spans(gathered)
        for existing in (planned.existing for planned in found.conversations):
            if existing and not existing.redacted:
                found.secrets |= secrets_in_scene(existing.folder)
    # A folder's name never holds a secret, with or without --redact.
    clean = Redaction(found.secrets)
    for planned in found.conversations:
        if planned.existing:
            planned.folder = planned.existing.folder
        else:
            name = scene_name(clean(planned.opening), planned.trace_ids[0], earlier.names)
            earlier.names.add(name)
            planned.folder = root / IMPORTED / name
    return found


def _is_bare_model_call(run: Record) -> bool:
    """Anthropic's client writes such a trace for each call, beside the trace of the framework above it."""
    said = run["input"] or run["output"] or run["messages"] or run["tool_calls"]
    return not said and len(run["steps"]) == run["model_calls"] == 1


def _expectation(text: str) -> str:
    try:
        Check(name="expect", judge=text.strip()).scorer()
    except (ValueError, InvalidConfig):
        message = "--expect takes a sentence that should be true of each conversation, as plain text."
        raise Refusal("invalid_argument", message) from None
    return text.strip()


def _status(planned: PlannedScene, options: ImportOptions, forms: Mapping[str, str]) -> Status:
    if not planned.existing:
        return "created"
    wanted = options.force or (options.redact and _kinds_in(_files(planned), forms))
    return "rewritten" if wanted and not _would_lose_turns(planned) else "kept"


def _copy_text(secrets: Mapping[str, str], text: str) -> str:
    """Redact a file's copy. YAML indents a key of several lines, so the text is searched again as it is."""
    return str(Redaction({*secrets, *find_secrets([text])})(text))


def _would_lose_turns(planned: PlannedScene) -> bool:
    existing = planned.existing
    calls = _calls(planned) + (0 if existing and existing.pauses else planned.calls_left_out)
    return bool(existing and (set(existing.trace_ids) - set(planned.trace_ids) or existing.calls > calls))


def _calls(planned: PlannedScene) -> int:
    return planned.model_calls + planned.tool_calls


def _about_kept(kept: Sequence[tuple[PlannedScene, Scene]], composer: SceneComposer) -> Iterator[str]:
    effects = {name: decided.effect for name, decided in composer.effects.items()}
    outdated: dict[str, list[str]] = {}
    for planned, scene in kept:
        existing = planned.existing
        assert existing
        causes = {
            "this input has more turns": planned.trace_ids != existing.trace_ids
            or _calls(planned) > existing.calls,
            "production's pauses are missing": planned.pauses > existing.pauses,
            "the tools or effects have changed": not {
                (name, effect)
                for name, effect in (effects | existing.edited_effects(scene)).items()
                if name not in existing.removed_tools(scene)
            }
            <= {t.name: t.effect for t in scene.tools}.items(),
            "a check from --expect is missing": any(
                t not in [c.judge for c in scene.checks] for t in composer.expectations
            ),
        }
        advice = [
            f"{cause}. Add --force to rewrite, which keeps your edits"
            for cause, holds in causes.items()
            if holds
        ]
        if _would_lose_turns(planned):
            advice = ["this input lacks some turns. Import all of the traces together, with --force"]
        for text in advice:
            outdated.setdefault(text, []).append(planned.folder.name)
    for text, names in outdated.items():
        yield f"Kept {counted(len(names), 'scene')} ({_first_three(names)}), for which {text}."


def _about_edits(
    root: Path, composer: SceneComposer, copies: ReplacedFiles, rescued: ReplacedFiles
) -> Iterator[str]:
    if names := composer.kept_people:
        yield (
            f"Kept the customer or task of {counted(len(names), 'scene')}, which may be your own: "
            f"{_first_three(names)}. "
            "To have one written again, put an empty `task:` in its place, and add --force."
        )
    if names := composer.replaced_observations:
        yield (
            f"The edits to observations.jsonl in {counted(len(names), 'scene')} do not fit "
            f"the calls of this input: {_first_three(names)}. Take them from {copies.place}."
        )
    if names := composer.unknown_writes:
        yield (
            f"No check of the writes was made for {counted(len(names), 'scene')}, whose traces lack a call "
            f"or its arguments, or hold over {MAX_ALLOWED_WRITES} writes: {_first_three(names)}."
        )
    if rescued.place:
        yield f"A stopped rewrite was finished. The files that it replaced are in {rescued.place}."
    for stranded in sorted((root / SCENES).glob(".import-*/old")):
        yield (
            f"An earlier release was stopped while it rewrote a scene, and left it in {stranded}. "
            "Take your edits from there, and delete that folder."
        )


def _secrets_on_disk(found: InputSurvey, root: Path, forms: Mapping[str, str]) -> dict[str, set[str]]:
    # This reads the disk, so that kept scenes count too.
    places = {p.folder.name: _files(p) for p in found.conversations} | {TOOLS.name: [root / TOOLS]}
    return {name: kinds for name, paths in places.items() if (kinds := _kinds_in(paths, forms))}


def _files(planned: PlannedScene) -> list[Path]:
    return [planned.folder / name for name in FILES]


def _kinds_in(paths: Sequence[Path], forms: Mapping[str, str]) -> set[str]:
    text = "".join(read_text(path) for path in paths if forms and path.exists())
    return {kind for form, kind in forms.items() if form in text}


def _about_secrets(holding: Mapping[str, set[str]]) -> Iterator[str]:
    if holding:
        kinds = ", ".join(sorted(set().union(*holding.values())))
        yield (
            f"What looks like a secret ({kinds}) is in {_first_three(list(holding))}. "
            "Before you commit them, import all of their traces again with --redact."
        )


def _about_redacted_checks(folders: Sequence[Path]) -> Iterator[str]:
    for folder in folders:
        try:
            scene = read_scene(open_scene(folder))
            redacted = SceneRedaction.read(folder, scene)
        except Refusal as refused:
            yield f"After redaction, this scene cannot be replayed. {refused.message}"
            continue
        for check in filter(redacted.cannot_pass, scene.checks):
            yield (
                f"The check {check.name} of {folder.name} named a secret. Where its verdict rests on that, "
                f"it is not graded. {REWRITE}"
            )


def _first_three(names: Sequence[str]) -> str:
    return first_few(names, 3)
