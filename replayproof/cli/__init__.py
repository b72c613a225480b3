"""The commands of `replayproof`, which `replayproof/main.py` puts together.

There are three kinds of command:

- Clients of a portal. `operations` makes most of them from `catalogue.json`, which is generated from the
  portal's operations. They talk to it through `client`, and `formatters` writes the answers as text.
- Commands that work in the current folder and need no portal, such as `import`, `run` and `scenes`.
- Commands that run the portal or open its database: `serve` and `admin`.

A command prints only through `output`, and reports an error by raising a `Refusal`.

Every command module is imported at each start. So they import Django, httpx, protobuf and the server's
packages only inside the functions that need them. In an installed wheel the server's packages are not even on
the path until `main` has run.
"""
