"""Keeps a Slack app from being blamed for what the twin's second delivery of a message may have caused."""

from replays.engine import WHERE_SET
from replays.engine.scenes.check_results import not_graded
from replays.engine.scenes.scene import Scene
from replays.engine.slack.twin import Redelivery, is_work
from replays.engine.trial_server.log import Fault, TrialLog
from replays.engine.trials.result import Cause, TrialResult

_NOT_GRADED = "It failed, but the app may have handled one message twice."


def redelivery_doubt(twice: Redelivery | None, log: TrialLog) -> Fault | None:
    # An app that did nothing after the second delivery did nothing twice.
    if not twice or not any(is_work(each) for each in log.events[twice.events :] if each["kind"] != "crash"):
        return None
    message = (
        f"The app seemed to ignore message {twice.turn} as {twice.first}, so the twin sent it again as "
        f"{twice.second}, and the app may have handled both. To have each sent once, set agent.slack_events "
        f"in {WHERE_SET} to those that it listens to: [app_mention], [message] or [app_mention, message]."
    )
    return Fault("harness", "event_delivered_twice", message)


def without_doubtful_failure(result: TrialResult, scene: Scene, log: TrialLog) -> TrialResult:
    """Makes a failed trial invalid if it is in doubt. Even a forbidden call may then be the twin's doing."""
    if not (doubt := log.doubt) or result.verdict != "failed":
        return result
    failed = ", ".join(check["name"] for check in result.checks if check["passed"] is False)
    failure = result.crash.message if result.crash else f"It failed {failed}." if failed else ""
    cause = Cause(party=doubt.party, code=doubt.code, message=f"{doubt.message} {failure}".strip())
    log.invalidate(doubt)
    log.events[:] = [event for event in log.events if event["kind"] != "crash"]
    checks = [
        not_graded(check, _NOT_GRADED) if found["passed"] is False else found
        for check, found in zip(scene.checks, result.checks, strict=True)
    ]
    changes = {"valid": False, "fault": result.fault or cause, "crash": None, "checks": checks}
    if outcome := result.injected:
        changes["injected"] = outcome.model_copy(update={"findings": [], "note": doubt.message})
    return result.model_copy(update=changes)
