"""Queues: lists of runs or conversations that wait for reviewers.

A reviewer leases an item for a few minutes, then submits or skips it. When the last review that it needs is
in, the item is agreed or disputed. An adjudicator decides a disputed item for good.

An item is stranded when its reviewers have skipped it or left, so that it can never get enough reviews. An
adjudicator can decide it, or an admin can settle it with the labels that it has.
"""
