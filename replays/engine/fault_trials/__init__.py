"""Fault trials: a scene is played again with one tool answer spoiled on purpose, by an injected fault.

`plan.py` chooses a scene's injected faults from what its ordinary trials called. `injector.py` answers the
tool calls of such a trial. `play.py` plays it, and `findings.py` decides what the agent did about the fault,
from its calls (`repeats.py`, `later_writes.py`) and its words (`replies.py`) beside those of the ordinary
trials (`usual.py`).

A fault trial is a `TrialResult` with `injected` set. It is kept apart from the scene's ordinary trials, so it
is in no pass rate. The class `Fault` and a result's `fault` are something else: why a trial is invalid.
"""
