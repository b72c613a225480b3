"""Fetches each message from the trial and hands back the agent's answer."""

from replayproof_sdk import service
from replayproof_sdk.jsontext import dumps

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Less than the five seconds that a trial waits for the agent to exit.
LINGER_SECONDS = 4.0


class Turns:
    def __init__(self, via: str, function: "Any") -> None:
        self._via, self._function = via, function
        self._tools = service.current()

    def take(self) -> None:
        tools = self._tools
        while messages := _messages(tools.post("next", {"via": self._via}, None)):
            answer = self._ask(messages)
            if hasattr(answer, "__await__"):
                self._go_async(answer)
                return
            if not tools.post("reply", self._reply(answer), None).get("more"):
                return

    def _go_async(self, answer: "Any") -> None:
        import asyncio

        if service.running_loop():
            if asyncio.iscoroutine(answer):
                answer.close()
            raise RuntimeError(
                f"{self._via}() runs its own event loop. Call it outside asyncio.run(), or from "
                f"async code write `await asyncio.to_thread({self._via}, function)`."
            )
        asyncio.run(self._take_and_linger(answer))

    async def _take_and_linger(self, answer: "Any") -> None:
        """In production the loop would live on, so what a background task does must still be seen."""
        import asyncio

        await self._take_async(answer)
        loop = asyncio.get_running_loop()
        deadline = loop.time() + LINGER_SECONDS
        while (others := asyncio.all_tasks() - {asyncio.current_task()}) and loop.time() < deadline:
            await asyncio.wait(others, timeout=deadline - loop.time())

    async def _take_async(self, answer: "Any") -> None:
        """One loop for all turns, so that an async client and background tasks outlive a turn."""
        tools = self._tools
        while True:
            if hasattr(answer, "__await__"):
                answer = await answer
            if not (await tools.post_async("reply", self._reply(answer), None)).get("more"):
                return
            if not (messages := _messages(await tools.post_async("next", {"via": self._via}, None))):
                return
            answer = self._ask(messages)

    def _ask(self, messages: "list[dict[str, Any]]") -> "Any":
        return self._function(messages if self._via == "chat" else messages[-1]["content"])

    def _reply(self, answer: object) -> dict[str, str | None]:
        # In case an earlier announcement was lost.
        self._tools.announce()
        if answer is None or isinstance(answer, str):
            return {"text": answer}
        if self._via == "chat":
            raise TypeError(
                f"chat()'s function returned {type(answer).__name__}. Return the text to post, or None."
            )
        from replayproof_sdk.plain import plain_or_text

        value = plain_or_text(answer)
        return {"text": value if isinstance(value, str) else dumps(value)}


def _messages(answer: "dict[str, Any]") -> "list[dict[str, Any]]":
    if answer.get("done") is True:
        return []
    messages = answer.get("messages")
    if not (messages and isinstance(messages, list) and all(_is_message(each) for each in messages)):
        raise service.bad_answer("holds no messages")
    return messages


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "content" in value
