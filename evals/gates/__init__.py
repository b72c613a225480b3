"""Gates: versioned requirements that a release must meet, and the decisions from checking them.

Checking a gate runs no agent and no evaluator. It has three steps:

- `candidates.py` lists the runs of the candidate and the baseline. Each is a replay, an experiment's variant
  or a window of production. A run that should exist and does not is listed too.
- `evidence.py` reads the stored scores and tool calls that the conditions need, as one `GateEvidence`.
- `evals/scoring/gates/` decides from the conditions and that evidence alone, without Django.

The decision is stored with its evidence as one file, so `replayproof verify` can repeat the last step
anywhere. `release_series.py` is a separate report of one evaluator's mean score for each release.
"""
