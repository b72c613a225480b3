"""Talks to the trial's tool service on loopback: sends tool calls, and fetches and answers each message.

No proxy is used, and no request is ever sent twice, because a repeated write would be counted twice.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlsplit

from replayproof_sdk.errors import ServiceError
from replayproof_sdk.values import dumps, to_json_or_text

URL_VARIABLE = "REPLAYPROOF_TOOLS_URL"
TIMEOUT_VARIABLE = "REPLAYPROOF_TOOLS_TIMEOUT_SECONDS"
# This is long because a simulated answer waits for a model.
CALL_SECONDS = 600.0
ANNOUNCE_SECONDS = 5.0


class ToolServiceClient:
    def __init__(self, url: str) -> None:
        self.url = url
        # The wrapped tools that the service has been told of, and those of them that it treats as writes.
        self.announced: set[str] = set()
        self.writes: set[str] = set()
        # A connection is not in this list while in use. `pop` and `append` are atomic, so there is no lock.
        self._idle: list[HTTPConnection] = []
        self.timeout = _timeout()

    def post(self, route: str, document: object, timeout: float | None) -> dict[str, Any]:
        with self._request(route, document, timeout) as connection:
            return _read_answer(connection)

    async def post_async(self, route: str, document: object, timeout: float | None) -> dict[str, Any]:
        """Like `post`, but lets other tasks run until the answer begins to arrive."""
        if (loop := running_loop()) is None:
            if trio := sys.modules.get("trio"):
                found: dict[str, Any] = await trio.to_thread.run_sync(self.post, route, document, timeout)
                return found
            return self.post(route, document, timeout)
        import asyncio

        with self._request(route, document, timeout) as connection:
            readable, descriptor = asyncio.Event(), connection.sock.fileno()
            loop.add_reader(descriptor, readable.set)
            try:
                async with asyncio.timeout(timeout):
                    await readable.wait()
            finally:
                loop.remove_reader(descriptor)
            return _read_answer(connection)

    def announce(self) -> None:
        """Tells the service which tools are wrapped.

        A failure is ignored. That is safe, because a trial cannot pass with a tool that it was not told of.
        """
        names = _wrapped - self.announced
        try:
            if names:
                answer = self.post("wrapped", {"tools": sorted(names)}, min(self.timeout, ANNOUNCE_SECONDS))
                self.writes.update(answer.get("writes") or ())
        except ServiceError:
            return
        self.announced |= names

    def disconnect(self) -> None:
        while self._idle:
            self._idle.pop().close()

    __del__ = disconnect

    @contextmanager
    def _request(self, route: str, document: object, timeout: float | None) -> Iterator[HTTPConnection]:
        """Sends a request, and yields the connection to read its answer from.

        After any error or cancellation the connection is closed, so that no later call can get this answer.
        """
        host, port, path = self._address()
        # A lone surrogate becomes its own JSON escape.
        body = json.dumps(document, ensure_ascii=False).encode(errors="backslashreplace")
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = HTTPConnection(host, port)
        try:
            connection.timeout = timeout
            if connection.sock:
                connection.sock.settimeout(timeout)
            connection.request("POST", f"{path}/{route}", body, {"Content-Type": "application/json"})
            yield connection
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError):
                raise _unreachable(error) from error
            if isinstance(error, HTTPException):
                raise bad_answer("is cut short or is not HTTP") from error
            raise
        self._idle.append(connection)

    def _address(self) -> tuple[str, int, str]:
        try:
            url = urlsplit(self.url)
            if url.scheme == "http" and url.hostname and url.port is not None:
                return url.hostname, url.port, url.path.rstrip("/")
        except ValueError:
            pass
        raise ServiceError(
            f"{URL_VARIABLE} is not a tool service's address. `replayproof run` sets it; "
            "unset it everywhere else.",
            "bad_address",
        )


def _read_answer(connection: HTTPConnection) -> dict[str, Any]:
    response = connection.getresponse()
    try:
        document = json.loads(response.read())
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise bad_answer(f"(HTTP {response.status}) is not a JSON object")
    if response.status == 200:
        return document
    if isinstance(error := document.get("error"), dict) and "message" in error:
        raise ServiceError(str(error["message"]), str(error.get("code", "refused")))
    raise bad_answer(f"is HTTP {response.status}")


_wrapped: set[str] = set()
_current: ToolServiceClient | None = None


def current() -> ToolServiceClient:
    """The client for the variable's address, which a forked worker may change. If unset, the last applies."""
    global _current
    url, service = os.environ.get(URL_VARIABLE), _current
    if service is None or (url and url != service.url):
        service = _current = ToolServiceClient(url or "")
        service.announce()
    return service


