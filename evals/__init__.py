"""Evaluation: scoring runs, paying for that, and using the scores in experiments and release gates.

- `evaluators` stores the versioned ways to score. `scoring` computes a score, and needs no Django.
- `results` stores and reads the scores.
- `backfills` scores stored runs in the background, and `sampling` scores a share of new ones.
- `budgets` makes every paid model call, within the project's limits and content policy.
- `datasets`, `experiments` and `gates` compare versions of an agent and decide on releases.

The code says "subject" for the run or conversation that is scored. Pages and messages do not use that word.
"""

FEATURES = ("evaluators", "results", "backfills", "sampling", "budgets", "datasets", "experiments", "gates")
