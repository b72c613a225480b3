"""Makes one conversation's five files."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from replays.engine.importing.customer import CustomerWriter
from replays.engine.importing.deriving import choose_checks
from replays.engine.importing.effects import Decided
from replays.engine.importing.person import read_person
from replays.engine.importing.provenance import provenance_text, user_id
from replays.engine.importing.survey import Planned
from replays.engine.scenes import layout
from replays.engine.scenes.grading import grade, results_text
from replays.engine.scenes.observations import observations_text
from replays.engine.scenes.production import Production, production_text
from replays.engine.scenes.scene import open_scene, read_scene
from replays.engine.scenes.toolbox import Definition
from replays.engine.stored import VERSION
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

    def files(self, planned: Planned, production: Production) -> dict[str, str]:
        file = (
            open_scene(planned.folder) if planned.known and (planned.folder / layout.SCENE).exists() else None
        )
        old = file and read_scene(file)
        person = read_person(production)
        written = self.writer.write(person) if len(person.messages) > 1 else None
        derived = planned.known.checks if planned.known else {}
        chosen = choose_checks(production.runs, self.expectations, old.checks if old else [], derived)
        checks = [each.check for each in chosen]

        fields: dict[str, Any] = {"version": VERSION}
        if user := (old and old.user_id) or user_id(production):
            fields["user_id"] = user
        if written:
            fields["customer"] = written.customer.model_dump()
        else:
            fields["task"] = person.messages[0] if person.messages else None
        fields["checks"] = [check.model_dump(exclude_unset=True) for check in checks]
        # What only the user can have set survives.
        theirs = {tool.name: tool.model_dump(exclude_unset=True) for tool in old.tools} if old else {}
        edited = planned.known.edited_effects(old) if planned.known and old else {}
        ours = {
            name: {**theirs.get(name, {}), "name": name, "effect": edited.get(name, each.effect)}
            for name, each in self.effects.items()
        }
        fields["tools"] = list((theirs | ours).values())
        same_kind = old and bool(old.customer) == bool(written)
        fields["agent"] = {
            "input": old.agent.input if old and same_kind else "per_event" if written else "once"
        }

        # An edited check keeps its first record, by which the next import knows that it was edited.
        sources = {check.name: derived[check.name] for check in checks if check.name in derived}
        sources |= {c.check.name: {"source": c.source, "digest": c.check.digest} for c in chosen if c.source}
        inferred = {
            "grouped_by": planned.grouped_by,
            "customer": written and written.provenance,
            "checks": sources,
            "tools": {name: asdict(decided) for name, decided in self.effects.items()},
            "redacted": self.redacted,
        }
        runs = production.runs
        return {
            layout.SCENE: updated(file.text, fields) if file else _HEADER + dump(fields),
            layout.OBSERVATIONS: observations_text(runs),
            layout.PRODUCTION: production_text(production),
            layout.RESULTS: results_text([grade(check, runs) for check in checks]),
            layout.PROVENANCE: provenance_text(production, person, self.tools, inferred),
        }
