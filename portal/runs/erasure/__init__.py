"""Removes a run's content, and every copy of it, on request or when retention says that it has expired.

A request names a run, a conversation or an end user. `selection` finds its runs, and collects the ids that
must disappear as `targets`. The workers then go through these stages in `tasks`, one batch a transaction:

- Each run loses its spans and text and becomes a tombstone (`tombstones`). Scores, labels and counts stay.
- Tables that outlive runs, such as datasets and the audit log, are scanned for copies and for the ids.
  `id_matcher` recognises an id in any text and replaces it with an alias.
- The tallies, the search index and SQLite's log are cleaned last.

This app does not know where higher apps keep copies. Each registers `erasers` for its own tables, and only an
eraser may change an append-only row. `retention` does the first stage alone, for runs past a project's age
limit, and deletes a run outright when nothing refers to it.
"""
