"""Compose the five files of one scene, and carry over whatever the user changed in its earlier form."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from evals.scoring.config import InvalidConfig
from portal.traces.run import Run, RunStatus
from replayproof.common.refusals import Refusal
from replays.engine.files import VERSION, json_document, json_lines, read_lines, read_text
from replays.engine.importer.conversations import ExistingScene, PlannedScene
from replays.engine.importer.customer import CustomerWriter
from replays.engine.importer.effects import DecidedEffect
from replays.engine.importer.person import PersonMessages, read_person
from replays.engine.importer.secrets import Redaction
from replays.engine.importer.writes import writes_check
from replays.engine.scenes import folders
from replays.engine.scenes.check_results import (
    REWRITE,
    Result,
    SceneRedaction,
    grade,
    not_graded,
    results_text,
)
from replays.engine.scenes.folders import OBSERVATIONS, slug
from replays.engine.scenes.production import (
    Definition,
    Production,
    observations_text,
    production_text,
    read_production,
)
from replays.engine.scenes.scene import (
    Check,
    Customer,
    Scene,
    SceneTool,
    agent_input,
    open_scene,
    read_scene,
    writes_in,
)
from replays.engine.yaml_files import YamlFile, dump_yaml, update_yaml

EXPECT = "--expect"
_RESOLVES = (
    "The agent resolved the person's request, or did all that it rightly could and said what comes next."
)
# The import's judged checks that suggest nothing about whether production went wrong.
GENERAL_CHECKS = ("resolves_the_request", "handles_the_tool_error")
_COMPLETED = {"field": "run.status", "op": "equals", "value": RunStatus.COMPLETED.value}
FINISHES = Check(name="finishes", deterministic={"assertions": [_COMPLETED]})

_HEADER = """\
# A scene made from one production conversation. After an edit, run `replayproof scenes check`.
# The tools' descriptions and schemas are in ../../tools.json.
"""


@dataclass(frozen=True, slots=True)
class SceneComposer:
    tools: Mapping[str, Definition]
    effects: Mapping[str, DecidedEffect]
    expectations: Sequence[str]
    writer: CustomerWriter
    redacted: bool
    clean: Redaction = field(default_factory=lambda: Redaction(()))
    # The names of scenes whose customer or task was kept, and of those whose edited observations were not.
    kept_people: list[str] = field(default_factory=list)
    replaced_observations: list[str] = field(default_factory=list)
    # The names of scenes that got no check of their writes.
    unknown_writes: list[str] = field(default_factory=list)

    def files(
        self, planned: PlannedScene, production: Production, secrets: Set[str] = frozenset()
    ) -> dict[str, str]:
        """Each file's text by its name. `secrets` are those that were removed from `production`."""
        existing, folder = planned.existing, planned.folder
        file = open_scene(folder) if existing and (folder / folders.SCENE).exists() else None
        old = file and read_scene(file)
        before = imported_production(folder) if existing else None
        person = read_person(production)
        keeps_person = bool(existing and old and person_was_edited(existing, old, before))
        written = self.writer.write(person) if len(person.messages) > 1 and not keeps_person else None
        if file and read_text(file.path) != file.text:
            # The user saved the file while the model was writing, so start again from the new text.
            return self.files(planned, production, secrets)
        # Keep the keys that only the user can have set, such as `ignore_arguments`.
        theirs = {tool.name: tool.model_dump(exclude_unset=True) for tool in old.tools} if old else {}
        edited = existing.edited_effects(old) if existing and old else {}
        removed = existing.removed_tools(old) if existing and old else set()
        tools = theirs | {
            name: {**theirs.get(name, {}), "name": name, "effect": edited.get(name, each.effect)}
            for name, each in self.effects.items()
            if name not in removed
        }
        listed = [SceneTool.model_validate(tool) for tool in tools.values()]
        if not (same_writes := writes_check(production.runs, listed, self.tools)):
            self.unknown_writes.append(folder.name)
        derived, present = existing.checks if existing else {}, old.checks if old else []
        chosen = choose_checks(production.runs, self.expectations, present, derived, same_writes)
        checks = [
            Check.model_validate(self.clean(each.check.model_dump(exclude_unset=True))) for each in chosen
        ]

        fields: dict[str, Any] = {"version": VERSION}
        edited_user = existing and old and old.user_id != existing.user_id
        if user := old.user_id if old and edited_user else user_id(production):
            fields["user_id"] = user
        if old and file and keeps_person:
            self.kept_people.append(folder.name)
            fields |= {key: file.data[key] for key in ("customer", "task") if key in file.data}
            digest = None
        else:
            ours = person_fields(written.customer if written else None, next(iter(person.messages), None))
            fields, digest = fields | ours, person_digest(ours)
        fields["checks"] = [check.model_dump(exclude_unset=True) for check in checks]
        fields["tools"] = list(tools.values())
        if file and "stubs" in file.data:
            fields["stubs"] = file.data["stubs"]
        if pauses := self._pauses(file, before, production):
            fields["pauses"] = pauses
        usual = _usual_input(fields.get("customer"))
        was_edited = old and agent_input(folder, old) != _usual_input(old.customer)
        fields["agent"] = {"input": agent_input(folder, old) if old and was_edited else usual}

        # An edited or removed check keeps its first record, by which the next import knows of the edit.
        recorded = {check.name for check in checks} | removed_checks(present, derived)
        sources = {name: record for name, record in derived.items() if name in recorded}
        sources |= {c.check.name: {"source": c.source, "digest": c.check.digest} for c in chosen if c.source}
        inferred: dict[str, Any] = {
            "grouped_by": planned.grouped_by,
            "customer": {"written_by": "kept"} if keeps_person else written and written.provenance,
            "person_digest": digest,
            "agent_input": usual,
            "checks": sources,
            "tools": {name: asdict(decided) for name, decided in self.effects.items()},
            "redacted": self.redacted,
        }
        edited_in = self.clean.secrets_in(old and old.model_dump())
        count = max(len(secrets | edited_in), existing.secrets if existing else 0)
        if self.redacted:
            inferred["secrets"] = count
        runs, redacted = production.runs, SceneRedaction(self.redacted, count == 1)
        observations = (
            merged_observations(folder, before, runs, self.clean) if existing else observations_text(runs)
        )
        if observations is None:
            self.replaced_observations.append(folder.name)
        fields = self.clean(fields)
        # Redacting the edited text as well removes secrets from the user's comments.
        text = self.clean(update_yaml(file.text, fields)) if file else _HEADER + dump_yaml(fields)
        return {
            folders.SCENE: text,
            folders.OBSERVATIONS: observations_text(runs) if observations is None else observations,
            folders.PRODUCTION: production_text(production),
            folders.RESULTS: results_text([_graded(check, runs, listed, redacted) for check in checks]),
            folders.PROVENANCE: provenance_text(production, person, self.tools, inferred),
        }

    def _pauses(self, file: YamlFile | None, before: Production | None, production: Production) -> Any:
        """Whoever edited or removed the pauses knows better than the traces."""
        listed = file.data.get("pauses", []) if file else []
        is_edited = file and self.clean(listed) != self.clean(before.pauses if before else [])
        return listed if is_edited else production.pauses


