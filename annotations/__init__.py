"""Human review: people label runs and conversations, and their labels check the evaluators.

`rubrics/` holds the questions, `queues/` hands out the items, `judgments/` records the answers, and
`calibration/` compares evaluators with them. `blind_review.py` hides scores and labels from blind reviewers.

Only a signed-in person can make a judgment. Judgments are append-only: a change or an undo is a new row, and
an item's status and final answers are derived from those rows. Every write holds the project's lock, so two
reviewers can never take the same assignment.
"""

FEATURES = ("queues", "judgments", "calibration", "rubrics")
