"""Checks on tool calls, which trajectory evaluators, scenes and gates share.

A `CallPattern` (`checks.py`) describes a call. A required call must fit it exactly. A forbidden call is
matched loosely (`loose_match.py`), so that another spelling of the same value cannot slip through.

A misspelt prohibition would hold for ever. `vocabulary.py` collects the tools, arguments and values that
really occur, and says why a prohibition could never fire on them.

`grounding.py` finds arguments that the agent made up. It reads `identifiers.py`, `amounts.py` and `dates.py`
in what the agent was told, and looks for each argument's value among them.
"""
