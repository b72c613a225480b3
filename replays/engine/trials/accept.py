"""`replayproof scenes accept`: make the writes of a replay's trials the ones that their scenes allow."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evals.scoring.text import times
from replayproof.common.refusals import Refusal
from replays.engine.files import expecting_format, read_lines
from replays.engine.importer.writes import as_written, extend_to_fit
from replays.engine.scenes.folders import SCENE, ReplacedFiles, put_scene, refuse_links, refuse_unfinished
from replays.engine.scenes.production import Definition, ToolsFile, read_production
from replays.engine.scenes.scene import Check, open_scene, read_scene, writes_in
from replays.engine.scenes.validation import check_scenes, choose_scenes
from replays.engine.scenes.writes import ACCEPT, MAX_ALLOWED_WRITES, AllowedWrite, MadeWrite, WriteTally
from replays.engine.settings import ToolSettings, read_replay_settings
from replays.engine.tools.answers import ToolRules
from replays.engine.trials.replay_folder import find_replay_folder, read_replay_record
from replays.engine.trials.result import SceneResult
from replays.engine.trials.writes import trial_writes
from replays.engine.yaml_files import update_yaml


@dataclass(frozen=True, slots=True)
class WriteChange:
    """One entry of the list before and after. None means that the list lacks it."""

    before: dict[str, Any] | None
    after: dict[str, Any] | None

    def __str__(self) -> str:
        old, new = (side and AllowedWrite.model_validate(side) for side in (self.before, self.after))
        if not new:
            return f"- {old}"
        how_often = f"at most {times(new.at_most)}" + ", optional" * new.optional
        if old:
            return f"~ {new}  {how_often} (was at most {times(old.at_most)})"
        return f"+ {new}  {how_often}" + (f", with any {', '.join(new.ignore)}" if new.ignore else "")


@dataclass(slots=True)
class AcceptReport:
    run_id: str
    changes: dict[str, list[WriteChange]] = field(default_factory=dict)
    # By scene, why its writes could not be accepted.
    left_out: dict[str, str] = field(default_factory=dict)
    copies: str | None = None


def accept_writes(root: Path, wanted: Sequence[str], replay: str | None, *, dry_run: bool) -> AcceptReport:
    """Without `wanted`, takes each scene whose `writes` check did not pass in some trial of the replay."""
    folders = choose_scenes(root, wanted)
    replay_folder = find_replay_folder(root, replay)
    record = read_replay_record(replay_folder)
    played = {scene.name: scene for scene in record.scenes}
    settings, definitions = read_replay_settings(root).tools, ToolsFile(root).current()
    report, texts = AcceptReport(record.run_id), {}
    for folder in folders:
        result = played.get(folder.name)
        if not (wanted or (result and _needs_accepting(result))):
            continue
        try:
            if not result:
                raise _refused(f"The replay {record.run_id} did not play it. Replay it, or give --replay.")
            refuse_links(root, folder, folder / SCENE)
            text, changes = _accepted(folder, result, replay_folder, settings, definitions, bool(wanted))
        except Refusal as refusal:
            if wanted:
                raise Refusal(refusal.code, f"{folder.name}: {refusal.message}") from None
            report.left_out[folder.name] = refusal.message
            continue
        if changes:
            report.changes[folder.name], texts[folder] = changes, text
    if not dry_run:
        copies = ReplacedFiles(root)
        for folder, text in texts.items():
            put_scene(root, folder, {SCENE: text}, copies)
        # This grades production on the new lists.
        check_scenes(root, list(texts))
        report.copies = copies.place
    return report


def _needs_accepting(result: SceneResult) -> bool:
    checks = (check for trial in result.trials for check in trial.checks)
    return any(check.get("kind") == "writes" and not check.get("passed") for check in checks)


def _accepted(
    folder: Path,
    result: SceneResult,
    replay_folder: Path,
    settings: ToolSettings,
    definitions: Mapping[str, Definition],
    named: bool,
) -> tuple[str, list[WriteChange]]:
    """The new text of scene.yaml, and what differs in it."""
    refuse_unfinished(folder)
    file = open_scene(folder)
    scene = read_scene(file)
    lists = [(index, check) for index, check in enumerate(scene.checks) if check.writes is not None]
    if not lists:
        raise _refused("It has no `writes` check. Add one with `writes: []`, and replay it again.")
    trials = list(_writes_of_trials(result, replay_folder, ToolRules(scene, settings)))
    if not trials:
        raise _refused("No trial shows an agent that worked to its end. Mend that, and replay it again.")
    production = writes_in(read_production(folder).runs, scene.tools)
    checks, changes = list(file.data["checks"]), []
    for index, check in lists:
        pairs = list(_entries(check, checks[index]["writes"], trials, production, definitions))
        own = [WriteChange(*pair) for pair in pairs if pair[0] != pair[1]]
        if own and not any(each.get("digest") == check.digest for each in result.trials[0].checks):
            # An older replay must not undo an edit, or a later acceptance.
            raise _refused(f"{check.name} was changed after that replay. Replay the scene again.")
        kept = [after for _, after in pairs if after]
        if not named and _drops_every_write(checks[index]["writes"], kept):
            raise _refused(
                "It would no longer need any write, as after a replay of an agent that does nothing. "
                f"If that is right, name it: `{ACCEPT} {shlex.quote(folder.name)}`."
            )
        checks[index] = checks[index] | {"writes": kept}
        changes += own
    return update_yaml(file.text, file.data | {"checks": checks}), changes


def _drops_every_write(before: Sequence[dict[str, Any]], after: Sequence[dict[str, Any]]) -> bool:
    needed, needs = (any(not each.get("optional") for each in side) for side in (before, after))
    return needed and not needs


def _writes_of_trials(
    result: SceneResult, replay_folder: Path, rules: ToolRules
) -> Iterator[list[MadeWrite]]:
    for trial in result.trials:
        if trial.conduct.ran_to_its_end:
            path = replay_folder / result.name / f"trial-{trial.trial}" / "trace.jsonl"
            with expecting_format(path):
                events = [event for _, event in read_lines(path)]
                worked = any(event["kind"] in ("tool_call", "model_call") for event in events)
                writes = trial_writes(events, rules, {})
            if worked:
                yield writes


def _entries(
    check: Check,
    written: Sequence[dict[str, Any]],
    trials: Sequence[Sequence[MadeWrite]],
    production: Sequence[MadeWrite],
    definitions: Mapping[str, Definition],
) -> Iterator[tuple[dict[str, Any] | None, dict[str, Any] | None]]:
    """Each entry before and after. `written` are the check's entries as its file has them."""
    allowed = list(check.writes or ())
    recorded = WriteTally.of(list(allowed), production).counts
    counts = [extend_to_fit(allowed, writes, definitions).counts for writes in trials]
    if len(allowed) > MAX_ALLOWED_WRITES:
        raise _refused(f"Its trials made more than {MAX_ALLOWED_WRITES} different writes.")
    for index, entry in enumerate(allowed):
        before = written[index] if index < len(written) else None
        least, most = (pick(each[index] for each in counts) for pick in (min, max))
        if not most:
            yield before, before if entry.optional else None
            continue
        after = dict(before or as_written(entry))
        # A number above production's is room that the user gave on purpose.
        if not before or most > entry.at_most or most < entry.at_most <= recorded[index]:
            after["at_most"] = most
        yield before, after if least else after | {"optional": True}


def _refused(message: str) -> Refusal:
    return Refusal("nothing_to_accept", message)
