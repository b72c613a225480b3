"""Experiments: comparisons of an agent's variants on the same cases.

An experiment runs no agent. Creating one binds stored runs to the cases of a dataset version, once and for
good (`bindings.py`), and queues one backfill for each evaluator. Each bound run is one trial of its case.

No figure is stored. Every read loads the trials with their newest results (`trials.py`), computes each
variant's figures (`report.py`) and compares each variant with the first, which is the baseline
(`comparison.py`). The statistics treat the case as the independent observation, never the trial. A variant is
called better only if no missing score or lost run could change that.
"""
