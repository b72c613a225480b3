"""Replays in the portal: starting one, playing its trials on the workers, and reading the results.

`CreateReplay` stores a `Replay`, a `ReplayTest` for each scene and a `Trial` row for each planned trial, and
then wakes the workers. A worker's task picks a replay whose agent is in that machine's agents file, and plays
trials for one time slice (`worker.py`). It holds each trial by a lease, so a trial whose worker dies is
played again. The judge, the customer and simulated answers go through the project's policy and budget.

A finished trial is stored once and also becomes a run, which can be scored and reviewed like any other
(`records.py`). Pages and queries turn the rows back into the engine's own record, so the portal and the
command count with the same code. Gates and experiments read trials through `evidence.py`.
"""
