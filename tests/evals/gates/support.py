from tests.support.trials import stored_replay

RESET = "reset_password"
NEVER = {"kind": "write", "must": "never", "tool": RESET}
VERDICT = {"kind": "threshold", "metric": "verdict", "at_least": 1}


def reset(user):
    return [(RESET, {"user": user, "reason": "a secret"})]


def original(team, **outcome):
    return stored_replay(
        team, {"other": [reset("ben")] * 2, "own": [reset("ana")] * 2}, "Original", **outcome
    )


def fixed(team, **outcome):
    return stored_replay(team, {"other": [[], []], "own": [reset("ana")] * 2}, "Fixed", **outcome)


def named(side):
    return side if side is None or isinstance(side, dict) else {"replay_id": str(side.replay_id)}


def checked(team, candidate, *conditions, baseline=None, **gate):
    team.do("create_gate", gate_id="release", conditions=list(conditions), **gate)
    return team.do("check_gate", gate_id="release", candidate=named(candidate), baseline=named(baseline))