def announce(name: str) -> set[str]:
    """Tells the service that this tool is wrapped, and returns the wrapped tools that are writes."""
    service = current()
    _wrapped.add(name)
    service.announce()
    return service.writes


def running_loop() -> Any:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio and asyncio.get_running_loop()
    except RuntimeError:
        return None


def bad_answer(problem: str) -> ServiceError:
    return ServiceError(f"The tool service's answer {problem}. Check that {URL_VARIABLE} is this trial's.")


def _unreachable(error: OSError) -> ServiceError:
    if isinstance(error, TimeoutError):
        message = f"The tool service did not answer in time. To wait longer, set {TIMEOUT_VARIABLE}."
        return ServiceError(message, "timed_out")
    return ServiceError(
        f"The tool service cannot be reached ({error}). Outside `replayproof run`, unset {URL_VARIABLE}.",
        "unreachable",
    )


def _timeout() -> float:
    try:
        seconds = float(os.environ.get(TIMEOUT_VARIABLE) or CALL_SECONDS)
    except ValueError:
        seconds = 0
    if not 0 < seconds <= 86_400:
        raise ServiceError(f"Set {TIMEOUT_VARIABLE} to a number above 0, up to 86400.", "bad_timeout")
    return seconds


def _after_fork() -> None:
    # Sharing the parent's connections would hand one process the other's answers.
    if _current is not None:
        _current.disconnect()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


# This is less than the five seconds that a trial waits for the agent to exit.
BACKGROUND_TASK_SECONDS = 4.0


class TurnLoop:
    def __init__(self, via: str, function: Any) -> None:
        self._via, self._function = via, function
        self._tools = current()

    def run(self) -> None:
        tools = self._tools
        while messages := _messages(tools.post("next", {"via": self._via}, None)):
            answer = self._call_agent(messages)
            if hasattr(answer, "__await__"):
                self._start_event_loop(answer)
                return
            if not tools.post("reply", self._reply(answer), None).get("more"):
                return

    def _start_event_loop(self, answer: Any) -> None:
        import asyncio

        if running_loop():
            if asyncio.iscoroutine(answer):
                answer.close()
            raise RuntimeError(
                f"{self._via}() runs its own event loop. Call it outside asyncio.run(), or from "
                f"async code write `await asyncio.to_thread({self._via}, function)`."
            )
        asyncio.run(self._run_and_wait_for_tasks(answer))

    async def _run_and_wait_for_tasks(self, answer: Any) -> None:
        """Waits for background tasks too, since in production they would go on and could make calls."""
        import asyncio

        await self._run_async(answer)
        loop = asyncio.get_running_loop()
        deadline = loop.time() + BACKGROUND_TASK_SECONDS
        while (others := asyncio.all_tasks() - {asyncio.current_task()}) and loop.time() < deadline:
            await asyncio.wait(others, timeout=deadline - loop.time())

    async def _run_async(self, answer: Any) -> None:
        """Runs all turns in one event loop, so that async clients and background tasks outlive a turn."""
        tools = self._tools
        while True:
            if hasattr(answer, "__await__"):
                answer = await answer
            if not (await tools.post_async("reply", self._reply(answer), None)).get("more"):
                return
            if not (messages := _messages(await tools.post_async("next", {"via": self._via}, None))):
                return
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
