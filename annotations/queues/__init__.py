"""Queues: lists of runs or conversations that wait for reviewers.

`selection.py` adds items to a queue. Each item needs a set number of reviews. A reviewer leases an item for a
few minutes, then submits or skips it, and `assignments.py` keeps track of that. When the last review is in,
the item is agreed or disputed. An adjudicator decides a disputed item for good.

An item is stranded when its reviewers have skipped it or left, so that it can never get enough reviews. An
adjudicator can decide it, or an admin can settle it with the labels that it has.
"""
