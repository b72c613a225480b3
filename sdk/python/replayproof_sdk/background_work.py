"""Lists the threads, tasks and timers of this process that could still make a call.

Whatever runs, or will wake by itself, is at work, whether a turn began it or not: a poller may hold a job.
What waits with no time limit is idle, since only other work can wake it, and that is listed itself.
"""

import gc
import math
import os
import signal
import site
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from types import FrameType, FunctionType
from typing import Any

# An unknown library may be a scheduler that holds the agent's job. These are known to hold none.
_SERVERS = frozenset({"gunicorn", "hypercorn", "uvicorn", "waitress", "werkzeug"})
_HOUSEKEEPING = _SERVERS.union(
    ("braintrust", "ddtrace", "langfuse", "langsmith", "logfire", "mlflow", "opentelemetry", "posthog"),
    ("litellm", "sentry_sdk", "tqdm", "urllib3", "requests", "httpx", "httpcore", "grpc"),
    ("aiohttp", "anyio", "httpx_sse", "mcp", "slack_bolt", "slack_sdk", "websocket", "websockets"),
    ("aiosqlite", "asyncpg", "psycopg_pool", "pymongo", "fastapi", "starlette"),
)
# Functions that only wait, unless they are given a `timeout`. Each is a module's name and a function's.
_WAITS = frozenset(
    (module, function)
    for module, functions in {
        "threading": "wait join _shutdown",
        "queue": "get",
        "selectors": "select",
        "concurrent.futures.thread": "_worker",
        "multiprocessing.connection": "recv _recv",
        "multiprocessing.pool": "_handle_tasks",
        "multiprocessing.queues": "get",
        "multiprocessing.synchronize": "__enter__",
        "asyncio.locks": "wait",
        "asyncio.queues": "get",
        "asyncio.tasks": "wait _wait",
        "asyncio.taskgroups": "__aexit__ _aexit",
        "asyncio.threads": "to_thread",
        "asyncio.unix_events": "_do_waitpid",
        "slack_bolt.adapter.socket_mode.base_handler": "start",
        "slack_bolt.adapter.socket_mode.async_base_handler": "start_async",
    }.items()
    for function in functions.split()
)
# With these asyncio wakes a task, whose own frames show that it will.
_WAKERS = ("_set_result_unless_cancelled", "_release_waiter", "Timeout._on_timeout")
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages(), "<frozen")

# Frames, with the outermost first.
Stack = list[FrameType]
Work = dict[str, Any]


def current_work() -> list[Work]:
    frames = sys._current_frames()
    # Nothing lists greenlets. With gevent's or eventlet's patches, this thread is one of them.
    if not frames.pop(threading.get_ident(), None) or _instances("gevent.hub", "Hub"):
        return [_work("work on", "greenlets", 0)]
    work, loops = list[Work](), set[Any]()
    if signal.getitimer(signal.ITIMER_REAL)[0]:
        work.append(_callback("an alarm for", signal.getsignal(signal.SIGALRM), 0))
    for timer in threading.enumerate():
        if isinstance(timer, threading.Timer) and not timer.finished.is_set():
            frames.pop(timer.ident or 0, None)
            work.append(_callback("a timer for", timer.function, id(timer)))
    for thread, innermost in frames.items():
        work += _thread(thread, [frame for frame, _ in traceback.walk_stack(innermost)][::-1], loops)
    # A loop that no thread shows, such as a paused one, goes on with the next message.
    for loop in _instances("asyncio", "AbstractEventLoop") - loops:
        if not loop.is_closed():
            work += (each for each in _loop(loop, None) if each.get("own") or loop.is_running())
    return work


def _instances(module: str, name: str) -> set[Any]:
    classes = [getattr(sys.modules[module], name)] if module in sys.modules else []
    for each in classes:
        classes += each.__subclasses__()
    return {each for each in gc.get_referrers(*classes) if type(each) in classes} if classes else set()


def _thread(thread: int, stack: Stack, loops: set[Any]) -> Iterator[Work]:
    # A forked worker still has its parent's frames.
    stack = _after(stack, "multiprocessing.process", "_bootstrap") or stack
    if loop := next(filter(None, map(_loop_of, reversed(stack))), None):
        loops.add(loop)
        running = sys.modules["asyncio"].current_task(loop)
        yield from _loop(loop, running)
        # Only the thread shows the code that holds the loop, such as a blocking call.
        stack = _after(_after(stack, "asyncio.runners", "run"), "asyncio.base_events", "run_forever")
        if not (running or any(map(_is_own, stack))):
            return
    if not stack:
        return
    places = [_place(frame) for frame in stack]
    # A pool's job was handed over by someone who may act when it is done.
    has_job = ("concurrent.futures.thread", "run") in places or (
        places[-1] == ("concurrent.futures.thread", "_worker") and stack[-1].f_locals["work_queue"].qsize()
    )
    if has_job and not any(map(_is_own, stack)) and not _awaits_the_trial(stack):
        yield _work("a thread in", next(iter(_libraries(stack)), "ThreadPoolExecutor"), thread)
    else:
        yield from _frames("a thread in", stack, thread)


def _loop_of(frame: FrameType) -> Any:
    if _place(frame) == ("asyncio.base_events", "run_forever"):
        return frame.f_locals["self"]
    # uvloop runs in C, and so has no frame of its own.
    task = _place(frame) == ("asyncio.runners", "run") and frame.f_locals.get("task")
    return task and task.get_loop()


