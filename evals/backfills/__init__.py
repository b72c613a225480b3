"""Backfills score many stored runs or conversations with one evaluator version, in the background.

Creating a backfill fixes its subjects and stores them in batches (`operations`). Workers claim batches by
lease and write each one's counts onto it (`tasks`). A backfill has no status of its own: its progress is the
sum over its batches (`queries`), so it stays right whichever worker dies.

A rule's batch has hundreds of subjects. A judge's batch has one, because each call is paid for and can fail
or be refused by itself. Such a batch keeps its subject, so that the backfill can be retried.
"""
