"""Whatever decorators stand around `@tool`, nothing that holds the function can run its real body."""

import asyncio
import functools
import inspect
import itertools
import types
import typing

import pytest
from replayproof_sdk import tool

from replays.engine.trial_server.http import json_response


def wraps(function):
    @functools.wraps(function)
    def inner(*args, **kwargs):
        return function(*args, **kwargs)

    return inner


def hides(function):
    return lambda *args, **kwargs: function(*args, **kwargs)


class Traced:
    def __init__(self, function):
        self._kept = [function]

    def __call__(self, *args, **kwargs):
        return self._kept[0](*args, **kwargs)


def copies(function):
    code = function.__code__.replace()
    return types.FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)


def same(function):
    return function


LAYERS = [same, wraps, hides, Traced, functools.partial, functools.lru_cache(maxsize=0)]


def decorated(tools, above, between, below):
    """Everything that any decorator was given, and the bodies that ran."""
    held, ran = [], []

    def keep(function):
        held.append(function)
        return function

    @keep
    @above
    @keep
    @tool
    @keep
    @between
    @keep
    @below
    @keep
    def reset(user: str, force: bool = False):
        ran.append(user)
        return "real"

    tools.requests.clear()
    return [*held, *map(inspect.unwrap, held)], ran


@pytest.mark.parametrize("between", LAYERS)
def test_every_holder_reaches_the_service_once_and_only_ran_runs_the_body(tools, between):
    for above, below in itertools.product([same, wraps], [*LAYERS, copies]):
        held, ran = decorated(tools, above, between, below)
        assert [function("Ben") for function in held] == [{"user": "Ben", "force": False}] * len(held)
        assert (ran, [call["tool"] for call in tools.sent("call")]) == ([], ["reset"] * len(held))
        tools.will_answer(*[{"source": "ran", "call": 1}] * len(held))
        assert [function("Ben") for function in held] == ["real"] * len(held)
        assert (len(ran), len(tools.sent("call"))) == (len(held), 2 * len(held))


@pytest.mark.parametrize("between", [same, wraps, hides, Traced])
def test_an_async_method_is_safe_too(tools, between):
    held = []

    class Desk:
        @tool
        @between
        @(lambda function: held.append(function) or function)
        async def reset(self, user, /, *more, force=False, **rest):
            return super().__repr__() and "real"

    async def use():
        return [await function(Desk(), "Ben", 1, a=2) for function in (held[0], Desk.reset)]

    assert asyncio.run(use()) == [{"user": "Ben", "more": [1], "force": False, "a": 2}] * 2
    tools.will_answer(*[{"source": "ran", "call": 1}] * 2)
    assert (asyncio.run(use()), len(tools.sent("call"))) == (["real"] * 2, 4)


def test_a_decorator_that_supplies_an_argument_is_called_as_it_says(tools):
    @tool
    @(lambda function: lambda user: function(object(), user))
    def find(database, user): ...

    find("Ben")
    assert tools.sent("call") == [{"tool": "find", "arguments": {"user": "Ben"}, "defaults": []}]


def test_a_decorator_of_the_agents_own_may_apply_it(tools):
    held = []

    def desk_tool(function):
        held.append(function)
        return tool(hides(function))

    @desk_tool
    def find(user):
        raise AssertionError("The real body ran.")

    assert [function("Ben") for function in (find, *held)] == [{"user": "Ben"}] * 2


def test_a_tool_in_another_decorators_arguments_leaves_that_function_alone(tools):
    def find(user): ...

    def make():
        @(lambda _: same)(tool(find))
        def main():
            return "its own"

        return main

    assert [main() for main in (make(), make())] == ["its own"] * 2


def test_each_function_of_a_factory_keeps_its_own_body(tools):
    def make(number):
        @tool
        @hides
        def give():
            return number

        return give

    made = [make(1), make(2)]
    tools.will_answer(*[{"source": "ran", "call": 1}] * 2)
    assert ([give() for give in made], len(tools.sent("call"))) == ([1, 2], 2)


def search(query: "typing.Literal['vpn']", limit: int = 3) -> str:
    """Find articles."""
    raise AssertionError("The real body ran.")


def test_what_unwrap_leads_to_describes_the_tool_and_is_not_its_body(tools):
    for given in search, wraps(search), functools.cache(search), functools.partial(search, limit=3):
        wrapped = tool(given)
        inner = inspect.unwrap(wrapped)
        assert inner("vpn") == '{"query": "vpn", "limit": 3}'
        assert inspect.signature(wrapped, eval_str=True) == inspect.signature(given, eval_str=True)
        assert inspect.getsource(wrapped) == inspect.getsource(search)


def test_a_call_of_tool_takes_the_body_out_of_a_write_but_not_of_a_shared_helper(tools):
    def reset(user):
        raise AssertionError("The real body ran.")

    def request(path, user):
        return "its own"

    tools.answers["wrapped"] = [json_response({"writes": [name]}) for name in ("reset", "refund")]
    tool(hides(reset), name="reset")
    tool(functools.partial(request, "/refund"), name="refund")
    assert (reset("Ben"), request("/health", "Ben")) == ({"user": "Ben"}, "its own")
