"""Small run records, built the way a run leaves them."""

from replays.engine.trials.result import Action, Cause, ReplayRecord, SceneResult, TrialResult

MISS = Cause(party="replay", code="replay_miss", message="No recorded answer fits. Configure a model.")
CRASH = Cause(party="agent", code="agent_crashed", message="The agent exited with code 1.")


def check(passed, name="no_reset", digest="d1", observed="it was called in turn 1"):
    result = {"name": name, "kind": "trajectory", "digest": digest, "passed": passed}
    if passed is None:
        return {**result, "status": "not_graded", "score": None, "reason": "There is no judge."}
    details = [{"description": "Never calls reset", "held": passed, "observed": None if passed else observed}]
    return {**result, "status": "passed" if passed else "failed", "score": int(passed), "details": details}


def skipped(name="resolves"):
    return check(None, name) | {"kind": "judge", "status": "skipped"}


def write(tool="reset", source="replayed", ignored=(), **arguments):
    return Action(tool=tool, arguments=arguments, source=source, ignored=list(ignored))


def trial(passed=True, *actions, **fields):
    defaults = {"valid": True, "sealed": True, "checks": [check(passed)], "actions": list(actions)}
    return TrialResult(scene="", trial=0, **defaults | fields)


def invalid(*actions, **fields):
    return trial(None, *actions, **{"valid": False, "fault": MISS, "checks": []} | fields)


def crashed(*actions):
    return trial(False, *actions, crash=CRASH, checks=[], ended="crash")


def scene(*trials, name="richard", production=(), planned=0):
    numbered = [each.model_copy(update={"scene": name, "trial": n}) for n, each in enumerate(trials, 1)]
    return SceneResult(name=name, production=list(production), trials=numbered, planned=planned)


def passing(passes, of, name="richard"):
    return scene(*[trial(True)] * passes, *[trial(False)] * (of - passes), name=name)


def run(*scenes, **fields):
    defaults = {
        "run_id": "run-1",
        "agent": "python agent.py",
        "model_answers": "live",
        "customer": "recorded",
    }
    return ReplayRecord(started_at="2026-01-05T10:00:00Z", scenes=list(scenes), **defaults | fields)
