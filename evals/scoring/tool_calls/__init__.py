"""Checks on tool calls, which trajectory evaluators, scenes and gates share.

A `CallPattern` (`checks.py`) describes a call. A required call must fit it exactly. A forbidden call is
matched loosely (`loose_match.py`), so that another spelling of the same value cannot slip through.
`vocabulary.py` finds prohibitions that could never fire, and `grounding.py` finds the identifiers, amounts
and dates that the agent made up.
"""
