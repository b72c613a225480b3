"""A replay's tests by their trials."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

from portal.core.actors import Actor
from portal.runs.models import run_path
from replays.engine.reporting import wording
from replays.engine.reporting.summary import SceneSummary
from replays.models import Trial
from replays.views.looks import LOOKS, Look, plain_arguments

MOST_FINDINGS = 20


class Cell(NamedTuple):
    number: int
    look: Look
    url: str | None


class Finding(NamedTuple):
    badge: str
    tone: str
    subject: str
    text: str


def cells_by_test(actor: Actor, replay_id: UUID, tests: Sequence[SceneSummary]) -> dict[str, list[Cell]]:
    """A stored trial that the summaries leave out is one that the actor may not see yet."""
    statuses = {(test.name, trial.trial): trial.status for test in tests for trial in test.trials}
    trials = Trial.of(actor.project).filter(
        test__replay__replay_id=replay_id, test__name__in=[test.name for test in tests]
    )
    cells = defaultdict(list)
    for name, number, finished, run_id in trials.order_by("number").values_list(
        "test__name", "number", "finished_at", "run__run_id"
    ):
        otherwise = "hidden" if run_id else "not_run" if finished else "waiting"
        url = run_id and run_path(actor.project, run_id)
        cells[name].append(Cell(number, LOOKS[statuses.get((name, number), otherwise)], url))
    return cells


def row(test: SceneSummary, cells: list[Cell]) -> dict[str, Any]:
    findings = _findings(test)
    return {
        "test": test,
        "cells": cells,
        "outcome": wording.outcome(test) if test.trials else "",
        "production": wording.PRODUCTION[test.production_failure] if test.valid else "",
        "findings": findings[:MOST_FINDINGS],
        "writes": [
            (write, plain_arguments(write.arguments), wording.write_marks(write))
            for write in test.writes[:MOST_FINDINGS]
        ],
        "left_out": max(0, len(findings) - MOST_FINDINGS),
    }


def _findings(test: SceneSummary) -> list[Finding]:
    found = [
        Finding(badge, tone, "", f"{wording.trial_numbers(why.trials)}: {why.message}")
        for badge, tone, causes in (("Invalid", "warning", test.faults), ("Crashed", "bad", test.crashes))
        for why in causes
    ]
    found += [
        Finding("Cut short", "warning", "", f"{wording.trial_numbers(why.trials)}: {why.text}")
        for why in test.cut_short
    ]
    for check in test.checks:
        if check.skipped:
            found.append(Finding("Skipped", "", check.name, "on purpose"))
        elif check.failed:
            found.append(Finding("Failed", "bad", check.name, wording.check_failure(check)))
        elif check.graded:
            before = "; production failed it" if check.production_passed is False else ""
            found.append(
                Finding("Passed", "good", check.name, f"in {check.graded}/{check.graded} trials{before}")
            )
        if test.status == "no_verdict":
            found += [
                Finding("Not graded", "", check.name, f"{wording.trial_numbers(why.trials)}: {why.text}")
                for why in check.not_graded
            ]
    if diverged := sorted(number for where in test.divergences for number in where.trials):
        found.append(
            Finding("Diverged", "warning", "", f"from production in {wording.trial_numbers(diverged)}")
        )
    return found
