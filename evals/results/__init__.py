"""Results: what evaluator versions found for runs and conversations.

`subjects` loads what is to be scored. `storage` scores it and stores the outcome, which is a `Result` or, if
there was no verdict, an `Unmeasurable`. A result names the revisions of the runs that it read, and is never
changed. `metrics` sums scores over time, and `panels` adds scores to the pages of runs.

Every read of results must ask two modules:

- `freshness` says which results count, and which are stale.
- `blind_review` says which must be hidden from a person who has yet to review them blind.
"""
