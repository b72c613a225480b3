"""The sentences that all reports share. They are plain text, which whoever shows them must escape."""

import json
from collections.abc import Mapping, Sequence
from itertools import groupby

from evals.scoring.text import first_few
from replayproof.common.text import counted
from replays.engine.reports.comparison import (
    BaselineComparison,
    Move,
    SceneComparison,
    Share,
    SuiteComparison,
)
from replays.engine.reports.summary import (
    CheckSummary,
    PassCounts,
    ReplaySummary,
    SceneSummary,
    WriteSummary,
)
from replays.engine.trial_server.log import Event
from replays.engine.trials.result import Cause, Divergence, Source

STATUS = {
    "passed": "passed",
    "failed": "failed",
    "crashed": "crashed",
    "no_verdict": "no verdict",
    "invalid": "invalid",
}
PRODUCTION = {
    "came_back": "production's failure came back",
    "did_not_come_back": "production's failure did not come back",
    "unknown": "whether production's failure came back is unknown",
    "none": "production passed",
    "not_graded": "production was not graded on every check",
}
GAP = {
    "only_in_baseline": "only in the baseline",
    "only_in_this_run": "not in the baseline",
    "no_valid_before": "no valid trial in the baseline",
    "no_valid_after": "no valid trial in this replay",
    "no_valid_trials": "no valid trial in either replay",
    "stubs_changed": "the stubs have changed for calls that the baseline made, so replay that agent again",
}
WHY_NOT = {
    "edited": "it was edited since the baseline",
    "added": "it is not in the baseline",
    "removed": "it is only in the baseline",
    "not_graded_before": "it was not graded in the baseline",
    "not_graded_after": "it was not graded in this replay",
}
ENDED = {
    "customer_done": "the customer was done",
    "turn_limit": "reached the turn limit",
    "time_limit": "reached the time limit",
    "recording_ended": "the recording ended",
    "fault_turn_over": "the agent had reacted to the fault",
    "crash": "the agent crashed",
    "fault": "it became invalid",
}
REPEATS = {"both": "both replays repeat", "before": "the baseline repeats", "after": "this replay repeats"}
UNSEALED = "the agent could reach any address, so a real write may have gone unseen"
_STOPPED_EARLY = "The baseline stopped early, so it lacks some trials."
_NO_P_VALUE = "Trials on recorded model answers are repeats of one outcome, so they get no p-value."


def trial_numbers(numbers: Sequence[int]) -> str:
    """Such as `trials 1-3, 7`."""
    spans = [
        [number for _, number in span] for _, span in groupby(enumerate(numbers), lambda at: at[1] - at[0])
    ]
    listed = ", ".join(f"{span[0]}-{span[-1]}" if len(span) > 1 else str(span[0]) for span in spans)
    return f"trial{'' if len(numbers) == 1 else 's'} {listed}"


def passes(tally: PassCounts) -> str:
    if not tally.verdicts:
        ungraded = f"no verdict in {counted(tally.valid, 'valid trial')}"
        return ungraded if tally.valid else "no valid trial" if tally.invalid else "not run"
    text = f"{tally.passed}/{tally.verdicts} passed"
    if tally.interval:
        text += f" (95% interval {tally.interval[0]:.0%} to {tally.interval[1]:.0%})"
    return text


def left_out(tally: PassCounts) -> list[str]:
    """What the pass rate does not show. An invalid trial has a verdict only if it failed."""
    counts = {
        "without a verdict": tally.no_verdict if tally.verdicts else 0,
        "invalid": tally.invalid,
        "missing": tally.missing if tally.valid or tally.invalid else 0,
    }
    parts = [f"{count} {word}" for word, count in counts.items() if count]
    if len(parts) > 1 and tally.verdicts and tally.no_verdict == tally.invalid + tally.missing:
        return [f"{parts[0]} ({', '.join(parts[1:])})"]
    return parts


def outcome(scene: SceneSummary) -> str:
    return ", ".join([passes(scene) + " on its writes alone" * scene.on_writes_alone, *left_out(scene)])


def sources(answers: Mapping[Source, int]) -> str:
    return ", ".join(f"{count} {source}" for source, count in answers.items()) or "none"


def tool_answers(tally: PassCounts) -> str:
    resting = f"; {tally.rest_on_simulated}/{tally.verdicts} verdicts rest on simulated answers"
    return f"tool answers: {sources(tally.answers)}{resting if tally.rest_on_simulated else ''}"


def check_failure(check: CheckSummary) -> str:
    production = {True: "; production passed it", False: ", as in production", None: ""}
    return f"failed in {check.failed}/{check.graded} trials{production[check.production_passed]}"


def cause(why: Cause) -> str:
    return f"{why.sentence} ({why.party}: {why.code})"


def divergence(where: Divergence) -> str:
    return f"diverged from production at turn {where.turn}, model call {where.call}: {where.summary}"


