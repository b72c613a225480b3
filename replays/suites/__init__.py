"""Suites: versioned sets of scenes that are stored in the portal.

A suite is either uploaded with `replayproof scenes upload` and checked by `validation.py`, or converted from
a dataset version by `dataset_scenes.py` and stored when it is first replayed.

A version never changes, except by erasure. It holds the text of each scene's files, which a worker writes to
a temporary folder and `replayproof pull` writes to the user's.
"""
