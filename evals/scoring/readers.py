"""Reads a field from one run or a conversation. None means that it was not recorded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from portal.traces.failures import has_failed
from portal.traces.run import Run, RunStatus, RunSummary, RunWithCalls, ToolCall

Runs = Sequence[RunSummary]
Reader = Callable[[Runs], Any]
RunReader = Callable[[RunSummary], Any]


@dataclass(frozen=True, slots=True)
class AtLeast:
    """A count of which only a part was recorded."""

    seen: int


def summed(read: RunReader) -> Reader:
    def total(runs: Runs) -> float | None:
        result = 0
        for run in runs:
            value = read(run)
            if value is None:
                return None
            result += value
        return result

    return total


def latest(read: RunReader) -> Reader:
    return lambda runs: next((value for run in reversed(runs) if (value := read(run)) is not None), None)


def each(read: RunReader) -> Reader:
    return lambda runs: [read(run) for run in runs]


def status(runs: Runs) -> RunStatus:
    for run in runs:
        if run.status == RunStatus.FAILED:
            return RunStatus.FAILED
    return RunStatus.COMPLETED


def feedback(runs: Runs) -> str | None:
    given = {run.sentiment for run in runs}
    return next((sentiment for sentiment in ("negative", "positive", "neutral") if sentiment in given), None)


def tool_names(runs: Runs) -> list[str | None]:
    """Every call's name, with a None for each run whose calls are not known."""
    return [name for run in runs for name in ([None] if run.tool_names is None else run.tool_names)]


def total_tokens(run: RunSummary) -> int | None:
    if run.input_tokens is None or run.output_tokens is None:
        return None
    return run.input_tokens + run.output_tokens


def model_calls(run: RunSummary) -> int | None:
    # A trace with no agent activity at all does not show that no model was called.
    return None if run.model_calls == 0 and run.tool_names is None else run.model_calls


def tool_errors(runs: Runs) -> int | AtLeast | None:
    calls = [call for run in runs if run.tool_names is not None for call in tool_calls(run)]
    failed = sum(map(has_failed, calls))
    unanswered = any(call.span_id is None and call.result is None and call.error is None for call in calls)
    if unanswered or any(run.tool_names is None for run in runs):
        return AtLeast(failed) if failed else None
    return failed


def tool_calls(run: RunSummary) -> list[ToolCall]:
    return (run if isinstance(run, RunWithCalls) else full_run(run)).tool_calls


def full_run(run: RunSummary) -> Run:
    if not isinstance(run, Run):
        raise TypeError("This scorer needs spans: give it full Runs, not summaries.")
    return run
