"""The operation registry. REST, MCP, the command line and pages all call the same operation classes.

An operation (`operation.py`) declares its name, route, command, scopes, and pydantic input (`arguments.py`)
and output. A `Read` just answers. A `Write` takes two calls, both through `invoke.py`:

1. The preview runs `plan()`, which changes nothing, and returns the plan with a signed confirm token.
2. The confirmation locks the project, runs `plan()` again and checks that the plan is still the same. It then
   runs `apply()`, stores a receipt and writes an audit row, all in one transaction.

The token and the receipt (`receipts.py`) make a write happen once, however often it is confirmed. A write
that has to wait for a model returns a `Later` from `apply()`, whose slow part runs with no transaction open.
"""
