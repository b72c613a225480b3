"""Grades a trial on a `writes` check, and decides whether meeting that check has earned a pass.

The check only forbids, so an agent that does nothing meets it, and so does one that repeats production's own
mistake. Beside a check that says what should happen, that is no problem. Alone, or beside checks that
only forbid too, it needs more evidence.
"""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from evals.scoring.scorer import Scorer
from evals.scoring.text import MAX_QUOTED, clip, first_few
from portal.traces.run import RunStatus
from portal.traces.span_reader import ToolDefinition
from replays.engine.importer.scene_files import FINISHES, GENERAL_CHECKS
from replays.engine.scenes.check_results import Result, grade, not_graded, regrade
from replays.engine.scenes.scene import Check, writes_in
from replays.engine.scenes.write_arguments import is_remark, names_a_target
from replays.engine.scenes.write_subjects import WriteSubject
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
    """Withdraw the pass of a `writes` check, unless the trial has earned it or another check shows work."""
    pairs = list(zip(loaded.scene.checks, results, strict=True))
    # An agent that does nothing finishes too.
    others = [
        (check.scorer(), result)
        for check, result in pairs
        if check.writes is None and check.digest != FINISHES.digest and result["passed"] is not None
    ]
    if any(_shows_work(*other) for other in others):
        return list(results)
    scorers = [scorer for scorer, _ in others]
    made = trial_writes(log.events, rules, log.offered_tools)
    production = writes_in(loaded.production.runs, loaded.scene.tools)

    def earned(check: Check, result: Result) -> Result:
        if check.writes is None or not result["passed"]:
            return result
        allowed = [each for each in check.writes if rules.effect(each.tool) == "write"]
        if _forbids_one(scorers, allowed, production):
            # The user has said that the writes should change, and others may rightly go with that one.
            doubt = _skips_the_reads(scorers, loaded, rules, log)
            return not_graded(check, doubt) if doubt else result
        doubt = (
            _left_out(allowed, made, loaded, log)
            or _idle(scorers, loaded, rules, log)
            or _other_subject(allowed, made, production)
        )
        if doubt or others:
            return not_graded(check, doubt) if doubt else result
        doubt = _known_failure(allowed, production, loaded)
        return not_graded(check, doubt) if doubt else result | {"alone": True, "reason": _ALONE}

    return [earned(*pair) for pair in pairs]


def _shows_work(scorer: Scorer, result: Result) -> bool:
    return result["passed"] and scorer.shows_work([each["held"] for each in result.get("details", ())])


def _forbids_one(
    scorers: Sequence[Scorer], allowed: Sequence[AllowedWrite], production: Sequence[MadeWrite]
) -> bool:
    # A check may name an argument that the entry ignores, and that only production's call has.
    recorded = (write for write in production if any(each.fits(write) for each in allowed))
    listed: list[AllowedWrite | MadeWrite] = [*allowed, *recorded]
    return any(scorer.forbids(each.tool, each.arguments) for scorer in scorers for each in listed)


def _left_out(
    allowed: Sequence[AllowedWrite], made: Sequence[MadeWrite], loaded: LoadedScene, log: TrialLog
) -> str | None:
    if not (left_out := WriteTally.of(allowed, made).left_out):
        return None
    tools = first_few(list(dict.fromkeys(each.tool for each in left_out)), 3)
    # Accepting would not help an agent that called no tool.
    advice = f"run `{_accept(loaded)}`" if log.of_kind(*_CALLS) else "add a check that forbids the write"
    return (
        f"The agent left out a write of {tools}, and no other check shows that this is right. "
        f"If it is, {advice}."
    )


def _idle(scorers: Sequence[Scorer], loaded: LoadedScene, rules: ToolRules, log: TrialLog) -> str | None:
    if log.of_kind(*_CALLS):
        return None
    runs = loaded.production.runs
    # What `allowed` names, such as a handoff, need not pass through the trial.
    calls = [call for run in runs for call in run.tool_calls if call.name not in rules.settings.allowed]
    if any(scorer.forbids(call.name, call.arguments) for scorer in scorers for call in calls):
        return None
    if calls:
        return f"Unlike production, the agent called no tool, so nothing shows its work. {_ADD_A_CHECK}."
    said = [event["content"].strip() for event in log.of_kind("message") if event["role"] == "assistant"]
    if log.of_kind("model_call") or said[-1:] == [(run.output or "").strip() for run in runs[-1:]]:
        return None
    return f"The agent called no tool and no model, so nothing shows that it worked. {_ADD_A_CHECK}."


def _skips_the_reads(
    scorers: Sequence[Scorer], loaded: LoadedScene, rules: ToolRules, log: TrialLog
) -> str | None:
    """Forbidding a write does not excuse an agent that does nothing at all where production looked first."""
    reads = (
        call
        for run in loaded.production.runs
        for call in run.tool_calls
        if rules.effect(call.name) != "write"
    )
    wanted = any(not any(each.forbids(call.name, call.arguments) for each in scorers) for call in reads)
    if not wanted or log.of_kind(*_CALLS, "model_call"):
        return None
    return f"The agent called no tool and no model, so nothing shows that it worked. {_ADD_A_CHECK}."


def _other_subject(
    allowed: Sequence[AllowedWrite], made: Sequence[MadeWrite], production: Sequence[MadeWrite]
) -> str | None:
    """A doubt about a write of which only the free text says whom it is for."""
    for entry in (each for each in allowed if not names_a_target(each.arguments)):
        ours, theirs = (
            [WriteSubject.of(write.arguments) for write in writes if entry.fits(write)]
            for writes in (made, production)
        )
        if not theirs:
            # The entry was accepted or written by hand, so `about` is all that says whom it is for.
            same = all(each.names_only(entry.about) for each in ours)
        else:
            # One entry may stand for production's writes for several people, and then each must be made.
            needed = theirs if not entry.optional and entry.at_most >= len(theirs) else []
            same = all(any(map(each.is_same, theirs)) for each in ours) and all(
                any(map(each.is_same, ours)) for each in needed
            )
        if not same:
            return (
                f"Only free text says whom {clip(entry.tool, MAX_QUOTED)} is for, and it does not show the "
                f"same people, codes and numbers as in production. {_ADD_A_CHECK}, or use a judge."
            )
    return None


def _known_failure(
    allowed: Sequence[AllowedWrite], writes: Sequence[MadeWrite], loaded: LoadedScene
) -> str | None:
    """Why doing as production did is no pass, if there is a sign that production was itself the failure."""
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
