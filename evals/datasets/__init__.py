"""Datasets: versioned sets of cases, which experiments and replays test an agent on.

A dataset has one draft, which can change, and any number of versions, which cannot. Cases enter the draft
from stored runs, from a review queue or from a file, and all three go through `drafts.py`. Freezing copies
the draft into the next version (`versions.py`).

A case keeps its own copy of its runs' spans (`cases.py`), so neither late spans nor retention can change it.
Only an erasure rewrites a frozen case (`erasers.py`). Cases and versions are hashed by their content alone,
so an exported version (`files.py`) freezes to the same hash in any project.
"""
