"""Fetches each of the customer's messages, and sends the agent's answer."""

import os
import sys
from typing import Any

from replayproof_sdk.pauses import pausing_tools
from replayproof_sdk.service import bad_answer, current, running_loop
from replayproof_sdk.values import dumps, to_json_or_text


class TurnLoop:
    def __init__(self, via: str, function: Any, tool_calls: bool) -> None:
        self._via, self._function = via, function
        self._tools = current()
        asking: dict[str, Any] = {"via": via, "tool_calls": tool_calls, "pausing_tools": pausing_tools}
        # The trial then holds its last answer until this process has no work left, or the time is up.
        if "replayproof_sdk.work_reports" in sys.modules:
            asking["process"] = os.getpid()
        self._asking = {key: value for key, value in asking.items() if value}

    def run(self) -> None:
        tools = self._tools
        while messages := _messages(tools.post("next", self._asking, None)):
            answer = self._call_agent(messages)
            if hasattr(answer, "__await__"):
                self._start_event_loop(answer)
                return
            if not tools.post("reply", self._reply(answer), None).get("more"):
                break

    def _start_event_loop(self, answer: Any) -> None:
        import asyncio

        if running_loop():
            if asyncio.iscoroutine(answer):
                answer.close()
            raise RuntimeError(
                f"{self._via}() runs its own event loop. Call it outside asyncio.run(), or from "
                f"async code write `await asyncio.to_thread({self._via}, function)`."
            )
        asyncio.run(self._run_async(answer))

    async def _run_async(self, answer: Any) -> None:
        """Runs all turns in one event loop, so that async clients and background tasks outlive a turn."""
        tools = self._tools
        while True:
            if hasattr(answer, "__await__"):
                answer = await answer
            if not (await tools.post_async("reply", self._reply(answer), None)).get("more"):
                break
            if not (messages := _messages(await tools.post_async("next", self._asking, None))):
                break
            answer = self._call_agent(messages)

    def _call_agent(self, messages: list[dict[str, Any]]) -> Any:
        return self._function(messages if self._via == "chat" else messages[-1]["content"])

    def _reply(self, answer: object) -> dict[str, str | None]:
        # Announce the wrapped tools again, in case an earlier announcement was lost.
        self._tools.announce()
        if answer is None or isinstance(answer, str):
            return {"text": answer}
        if self._via == "chat":
            raise TypeError(
                f"chat()'s function returned {type(answer).__name__}. Return the text to post, or None."
            )
        value = to_json_or_text(answer)
        return {"text": value if isinstance(value, str) else dumps(value)}


def _messages(answer: dict[str, Any]) -> list[dict[str, Any]]:
    if answer.get("done") is True:
        return []
    messages = answer.get("messages")
    if not (messages and isinstance(messages, list) and all(_is_message(each) for each in messages)):
        raise bad_answer("holds no messages")
    return messages


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "content" in value
