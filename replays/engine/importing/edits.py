"""Tells what a person changed in a scene from what the import wrote."""

import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from portal.traces.run import Run
from replayproof.common.refusals import Refusal
from replays.engine.importing.customer import CustomerWriter
from replays.engine.importing.existing import Known
from replays.engine.importing.person import read_person
from replays.engine.scenes.layout import OBSERVATIONS
from replays.engine.scenes.observations import observations_text
from replays.engine.scenes.production import Production, read_production
from replays.engine.scenes.scene import Customer, Scene
from replays.engine.stored import lines, read_lines


def person_fields(customer: Customer | None, task: str | None) -> dict[str, Any]:
    return {"customer": customer.model_dump()} if customer else {"task": task}


def person_digest(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()[:16]


def imported_production(folder: Path) -> Production | None:
    """None if it is damaged, which a rewrite mends."""
    try:
        return read_production(folder)
    except Refusal:
        return None


def person_was_edited(known: Known, scene: Scene, before: Production | None) -> bool:
    """An empty task asks for the import's own. What cannot be shown to be the import's counts as edited."""
    if not (scene.customer or scene.task):
        return False
    digest = known.person_digest
    if not digest and before and before.runs:
        # Without a model, the import writes only what the messages give.
        person = read_person(before)
        customer = CustomerWriter(None).write(person).customer if len(person.messages) > 1 else None
        digest = person_digest(person_fields(customer, next(iter(person.messages), None)))
    return digest != person_digest(person_fields(scene.customer, scene.task))


def merged_observations(
    folder: Path, before: Production | None, runs: Sequence[Run], clean: Callable[[Any], Any]
) -> str | None:
    """The file's edited lines, then the calls that are new. None if edits cannot be carried over."""
    path, fresh = folder / OBSERVATIONS, observations_text(runs)
    if path.is_symlink() or not path.exists():
        return fresh
    try:
        present = clean([record for _, record in read_lines(path)])
    except Refusal:
        return None
    new = _records(fresh)
    old = clean(_records(observations_text(before.runs))) if before else None
    # As text, since to Python 1 equals true.
    if lines(present) in (fresh, old is not None and lines(old)):
        return fresh
    return lines(present + new[len(old) :]) if old is not None and fresh.startswith(lines(old)) else None


def _records(text: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in text.split("\n") if line]
