"""Scoring, with no Django and no network, so that a laptop and the portal grade a run with the same code.

An evaluator is a kind and a config. `kinds.py` lists the kinds and explains how to add one. Each kind is a
class that reads its config and becomes a `Scorer` (`scorer.py`):

- `deterministic.py` checks `assertions.py` on the `fields.py` of a run.
- `trajectory.py` checks the order and the arguments of tool calls, with the code in `tool_calls/`.
- `judge.py` writes a prompt from `judge_evidence.py` and reads the model's reply. It sends nothing itself.

Scoring gives a `Score` from 0 to 1, or an `Unscored` that says why there is none. What a trace did not record
is never taken for a pass or for a zero. `verdict.py` holds the rule for when scores add up to a pass, and
`gates/` applies that rule to a release.
"""