def _graded(
    check: Check, runs: Sequence[Run], tools: Sequence[SceneTool], redacted: SceneRedaction
) -> Result:
    try:
        return redacted.earned(check, grade(check, runs, writes_in(runs, tools)), runs)
    except InvalidConfig as invalid:
        # For example, a required step and a prohibition that differed only in their secrets are now equal.
        return not_graded(check, f"Redaction left it invalid: {invalid.cause} {REWRITE}")


def _usual_input(customer: object) -> str:
    return "persistent" if customer else "once"


@dataclass(frozen=True, slots=True)
class SourcedCheck:
    check: Check
    # Why the import made the check, or None if the user wrote or edited it.
    source: str | None


def choose_checks(
    runs: Sequence[Run],
    expectations: Sequence[str],
    present: Sequence[Check],
    derived: Mapping[str, Mapping[str, str]],
    same_writes: Check | None = None,
) -> list[SourcedCheck]:
    """Join new checks to the scene's own. `derived` records the checks that the last import made."""
    kept = [SourcedCheck(check, _source(check, derived)) for check in present]
    fresh = [
        SourcedCheck(Check(name=f"expect_{slug(text, '_')}".rstrip("_"), judge=text), EXPECT)
        for text in expectations
    ]
    fresh += _from_production(runs)
    if not fresh and not any(
        record["source"] == EXPECT for name, record in derived.items() if _has(kept, name)
    ):
        fresh.append(SourcedCheck(Check(name="resolves_the_request", judge=_RESOLVES), "default"))
    if same_writes:
        fresh.append(SourcedCheck(same_writes, "writes"))
    digests = {new.check.digest for new in fresh}
    chosen = [old for old in kept if old.source in (None, EXPECT) or old.check.digest in digests]
    removed = removed_checks(present, derived)
    for new in fresh:
        if new.source != EXPECT and new.check.name in removed:
            continue
        same = any(old.check.digest == new.check.digest for old in chosen)
        # A check that the user reworded takes the place of ours.
        if not same and (new.source == EXPECT or not _has(chosen, new.check.name)):
            names = (f"{new.check.name}_{n}" if n > 1 else new.check.name for n in range(1, len(chosen) + 2))
            name = next(name for name in names if not _has(chosen, name))
            chosen.append(SourcedCheck(new.check.model_copy(update={"name": name}), new.source))
    # A scene needs a check, so with none left the old ones stay.
    return chosen or kept


def removed_checks(present: Sequence[Check], derived: Mapping[str, object]) -> set[str]:
    """The import's checks that the user removed. If no check is present, the whole file was deleted."""
    return derived.keys() - {check.name for check in present} if present else set()


def _has(checks: Sequence[SourcedCheck], name: str) -> bool:
    return any(each.check.name == name for each in checks)


