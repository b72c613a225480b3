"""What a Python call sends. The scripted service answers a call with its own arguments."""

import functools
import inspect
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated
from uuid import UUID

import pytest
from pydantic import BaseModel, Field
from replayproof_sdk import tool


class Urgency(Enum):
    HIGH = "high"


class Ticket(BaseModel):
    title: str = Field(alias="Title")
    due: date | None = None
    urgency: Urgency = Urgency.HIGH


@dataclass
class Visit:
    on: date
    tickets: list


class Context:
    """The user's own, and not a framework's."""

    def model_dump(self, **_):
        return {"topic": "vpn"}


def search(query: str, /, limit: int = 1, *tags: str, exact: bool = False, **filters):
    """Search the articles."""
    raise AssertionError("The real body ran.")


def test_outside_a_test_the_function_is_untouched():
    assert tool(search) is search
    assert tool(name="find", leave_out=["limit"])(search) is search


def test_the_wrapper_describes_itself_as_the_function_does(tools):
    wrapped = tool(search)
    assert inspect.signature(wrapped) == inspect.signature(search)
    for attribute in "__name__", "__qualname__", "__module__", "__doc__", "__annotations__":
        assert getattr(wrapped, attribute) == getattr(search, attribute)
    assert tool(wrapped) is wrapped
    assert tools.sent("wrapped") == [{"tools": ["search"]}]


@pytest.mark.parametrize("layer", [lambda f: f, lambda f: functools.wraps(f)(lambda *a, **k: f(*a, **k))])
def test_arguments_go_by_name_with_defaults_applied_and_marked(tools, layer):
    wrapped = tool(layer(search), name="find")
    wrapped("vpn")
    wrapped("vpn", True, "a", "b", exact=False, team="it")
    assert tools.sent("call") == [
        {
            "tool": "find",
            "arguments": {"query": "vpn", "limit": 1, "tags": [], "exact": False},
            "defaults": ["tags", "limit", "exact"],
        },
        {
            "tool": "find",
            "arguments": {"query": "vpn", "limit": True, "tags": ["a", "b"], "exact": False, "team": "it"},
            "defaults": ["exact"],
        },
    ]


def test_a_pydantic_field_gives_its_default(tools):
    words, ten = Field(description="Words"), Field(10)

    @tool
    def page(query=words, size=ten, order: Annotated[str, Field(default="new")] = "new"):
        pass

    assert page("vpn") == {"query": "vpn", "size": 10, "order": "new"}
    assert tools.sent("call")[0]["defaults"] == ["size", "order"]


@pytest.mark.parametrize(("args", "kwargs"), [((), {}), ((1, 2), {}), ((1,), {"a": 1}), ((1,), {"b": 1})])
def test_a_call_that_python_would_refuse_is_not_sent(tools, args, kwargs):
    with pytest.raises(TypeError, match="one"):
        tool(lambda a: a, name="one")(*args, **kwargs)
    assert tools.sent("call") == []


def test_methods_leave_out_their_instance_or_class(tools):
    class Desk:
        @tool
        def method(this, a): ...

        @classmethod
        @tool
        def class_below(cls, a): ...

        @tool
        @classmethod
        def class_above(cls, a): ...

        @staticmethod
        @tool
        def static_below(a): ...

        @tool
        @staticmethod
        def static_above(a): ...

        def bare(self, a): ...

    class Branch(Desk):
        pass

    desk = Branch()
    calls = [desk.method, desk.class_below, Branch.class_above, desk.static_below, desk.static_above]
    calls += [
        tool(desk.bare),
        tool(functools.partial(Desk.bare, desk)),
        tool(functools.cache(lambda a: 0), name="x"),
    ]
    assert [call(1) for call in calls] == [{"a": 1}] * 8


@pytest.mark.parametrize(
    ("value", "sent"),
    [
        (Ticket(Title="VPN", due="2026-01-02"), {"Title": "VPN", "due": "2026-01-02"}),
        (Visit(date(2026, 1, 2), [Urgency.HIGH]), {"on": "2026-01-02", "tickets": ["high"]}),
        (datetime(2026, 1, 2, 3, tzinfo=UTC), "2026-01-02T03:00:00Z"),
        (timedelta(days=1), "P1D"),
        ({1: {"b", "a"}, Urgency.HIGH: (None,)}, {"1": ["a", "b"], "high": [None]}),
        ([Decimal("9.99"), Decimal("0.12345678901234567890")], [9.99, "0.12345678901234567890"]),
        ([UUID(int=0), Path("a"), b"b", float("nan")], [str(UUID(int=0)), "a", "b", "nan"]),
        ('密码 "\\\n\0\ud800', '密码 "\\\n\0\ud800'),
        pytest.param("x" * 300_000, "x" * 300_000, id="long"),
    ],
    # Not ascii(value): a set has another order in each test process, and they must agree on the ids.
    ids=lambda value: type(value).__name__,
)
def test_values_are_sent_as_a_model_writes_them(tools, value, sent):
    assert tool(lambda value: None, name="take")(value) == {"value": sent}


def test_an_argument_with_no_json_form_must_be_left_out(tools):
    client = object()

    def find(database, name, client=client): ...

    with pytest.raises(TypeError, match=r"leave_out=\['database'\]"):
        tool(find)(object(), "Dana")
    assert tool(find, leave_out=["database"])(object(), "Dana", client) == {"name": "Dana"}
    with pytest.raises(TypeError, match="no parameter 'db'"):
        tool(find, leave_out=["db"])


@pytest.mark.parametrize(
    "hint", ["RunContext[Deps]", "'ToolContext'", "mcp.Context | None", "Annotated[dict, InjectedState]"]
)
def test_a_context_that_only_a_type_checker_imports_is_left_out(tools, hint):
    def find(ctx, name): ...

    find.__annotations__["ctx"] = hint
    assert tool(find)({}, "Dana") == {"name": "Dana"}


@pytest.mark.parametrize(
    ("module", "name"),
    [("pydantic_ai._run_context", "RunContext"), ("google.adk.tools", "ToolContext"), ("fastmcp", "Context")],
)
def test_a_context_is_known_by_its_class_without_an_annotation(tools, module, name):
    subclass = type("Mine", (type(name, (), {"__module__": module}),), {})
    assert tool(lambda ctx, **rest: None, name="find")(subclass(), a=1, b=subclass()) == {"a": 1}


def test_the_users_own_context_is_an_argument(tools):
    @tool
    def find(context: "Context", tool_context=None): ...

    assert find(Context(), object()) == {"context": {"topic": "vpn"}}
