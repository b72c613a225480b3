"""Reads a field from one run or a conversation. None means that it was not recorded."""

from collections.abc import Callable, Sequence
from typing import Any

from portal.traces.run import Run, RunStatus, RunSummary, RunWithCalls, ToolCall

Runs = Sequence[RunSummary]
Reader = Callable[[Runs], Any]
RunReader = Callable[[RunSummary], Any]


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


def tool_errors(run: RunSummary) -> int | None:
    if run.tool_names is None:
        return None
    calls = tool_calls(run)
    if any(call.span_id is None and call.result is None and call.error is None for call in calls):
        return None
    return sum(call.error is not None for call in calls)


def tool_calls(run: RunSummary) -> list[ToolCall]:
    return (run if isinstance(run, RunWithCalls) else full_run(run)).tool_calls


def full_run(run: RunSummary) -> Run:
    if not isinstance(run, Run):
        raise TypeError("This scorer needs spans: give it full Runs, not summaries.")
    return run
