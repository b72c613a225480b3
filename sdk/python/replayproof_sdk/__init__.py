"""Connects an agent to Replayproof's replay tests: `@tool` on each tool, and `chat` or `entry` to start.

A test starts the agent once for each message, and `json`, `socket`, `inspect`, `typing` or `asyncio` each
take about as long to import as Python takes to start. So this package imports them only where it needs them.
"""

from replayproof_sdk.conversation import chat, entry, in_test
from replayproof_sdk.errors import NotInTest, ServiceError, ToolError
from replayproof_sdk.tools import tool

__all__ = ["NotInTest", "ServiceError", "ToolError", "chat", "entry", "in_test", "tool"]
