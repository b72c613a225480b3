"""Replays that are stored without running an agent."""

from replays.engine.trial_server.log import TrialLog
from replays.engine.trials.result import Action, TrialResult
from replays.executions.records import finish_if_done, store_trial
from replays.models import Replay, ReplayTest, Trial


def trial_with(scene, number, writes, **outcome):
    """A result and its events. It passes if it writes nothing, unless `outcome` says otherwise."""
    log = TrialLog()
    log.turn = 1
    log.add("message", role="user", content="Help")
    for tool, arguments in writes:
        answered = {"source": "replayed", "effect": "write", "result": "ok", "error": None, "duration_ms": 0}
        log.add("tool_call", tool=tool, arguments=arguments, **answered)
    log.add("message", role="assistant", content="Yes")
    check = {"name": "no_writes", "kind": "trajectory", "digest": "0", "score": int(not writes)}
    fields = {
        "valid": True,
        "sealed": True,
        "passed": not writes,
        "checks": [check | {"status": "failed" if writes else "passed", "passed": not writes}],
        "actions": [Action(tool=tool, arguments=given, source="replayed") for tool, given in writes],
        "other_calls": [],
        "answers": {"replayed": len(writes)} if writes else {},
    }
    return TrialResult(scene=scene, trial=number, turns=1, **fields | outcome), log.events


def stored_replay(team, tests, name="Nightly", **outcome):
    """`tests` gives each scene's trials, and a trial is its writes as (tool, arguments)."""
    owned = {"project": team.project}
    modes = {"kind": Replay.Kind.CLIENT, "model_answers": "live", "customer": "recorded"}
    replay = Replay.across_projects.create(**owned, **modes, name=name, agent="python agent.py")
    for scene, trials in tests.items():
        test = ReplayTest.across_projects.create(**owned, replay=replay, name=scene, production=[])
        for number, writes in enumerate(trials, 1):
            trial = Trial.across_projects.create(**owned, test=test, number=number)
            store_trial(trial, *trial_with(scene, number, writes, **outcome))
    finish_if_done(replay)
    replay.refresh_from_db()
    return replay
