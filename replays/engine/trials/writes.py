"""Grades a trial on a `writes` check, and decides whether that check alone can earn it a pass.

The check only forbids, so an agent that does nothing meets it, and so does one that repeats production's own
mistake. Beside a check that says what should happen, that is no problem. Alone, it needs more evidence.
"""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from evals.scoring.text import MAX_QUOTED, clip, first_few
from portal.traces.run import RunStatus
from portal.traces.span_reader import ToolDefinition
from replays.engine.importer.scene_files import FINISHES, GENERAL_CHECKS
from replays.engine.scenes.check_results import Result, grade, not_graded, regrade
from replays.engine.scenes.scene import Check, writes_in
from replays.engine.scenes.write_arguments import is_remark
from replays.engine.scenes.writes import ACCEPT, AllowedWrite, MadeWrite, WriteTally
from replays.engine.tools.answers import ToolRules
from replays.engine.tools.recorded_calls import canonical_json
from replays.engine.trial_server.log import Event, TrialLog
from replays.engine.trials.loaded_scenes import LoadedScene

_CALLS = ("tool_call", "unanswered_call")
_ADD_A_CHECK = "Add a check that says what should happen"
_ALONE = (
    "No other check was graded. This shows that the writes are the listed ones, and not that they are right."
)


def trial_writes(
    events: Sequence[Event], rules: ToolRules, offered: Mapping[str, ToolDefinition]
) -> list[MadeWrite]:
    calls = [event for event in events if event["kind"] in _CALLS]
    # What `allowed` names, such as a handoff, is declared harmless and is often in no trace.
    tools = {call["tool"] for call in calls} - {
        name for name in rules.settings.allowed if not rules.stated_effect(name)
    }
    writing = {
        name for name in tools if rules.effect(name) == "write" and not rules.may_only_read(name, offered)
    }
    return [
        MadeWrite(call["tool"], call["arguments"], rules.ignored(call["tool"]), call.get("defaults", ()))
        for call in calls
        if call["tool"] in writing
    ]


def grade_writes(check: Check, loaded: LoadedScene, rules: ToolRules, log: TrialLog) -> Result:
    found = grade(check, (), trial_writes(log.events, rules, log.offered_tools))
    if not found["passed"]:
        return found | {"reason": f"If that is intended, run `{_accept(loaded)}`."}
    called = dict.fromkeys(call["tool"] for call in log.of_kind(*_CALLS))
    new = [name for name in called if name not in rules.settings.allowed]
    if unknown := [name for name in new if rules.may_only_read(name, log.offered_tools)]:
        advice = "Give it an `effect` in its stub or among the scene's tools."
        reason = f"Nothing says whether {first_few(unknown, 3)} writes. {advice}"
        return not_graded(check, reason) | {"details": [each | {"held": None} for each in found["details"]]}
    return found


def void_unearned_writes(
    results: Sequence[Result], loaded: LoadedScene, rules: ToolRules, log: TrialLog
) -> list[Result]:
    """Withdraw the pass of a `writes` check that stands alone, unless the trial has earned it."""
    pairs = list(zip(loaded.scene.checks, results, strict=True))
    # An agent that does nothing finishes too.
    others = (result for check, result in pairs if check.writes is None and check.digest != FINISHES.digest)
    if any(result["passed"] is not None for result in others):
        return list(results)

    def earned(check: Check, result: Result) -> Result:
        if check.writes is None or not result["passed"]:
            return result
        allowed = [each for each in check.writes if rules.effect(each.tool) == "write"]
        doubt = _undone_work(allowed, loaded, rules, log) or _known_failure(allowed, loaded)
        return not_graded(check, doubt) if doubt else result | {"alone": True, "reason": _ALONE}

    return [earned(*pair) for pair in pairs]


def _undone_work(
    allowed: Sequence[AllowedWrite], loaded: LoadedScene, rules: ToolRules, log: TrialLog
) -> str | None:
    tally = WriteTally.of(allowed, trial_writes(log.events, rules, log.offered_tools))
    if tally.left_out:
        tools = first_few(list(dict.fromkeys(each.tool for each in tally.left_out)), 3)
        return (
            f"The agent left out a write of {tools}, and no other check shows that this is right. "
            f"If it is, run `{_accept(loaded)}`."
        )
    runs = loaded.production.runs
    if log.of_kind(*_CALLS):
        return None
    if any(rules.effect(call.name) != "write" for run in runs for call in run.tool_calls):
        return f"Unlike production, the agent called no tool, so nothing shows its work. {_ADD_A_CHECK}."
    said = [event["content"].strip() for event in log.of_kind("message") if event["role"] == "assistant"]
    if log.of_kind("model_call") or said[-1:] == [(run.output or "").strip() for run in runs[-1:]]:
        return None
    return f"The agent called no tool and no model, so nothing shows that it worked. {_ADD_A_CHECK}."


def _known_failure(allowed: Sequence[AllowedWrite], loaded: LoadedScene) -> str | None:
    """Why doing as production did is no pass, if there is a sign that production was itself the failure."""
    writes = writes_in(loaded.production.runs, loaded.scene.tools)
    for write in _repeated(writes):
        if any(each.at_most > 1 and each.fits(write) for each in allowed):
            return (
                f"Production repeated a call of {clip(write.tool, MAX_QUOTED)}, which this check allows. "
                f"Add a `limit`, or once the agent makes it only once, run `{_accept(loaded)}`."
            )
    tally = WriteTally.of(allowed, writes)
    if tally.unlisted or tally.too_often or tally.left_out:
        # The list was accepted or edited, so it tells this agent from production's.
        return None
    sign = next(_signs_of_failure(loaded), None)
    return sign and f"{sign}, so the same writes show no fix. {_ADD_A_CHECK}, or use a judge."


def _repeated(writes: Sequence[MadeWrite]) -> Iterator[MadeWrite]:
    seen: Counter[tuple[str, str]] = Counter()
    for write in writes:
        # A retry after an error is no repeat, and a call with no arguments has no target to hit twice.
        if not write.failed and isinstance(write.arguments, dict):
            given = {name: value for name, value in write.arguments.items() if not is_remark(name)}
            seen[key := (write.tool, canonical_json(given, write.ignored))] += 1
            if seen[key] == 2 and key[1] != "{}" and not any("emoji" in name for name in given):
                yield write


def _signs_of_failure(loaded: LoadedScene) -> Iterator[str]:
    checks, runs = loaded.scene.checks, loaded.production.runs
    if any(item.sentiment == "negative" for run in runs for item in run.feedback):
        yield "Production was rated badly"
    watched = any(check.digest == FINISHES.digest for check in checks)
    if any(run.status == RunStatus.FAILED for run in runs) and not watched:
        yield "Production's run failed"
    for check, result in zip(checks, regrade(loaded.folder, loaded.scene, runs), strict=True):
        if check.writes is not None or check.digest == FINISHES.digest:
            continue
        if result["passed"] is False:
            yield f"Production failed {check.name}"
        elif result["passed"] is None and check.name not in GENERAL_CHECKS:
            yield f"Production may have failed {check.name}, which was not graded"


def _accept(loaded: LoadedScene) -> str:
    return f"{ACCEPT} {shlex.quote(loaded.name)}"
