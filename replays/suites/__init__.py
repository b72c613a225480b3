"""Suites: versioned sets of scenes that are stored in the portal.

A suite comes from one of two places. `replayproof scenes upload` sends scene files, which `validation.py`
reads as a replay would, so that a stored suite can always be played. Or a dataset version is converted by
`dataset_scenes.py`, and stored when it is first replayed.

A version never changes, except by erasure. It holds the text of each scene's files, which a worker writes to
a temporary folder and `replayproof pull` writes to the user's.
"""
