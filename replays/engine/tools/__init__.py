"""Answers the tool calls that an agent makes during a trial, so that nothing real is touched.

A wrapped tool sends its calls to `service`, and an MCP client sends them to `mcp`. Both ask `answers`, which
uses `recorded_calls` to find the same call from production before it tries any other source.

Replay fails closed. A tool's real code runs only if the tool is pure, a tool that nothing describes counts as
a write, and a read that cannot be answered makes the trial invalid. Every call is logged, even one that gets
no answer. A tool that the agent did not wrap would run unseen, so `wrapped` makes such a trial invalid.
"""
