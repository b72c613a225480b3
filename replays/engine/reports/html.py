"""Write a replay's report as one HTML file, with no script and no outside request."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from replayproof.common.text import counted, escape_controls
from replays.engine.reports import wording
from replays.engine.reports.comparison import BaselineComparison
from replays.engine.reports.summary import ReplaySummary, observed, trial_status
from replays.engine.trial_server.log import Event
from replays.engine.trials.result import ReplayRecord

# The most that is shown of one message, argument list, result or diff. The trial's trace.jsonl has the rest.
LONGEST_TEXT = 20_000


def report_html(
    record: ReplayRecord,
    summary: ReplaySummary,
    comparison: BaselineComparison | None,
    traces: Callable[[str, int], list[Event]],
) -> str:
    """`traces` gives a trial's events, from its scene's name and its number."""
    template = _templates().get_template("report.html")
    page = template.render(record=record, summary=summary, comparison=comparison, traces=traces)
    return escape_controls(page, keep="\t\n\r")


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(wording=wording, counted=counted, observed=observed, trial_status=trial_status)
    templates.filters["shown"] = _shown
    return templates


def _shown(value: Any, indent: int | None = 2) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=indent)
    if len(text) <= LONGEST_TEXT:
        return text
    return f"{text[:LONGEST_TEXT]}\n… {len(text) - LONGEST_TEXT:,} more characters are in the trial's folder"