def write_marks(write: WriteSummary) -> str:
    refused = "refused" if write.refused == write.trials else f"refused in {write.refused}"
    return _marks(write.repeat, refused if write.refused else "")


def statuses(summary: ReplaySummary) -> str:
    counts = summary.totals.tests
    return ", ".join(f"{count} {STATUS[status]}" for status, count in counts.items() if count) or "none ran"


def spending(summary: ReplaySummary) -> str:
    cost = "cost unknown" if summary.cost_usd is None else f"${summary.cost_usd:.4f}"
    calls = counted(summary.model_calls, "live model call")
    if summary.model_calls:
        return f"{calls}, {cost}"
    could_go_around = summary.totals.unsealed or summary.totals.reached
    return "no live model call" + " through the trials, but others were not blocked" * bool(could_go_around)


def unsealed(trials: int, whose: str = "") -> str:
    return f"{counted(trials, 'trial')}{whose} ran unsealed: {UNSEALED}."


def reached(addresses: Sequence[str]) -> str:
    return f"The agent really reached {first_few(addresses, 20)}, as network.allow lets it."


def pause(event: Event) -> str:
    decided = {True: "approved", False: "rejected"}
    calls = event.get("calls")
    said = [f"answered {json.dumps(event['resume'], ensure_ascii=False)[:200]}"] if "resume" in event else []
    for call in calls if isinstance(calls, list) else ():
        if isinstance(call, dict) and isinstance(approved := call.get("approved"), bool):
            said.append(f"{decided[approved]} {call.get('tool')}")
    return f"Paused for a person, who {' and '.join(said) or 'answered'}, as the scene says"


def connection(event: Event) -> str:
    if event.get("allowed"):
        return f"Really connected to {event.get('address')}, as network.allow lets it"
    ignored = ", which spoils nothing as it is in network.ignore" if event.get("ignored") else ""
    return f"Blocked an attempt to reach {event.get('address')}{ignored}"


def network_warnings(summary: ReplaySummary) -> list[str]:
    faults, addresses = summary.fault_trials.trials if summary.fault_trials else [], summary.totals.reached
    trials = summary.totals.unsealed + sum(trial.unsealed for trial in faults)
    return [unsealed(trials)] * bool(trials) + [reached(addresses)] * bool(addresses)


def replay_notes(summary: ReplaySummary) -> list[str]:
    notes = []
    if summary.scenes_left_out:
        notes.append(f"The replay left out {counted(summary.scenes_left_out, 'other scene')} of its folder.")
    if skipped := summary.skipped_checks:
        names = first_few(skipped, 5)
        notes.append(f"Judged checks were skipped on purpose, and no verdict here covers them: {names}.")
    if alone := sum(scene.on_writes_alone for scene in summary.tests):
        notes.append(
            f"{counted(alone, 'scene')} passed on the writes alone. That shows that they are the listed "
            "ones, and not that they are right. To test a fix, add a check of what should happen."
        )
    if repeating := sum(scene.repeats_a_recording for scene in summary.tests):
        notes.append(
            f"In {counted(repeating, 'scene')} the trials repeat one recording: "
            "they show what the code does, not what a model would choose."
        )
    if summary.stopped:
        notes.append(f"The replay stopped early: {summary.stopped.message}")
    return notes


def share(counts: Share) -> str:
    return f"{counts.count}/{counts.trials}"


def move_subject(move: Move) -> str:
    if move.kind == "write":
        return f"write: {move.name} {move.arguments}"
    passed = "passed the shared checks:" if move.name else "passed:"
    return {"verdict": passed, "crash": "crashed:", "check": f"check: {move.name} passed"}[move.kind]


def move_marks(move: Move) -> str:
    before, after = move.before, move.after
    refused = f"refused in {before.refused} → {after.refused}" if before.refused or after.refused else ""
    always = (before.refused, after.refused) == (before.count, after.count)
    return _marks(move.repeat or 1, "refused" if refused and always else refused)


def move_line(move: Move) -> str:
    return f"{move_subject(move)} {share(move.before)} → {share(move.after)} trials{move_marks(move)}"


def p_value(value: float) -> str:
    return "p < 0.000001" if value < 1e-6 else f"p = {_small(value)}"


def chance(scene: SceneComparison) -> str:
    """Whether the moves of a scene could be chance. The scene must have at least one."""
    if scene.repeats:
        return f"no p-value: {REPEATS[scene.repeats]} a recording"
    least = p_value(min(move.p_value for move in scene.moves if move.p_value is not None))
    figures = least + (f", needs {_small(scene.level)} or less" if scene.level else "")
    if scene.decision != "changed":
        return f"could be chance ({figures})"
    unsure = sum(bool(move.could_be_chance) for move in scene.moves)
    return f"more than chance ({figures})" + (f", but {counted(unsure, 'move')} could be" if unsure else "")


