"""Results: what evaluator versions found for runs and conversations.

`subjects` loads what is to be scored. `storage` scores it and stores the outcome, which is a `Result` or, if
there was no verdict, an `Unmeasurable`. Backfills, sampling and the operation that scores one subject all
store through it.

A result names the revisions of the runs that it read, and is never changed. If a run grows, its result
becomes stale. Scoring it again appends a new result, and a `Replacement` says that the old one no longer
counts.

Every read of results must ask two modules:

- `freshness` says which results count, and which are stale.
- `blind_review` says which must be hidden from a person who has yet to review them blind.

`metrics` sums scores over time. `panels` adds scores to the pages of runs.
"""
