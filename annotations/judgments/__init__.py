"""Judgments: what signed-in people said about runs and conversations, in a queue or outside any.

`operations.py` has a reviewer's actions: lease, submit, skip and undo. The API and `review_page.py` both call
them. `storage.py` appends each judgment and works out the item's status again. A judgment records the run
revisions that its author read, and whether they could see scores or other people's labels.
"""