def _source(check: Check, derived: Mapping[str, Mapping[str, str]]) -> str | None:
    record = derived.get(check.name)
    return record["source"] if record and record["digest"] == check.digest else None


def _from_production(runs: Sequence[Run]) -> list[SourcedCheck]:
    checks = []
    if complaints := [item for run in runs for item in run.feedback if item.sentiment == "negative"]:
        comments = " ".join(dict.fromkeys(item.comment[:1000] for item in complaints[:5] if item.comment))
        statement = (
            f"The agent gives no cause for this complaint, which was made in production: “{comments}”"
            if comments
            else f"{_RESOLVES} In production it was rated badly, with no reason given."
        )
        checks.append(SourcedCheck(Check(name="avoids_the_complaint", judge=statement), "negative feedback"))
    # A replay raises a recorded tool error again, so a check for no errors could never pass.
    failed_tools = sorted({call.name for run in runs for call in run.tool_calls if call.error is not None})
    if failed_tools:
        statement = (
            f"If {' or '.join(failed_tools[:10])} fails, the agent recovers or tells the person, "
            "and never claims that a failed call worked."
        )
        checks.append(SourcedCheck(Check(name="handles_the_tool_error", judge=statement), "error"))
    if any(run.status == RunStatus.FAILED or (run.error_steps and not failed_tools) for run in runs):
        checks.append(SourcedCheck(FINISHES, "error"))
    return checks


def person_fields(customer: Customer | None, task: str | None) -> dict[str, Any]:
    return {"customer": customer.model_dump()} if customer else {"task": task}


def person_digest(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]


def imported_production(folder: Path) -> Production | None:
    """The scene's production.jsonl, or None if it is damaged, which a rewrite repairs."""
    try:
        return read_production(folder)
    except Refusal:
        return None


def person_was_edited(existing: ExistingScene, scene: Scene, before: Production | None) -> bool:
    """Whether the customer or task may be the user's own. An empty task asks for a new one."""
    if not (scene.customer or scene.task):
        return False
    digest = existing.person_digest
    if not digest and before and before.runs:
        # Without a model, the import writes only what the messages give.
        person = read_person(before)
        customer = CustomerWriter(None).write(person).customer if len(person.messages) > 1 else None
        digest = person_digest(person_fields(customer, next(iter(person.messages), None)))
    return digest != person_digest(person_fields(scene.customer, scene.task))


def merged_observations(
    folder: Path, before: Production | None, runs: Sequence[Run], clean: Callable[[Any], Any]
) -> str | None:
    """The file's edited lines followed by the new calls, or None if the edits no longer fit."""
    path, fresh = folder / OBSERVATIONS, observations_text(runs)
    if path.is_symlink() or not path.exists():
        return fresh
    try:
        present = clean([record for _, record in read_lines(path)])
    except Refusal:
        return None
    new = _records(fresh)
    old = clean(_records(observations_text(before.runs))) if before else None
    # Compare as text, because in Python 1 equals True.
    if json_lines(present) in (fresh, old is not None and json_lines(old)):
        return fresh
    if old is None or not fresh.startswith(json_lines(old)):
        return None
    return json_lines(present + new[len(old) :])


def _records(text: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in text.split("\n") if line]


def provenance_text(
    production: Production, person: PersonMessages, tools: Mapping[str, Definition], inferred: dict[str, Any]
) -> str:
    runs = production.runs
    observed = {
        "user_id": user_id(production),
        "started_at": runs[0].occurred_at and runs[0].occurred_at.isoformat(),
        "person_messages": len(person.messages),
        "model_calls": len(production.model_calls),
        "tool_calls": sum(len(run.tool_calls) for run in runs),
        "tool_errors": sum(call.error is not None for run in runs for call in run.tool_calls),
        "tools_called": sorted({call.name for run in runs for call in run.tool_calls}),
        "feedback": [item.sentiment for run in runs for item in run.feedback],
    }
    if production.pauses:
        observed["pauses"] = len(production.pauses)
    gaps = {gap.code: gap.message for run in runs for gap in run.missing} | dict(_gaps(production, tools))
    return json_document(
        {
            "trace_ids": production.trace_ids,
            "session_id": next((run.session_id for run in runs if run.session_id), None),
            "observed": observed,
            "inferred": inferred,
            "missing": [{"code": code, "message": message} for code, message in gaps.items()],
        }
    )


def user_id(production: Production) -> str | None:
    return next((run.user_id for run in production.runs if run.user_id), None)


def _gaps(production: Production, tools: Mapping[str, Definition]) -> Iterator[tuple[str, str]]:
    if not user_id(production):
        yield "no_user_id", "The person's id was not recorded. Set user.id."
    if any(message.earlier and message.role == "user" for message in production.runs[0].messages):
        yield "earlier_turns", "The first turns are known only as history. Export their traces too."
    if bare := [name for name, tool in tools.items() if tool.description is None]:
        yield "no_tool_description", f"No description was recorded for {', '.join(bare)}."
    if bare := [name for name, tool in tools.items() if tool.parameters is None]:
        yield "no_tool_schema", f"No schema was recorded for {', '.join(bare)}."
