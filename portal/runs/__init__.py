"""Stored runs: how traces are received, kept, searched and shown.

Spans arrive over OTLP or through the upload page, and `ingest` stores them. A run is one `StoredRun` row,
which holds its summary, and one compressed fragment for each request that added spans to it. Each fragment
makes a new revision, and evidence names the revision that it saw. Lists and filters read only the row.
`storage` rebuilds the full `Run` from the fragments when a page or an evaluator needs it.

Workers build the `search` index and the overview's sums (`tallies`) afterwards, so ingest stays fast.
`erasure` removes content on request or when it expires. Higher apps add to the pages through `extensions`.
"""

FEATURES = ("tallies", "erasure")
