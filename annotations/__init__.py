"""Human review: people label runs and conversations, and their labels check the evaluators.

- `rubrics/` holds the versioned questions that reviewers answer.
- `queues/` picks the runs or conversations to review, and leases each item to as many people as it needs.
- `judgments/` records the answers, from the review page or the API, and settles each item from them.
- `calibration/` compares evaluators with people, and corrects a pass rate by a blind audit.

Only a signed-in person can make a judgment. Judgments are append-only: a change or an undo is a new row, and
an item's status and final answers are derived from those rows. Every write holds the project's lock, so two
reviewers can never take the same assignment.

In a blind queue, a reviewer sees no score and no other label of an item until they submit. `blinding.py`
applies that to every page and API call, and records what each person was shown.
"""

FEATURES = ("queues", "judgments", "calibration", "rubrics")