def _loop(loop: Any, running: Any) -> Iterator[Work]:
    timed = set()
    for handle, callback in _scheduled(loop):
        is_housekeeping = _package(str(getattr(callback, "__module__", None))) in _HOUSEKEEPING
        if not is_housekeeping and getattr(callback, "__qualname__", None) not in _WAKERS:
            yield _callback("a callback to", callback, id(handle))
        # Nothing in a task's frames shows that it is inside asyncio's or AnyIO's timeout.
        timed |= {
            getattr(getattr(callback, "__self__", None), name, None) for name in ("_task", "_host_task")
        }
    for task in sys.modules["asyncio"].all_tasks(loop) - {running}:
        stack, awaited = [], task.get_coro()
        while frame := getattr(awaited, "cr_frame", None):
            stack.append(frame)
            awaited = awaited.cr_await
        if stack:
            yield from _frames(
                "a task in", stack, id(task), task in timed, type(awaited).__name__ == "FutureIter"
            )


def _scheduled(loop: Any) -> Iterator[tuple[Any, Any]]:
    """No loop has a public list of what `call_later` has scheduled, so its containers are searched."""
    parts = [*gc.get_referents(loop), *getattr(loop, "__dict__", {}).values()]
    for part in {id(each): each for each in parts if isinstance(each, list | set)}.values():
        for handle in list(part):
            if type(handle).__name__ == "TimerHandle" and not handle.cancelled():
                held = (each for each in gc.get_referents(handle) if not isinstance(each, type))
                if math.isfinite(handle.when()) and (callback := next(filter(callable, held), None)):
                    yield handle, callback


def _frames(
    kind: str, stack: Stack, owner: int, is_timed: bool = False, awaits_future: bool = False
) -> Iterator[Work]:
    if _awaits_the_trial(stack):
        return
    if own := [frame for frame in stack if _is_own(frame)]:
        # What the agent's code called decides. A library that waits inside may be in the middle of a job.
        below = stack[stack.index(own[-1]) + 1 :]
        waits = _only_waits(below[0]) if below else awaits_future
        serves = any(frame.f_code.co_name == "serve_forever" for frame in below) or (
            below and _package(_place(below[0])[0]) in _SERVERS
        )
        since_import = own[
            max((at for at, each in enumerate(own) if _place(each)[1] == "<module>"), default=0) :
        ]
        names = (_plain_name(frame.f_code.co_qualname) for frame in since_import)
        name = next(filter(None, names), own[-1].f_code.co_filename.rpartition(os.sep)[2])
        # A poller that takes up a job is new work.
        work = _work(kind, name, owner, own[-1].f_code.co_qualname)
        yield work | {"own": True, "idle": bool(serves or (waits and not is_timed))}
        return
    libraries = _libraries(stack)
    exempt = frozenset() if libraries and _holds_own_function(stack) else _HOUSEKEEPING
    unknown = [each for each in libraries if each not in exempt]
    serves = any(frame.f_code.co_name == "serve_forever" for frame in stack)
    if (unknown or not libraries) and not serves and (is_timed or not _only_waits(stack[-1])):
        modules = (_package(_place(frame)[0]) for frame in stack)
        yield _work(
            kind, next(iter(unknown), next((m for m in modules if m != "threading"), "threading")), owner
        )


def _callback(kind: str, function: Any, owner: int) -> Work:
    function = getattr(function, "func", function)
    named = function if hasattr(function, "__qualname__") else type(function)
    name = _plain_name(named.__qualname__) or str(named.__module__)
    return _work(kind, name, owner) | {"own": _is_own_function(getattr(function, "__func__", function))}


def _work(kind: str, name: str, owner: int, step: str = "") -> Work:
    return {"kind": kind, "name": name, "key": f"{owner} {step}"}


def _only_waits(frame: FrameType) -> bool:
    module, function = _place(frame)
    if (module, function) == ("asyncio.tasks", "sleep"):
        return bool(frame.f_locals["delay"] == math.inf)
    if (module, function) == ("socket", "accept"):
        return frame.f_locals["self"].gettimeout() is None
    if (module, function) == ("threading", "_wait_for_tstate_lock"):
        return bool(frame.f_locals["timeout"] < 0)
    return (module, function) in _WAITS and frame.f_locals.get("timeout") is None


def _awaits_the_trial(stack: Stack) -> bool:
    modules = [_place(frame)[0] for frame in stack]
    return "replayproof_sdk.turns" in modules and "replayproof_sdk.service" in modules


def _after(stack: Stack, module: str, function: str) -> Stack:
    found = [at + 1 for at, frame in enumerate(stack) if _place(frame) == (module, function)]
    return stack[max(found, default=0) :]


def _libraries(stack: Stack) -> list[str]:
    packages = (_package(_place(frame)[0]) for frame in stack)
    return [package for package in packages if package not in sys.stdlib_module_names]


def _plain_name(qualified: str) -> str | None:
    """The innermost name that is not one like `<lambda>`."""
    return next((name for name in reversed(qualified.split(".<locals>.")) if "<" not in name), None)


def _place(frame: FrameType) -> tuple[str, str]:
    return str(frame.f_globals.get("__name__")), frame.f_code.co_name


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_own(frame: FrameType) -> bool:
    is_sdk = _package(_place(frame)[0]) == "replayproof_sdk"
    return not is_sdk and not frame.f_code.co_filename.startswith(_LIBRARIES)


def _is_own_function(value: object) -> bool:
    return type(value) is FunctionType and not value.__code__.co_filename.startswith(_LIBRARIES)


def _holds_own_function(stack: Stack) -> bool:
    """A library's helper can be given the agent's function to call."""
    owners = (frame.f_locals.get("self") for frame in stack if _place(frame)[0] != "threading")
    return any(
        _is_own_function(each) for owner in owners for each in list(getattr(owner, "__dict__", {}).values())
    )
