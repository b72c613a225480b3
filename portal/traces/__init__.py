"""Reads an agent's traces and turns each one into a `Run`. This package does not use Django.

The work has three stages:

- Input becomes OTLP protobuf. `otlp` decodes an HTTP body. `files` reads a file, and gives each JSON record
  to one of the `containers`, which are the export formats of other tools. `limits` bounds the size of both.
- `fragments` splits the protobuf by run. The portal stores fragments in its database, and commands keep them
  in a temporary file (`spool`).
- Spans become a run. `tree` orders them, and gives each a reader from `dialects`, which are the attribute
  conventions of the instrumentation libraries. `summary` makes the cheap `RunSummary` that is stored, and
  `build` makes the whole `Run`. `conversations` then groups runs.

Code outside this package sees only the types in `run`, and never a dialect or a container. The same spans
give the same run in any order of arrival. What a trace did not record is None, and `gaps` tells the user how
to record it.

To add a dialect or a container, write one class in a file of that folder, and list it in the folder's
`__init__.py`.
"""
