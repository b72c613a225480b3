"""Fetches each of the customer's messages, and sends the agent's answer."""

import time
from typing import Any

from replayproof_sdk.background_work import POLL_SECONDS, BackgroundWork, background_seconds, busy_tasks
from replayproof_sdk.pauses import pausing_tools
from replayproof_sdk.service import bad_answer, current, running_loop
from replayproof_sdk.values import dumps, to_json_or_text


class TurnLoop:
    def __init__(self, via: str, function: Any, tool_calls: bool) -> None:
        self._via, self._function = via, function
        self._tools = current()
        asking = {"via": via, "tool_calls": tool_calls, "pausing_tools": pausing_tools}
        self._asking = {key: value for key, value in asking.items() if value}

    def run(self) -> None:
        tools = self._tools
        work = None
        while messages := _messages(tools.post("next", self._asking, None)):
            work = work or BackgroundWork()
            answer = self._call_agent(messages)
            if hasattr(answer, "__await__"):
                self._start_event_loop(answer, work)
                return
            if not tools.post("reply", self._reply(answer), None).get("more"):
                break
        if work:
            deadline = time.monotonic() + background_seconds()
            while work.may_act() and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
            self._report_unfinished(work.pending())

    def _report_unfinished(self, work: list[str]) -> None:
        if work:
            self._tools.post("unfinished", {"work": work[0]}, None)

    def _start_event_loop(self, answer: Any, work: BackgroundWork) -> None:
        import asyncio

        if running_loop():
            if asyncio.iscoroutine(answer):
                answer.close()
            raise RuntimeError(
                f"{self._via}() runs its own event loop. Call it outside asyncio.run(), or from "
                f"async code write `await asyncio.to_thread({self._via}, function)`."
            )
        asyncio.run(self._run_async(answer, work))

    async def _run_async(self, answer: Any, work: BackgroundWork) -> None:
        """Runs all turns in one event loop, so that async clients and background tasks outlive a turn."""
        import asyncio

        tools = self._tools
        work.watch_callbacks(asyncio.get_running_loop())
        # A task that outlasts one wait, such as a keep-alive, does not hold up later turns.
        lasting: set[Any] = set()
        while True:
            if hasattr(answer, "__await__"):
                answer = await answer
            if not (await tools.post_async("reply", self._reply(answer), None)).get("more"):
                break
            lasting |= await _wait_for_tasks(lasting)
            if not (messages := _messages(await tools.post_async("next", self._asking, None))):
                break
            answer = self._call_agent(messages)
        deadline = time.monotonic() + background_seconds()
        while (tasks := asyncio.all_tasks() - {asyncio.current_task()}) or work.may_act():
            if time.monotonic() >= deadline:
                break
            await asyncio.sleep(POLL_SECONDS)
        self._report_unfinished(busy_tasks(tasks) or work.pending())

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


async def _wait_for_tasks(ignored: set[Any]) -> set[Any]:
    """In production background tasks would go on and could make calls. Returns those that still run."""
    import asyncio

    loop = asyncio.get_running_loop()
    deadline = loop.time() + background_seconds()
    while (others := asyncio.all_tasks() - ignored - {asyncio.current_task()}) and loop.time() < deadline:
        await asyncio.wait(others, timeout=deadline - loop.time())
    return others


def _messages(answer: dict[str, Any]) -> list[dict[str, Any]]:
    if answer.get("done") is True:
        return []
    messages = answer.get("messages")
    if not (messages and isinstance(messages, list) and all(_is_message(each) for each in messages)):
        raise bad_answer("holds no messages")
    return messages


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "content" in value
