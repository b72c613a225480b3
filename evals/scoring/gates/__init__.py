"""Decide a gate from its conditions and its evidence, without Django, so that the command can do it too.

`definition.py` has the conditions, and `records.py` the evidence and the findings. `conditions.py` checks one
condition. `decision.py` checks them all, and lets a pass stand only if it also holds in the worst case for
what is missing. The outcome is pass, fail or not enough evidence.

A decision is stored and exported as one file with everything that it read (`decision_file.py`), and
`replayproof verify` decides it again from that file. So the same evidence must always give the same outcomes
and numbers. A change to those needs a new `FORMAT_VERSION`, and the old rules must be kept for old files, as
`format_1.py` does. `reports.py` prints a decision.
"""
