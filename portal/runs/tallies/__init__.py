"""Stored sums over runs and scores, so that the overview costs the same however many runs it covers.

Every figure is a sum over conversations, and what one conversation adds is its share (`shares`). Database
`triggers` write a note for each conversation that changes, whichever code changes it. A worker then subtracts
that conversation's old share from the hourly and daily sums and adds its new one (`tasks`). A reader does the
same in memory for notes that the worker has not reached (`queries`), so figures are always exact.

All of this can be worked out again from the runs and their scores.
"""