def incomparable(scene: SceneComparison) -> list[str]:
    checks = [
        f"check {name} is not comparable, and is left out of the verdicts compared: {WHY_NOT[why]}"
        for name, why in scene.incomparable_checks.items()
    ]
    unfinished = "writes of {} are not compared: on the other side, no trial ran to its end"
    about_tools = {
        unfinished: scene.incomparable_writes,
        "effect of {} was edited, so its calls are counted as writes in both replays": scene.edited_effects,
        "stubs of {} were changed, but could have answered no call of the baseline": scene.edited_stubs,
        "baseline lists no reads, so if {} was a read then, its calls may not be new": scene.unlisted_before,
    }
    return checks + [note.format(tool) for note, tools in about_tools.items() for tool in tools]


def suite_line(suite: SuiteComparison) -> str:
    first = ", first trials only" if suite.first_trials_only else ""
    first += ", shared checks only" * suite.shared_checks_only
    verdict = "could be chance" if suite.could_be_chance else "more than chance"
    return (
        f"Suite ({suite.tests} scenes{first}): passed {share(suite.before)} → {share(suite.after)} trials, "
        f"{verdict} (stratified {p_value(suite.p_value)}, needs {_small(suite.level)} or less)"
    )


def comparison_totals(comparison: BaselineComparison) -> str:
    present = [scene for scene in comparison.tests if not scene.gap]
    compared = [scene for scene in present if scene.moves or not scene.writes_only]
    moved, gaps = sum(bool(scene.moves) for scene in compared), len(comparison.tests) - len(present)
    text = f"{counted(len(compared), 'scene')} compared: {moved} moved, {len(compared) - moved} did not"
    text = text if compared else "No scene could be compared" + " on its checks" * bool(present)
    if unknown := len(present) - len(compared):
        text += f"; {unknown} had no check graded on both sides, and no write that moved"
    return text + (f"; {gaps} left out" if gaps else "")


def warnings(comparison: BaselineComparison) -> list[str]:
    found = [
        f"The baseline{f' of {first_few(mode.tests, 3)}' if mode.tests else ''} ran with "
        f"--{mode.setting.replace('_', '-')} {mode.before} and this replay with "
        f"{mode.after}, so a move may come from that and not from the agent."
        for mode in comparison.mode_changes
    ]
    if earlier := [f"{scene} ({run_id})" for scene, run_id in comparison.earlier_baselines.items()]:
        found.append(
            f"The baseline of {counted(len(earlier), 'scene')} is from an earlier replay: "
            f"{first_few(earlier, 3)}."
        )
    return found + _doubts(comparison)


def _doubts(comparison: BaselineComparison) -> list[str]:
    sides = {" of the baseline": comparison.unsealed_before, " of this replay": comparison.unsealed_after}
    marks = [unsealed(trials, whose) for whose, trials in sides.items() if trials]
    return marks + [_STOPPED_EARLY] * comparison.baseline_stopped


def advice(comparison: BaselineComparison) -> list[str]:
    moved = [scene for scene in comparison.tests if scene.moves]
    decisions = [scene.decision for scene in moved]
    notes = []
    if any(scene.repeats for scene in moved):
        notes.append(f"{_NO_P_VALUE} Replay both sides with --model-answers live to measure a rate.")
    larger = "Save a baseline with more trials (--trials 20 --save-baseline)"
    unsettled = decisions.count("capped") + decisions.count("out_of_reach")
    if unsettled and comparison.max_trials:
        notes.append(
            f"{counted(unsettled, 'scene')} moved too little for {comparison.max_trials} trials to decide "
            f"against this baseline. {larger}, or raise --max-trials."
        )
    elif unsettled:
        notes.append(f"To tell a change from chance, add --until-decided. {larger} to see smaller changes.")
    if unfinished := decisions.count("open"):
        notes.append(f"The replay ended with {counted(unfinished, 'scene')} still undecided.")
    return notes


def portal_notes(comparison: BaselineComparison) -> list[str]:
    """`warnings` and `advice` for the portal, where the flags that those name do not exist."""
    found = [
        f"The {mode.setting.replace('_', ' ')} changed from {mode.before} to {mode.after}, "
        "so a move may come from that and not from the agent."
        for mode in comparison.mode_changes
    ]
    found += _doubts(comparison)
    moved = [scene for scene in comparison.tests if scene.moves]
    if any(scene.repeats for scene in moved):
        remedy = "Replay both sides on live model answers to measure a rate."
        found.append(f"{_NO_P_VALUE} They show what the code does. {remedy}")
    if any(scene.decision not in (None, "changed") for scene in moved):
        found.append("To tell a small change from chance, replay both sides with more trials.")
    return found


def _marks(repeat: int, refused: str) -> str:
    ending = "th" if repeat % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(repeat % 10, "th")
    marks = ", ".join(filter(None, (f"repeat: {repeat}{ending} time in a trial" * (repeat > 1), refused)))
    return marks and f" ({marks})"


def _small(value: float) -> str:
    return f"{value:.2f}" if value >= 0.1 else f"{float(f'{value:.2g}'):.10f}".rstrip("0")
