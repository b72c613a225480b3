"""Makes one conversation's five files."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import asdict, dataclass, field
from typing import Any

from evals.scoring.config import InvalidConfig
from portal.traces.run import Run
from replays.engine.importing.customer import CustomerWriter
from replays.engine.importing.deriving import choose_checks, removed_checks
from replays.engine.importing.edits import (
    imported_production,
    merged_observations,
    person_digest,
    person_fields,
    person_was_edited,
)
from replays.engine.importing.effects import Decided
from replays.engine.importing.person import read_person
from replays.engine.importing.provenance import provenance_text, user_id
from replays.engine.importing.secrets import Redaction
from replays.engine.importing.survey import Planned
from replays.engine.scenes import layout
from replays.engine.scenes.checks import Check
from replays.engine.scenes.grading import Result, grade, not_graded, results_text
from replays.engine.scenes.observations import observations_text
from replays.engine.scenes.production import Production, production_text
from replays.engine.scenes.redacted import REWRITE, Redacted
from replays.engine.scenes.scene import open_scene, read_scene
from replays.engine.scenes.toolbox import Definition
from replays.engine.stored import VERSION, read_text
from replays.engine.yaml_writing import dump, updated

_HEADER = """\
# A test made from one production conversation. After an edit, run `replayproof scenes check`.
# The tools' descriptions and schemas are in ../../tools.json.
"""


@dataclass(frozen=True, slots=True)
class Composer:
    tools: Mapping[str, Definition]
    effects: Mapping[str, Decided]
    expectations: Sequence[str]
    writer: CustomerWriter
    redacted: bool
    clean: Redaction = field(default_factory=lambda: Redaction(()))
    # Scenes' names: those whose customer or task stays, and those whose edited observations could not.
    kept_people: list[str] = field(default_factory=list)
    replaced_observations: list[str] = field(default_factory=list)

    def files(
        self, planned: Planned, production: Production, secrets: Set[str] = frozenset()
    ) -> dict[str, str]:
        """`secrets` are those that were taken out of `production`."""
        known, folder = planned.known, planned.folder
        file = open_scene(folder) if known and (folder / layout.SCENE).exists() else None
        old = file and read_scene(file)
        before = imported_production(folder) if known else None
        person = read_person(production)
        keeps_person = bool(known and old and person_was_edited(known, old, before))
        written = self.writer.write(person) if len(person.messages) > 1 and not keeps_person else None
        if file and read_text(file.path) != file.text:
            # It was saved while the model wrote.
            return self.files(planned, production, secrets)
        derived = known.checks if known else {}
        chosen = choose_checks(production.runs, self.expectations, old.checks if old else [], derived)
        checks = [
            Check.model_validate(self.clean(each.check.model_dump(exclude_unset=True))) for each in chosen
        ]

        fields: dict[str, Any] = {"version": VERSION}
        edited_user = known and old and old.user_id != known.user_id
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
        # What only the user can have set survives.
        theirs = {tool.name: tool.model_dump(exclude_unset=True) for tool in old.tools} if old else {}
        edited = known.edited_effects(old) if known and old else {}
        removed = known.removed_tools(old) if known and old else set()
        tools = {
            name: {**theirs.get(name, {}), "name": name, "effect": edited.get(name, each.effect)}
            for name, each in self.effects.items()
            if name not in removed
        }
        fields["tools"] = list((theirs | tools).values())
        usual = _usual_input(fields.get("customer"))
        fields["agent"] = {
            "input": old.agent.input if old and old.agent.input != _usual_input(old.customer) else usual
        }

        # An edited or removed check keeps its first record, by which the next import knows of the edit.
        recorded = {check.name for check in checks} | removed_checks(old.checks if old else [], derived)
        sources = {name: record for name, record in derived.items() if name in recorded}
        sources |= {c.check.name: {"source": c.source, "digest": c.check.digest} for c in chosen if c.source}
        inferred: dict[str, Any] = {
            "grouped_by": planned.grouped_by,
            "customer": {"written_by": "kept"} if keeps_person else written and written.provenance,
            "person_digest": digest,
            "checks": sources,
            "tools": {name: asdict(decided) for name, decided in self.effects.items()},
            "redacted": self.redacted,
        }
        edited_in = self.clean.secrets_in(old and old.model_dump())
        count = max(len(secrets | edited_in), known.secrets if known else 0)
        if self.redacted:
            inferred["secrets"] = count
        runs, redacted = production.runs, Redacted(self.redacted, count == 1)
        observations = (
            merged_observations(folder, before, runs, self.clean) if known else observations_text(runs)
        )
        if observations is None:
            self.replaced_observations.append(folder.name)
        fields = self.clean(fields)
        return {
            layout.SCENE: self._updated(file.text, fields) if file else _HEADER + dump(fields),
            layout.OBSERVATIONS: observations_text(runs) if observations is None else observations,
            layout.PRODUCTION: production_text(production),
            layout.RESULTS: results_text([_graded(check, runs, redacted) for check in checks]),
            layout.PROVENANCE: provenance_text(production, person, self.tools, inferred),
        }

    def _updated(self, text: str, fields: dict[str, Any]) -> str:
        """The fields are clean, so a secret that is left is in a comment."""
        return str(self.clean(updated(text, fields)))


def _graded(check: Check, runs: Sequence[Run], redacted: Redacted) -> Result:
    try:
        return redacted.earned(check, grade(check, runs), runs)
    except InvalidConfig as invalid:
        # Such as a step and a prohibition that differed only in their secrets.
        return not_graded(check, f"Redaction left it invalid: {invalid.cause} {REWRITE}")


def _usual_input(customer: object) -> str:
    return "per_event" if customer else "once"
