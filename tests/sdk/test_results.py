import sys
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal, NamedTuple, Optional, TypedDict

import pytest
from pydantic import BaseModel
from replayproof_sdk import tool


class State(Enum):
    OPEN = "open"


class Ticket(BaseModel):
    id: int
    title: str = "a b=c"
    state: State = State.OPEN


@dataclass
class Page:
    tickets: "list[Ticket]"
    on: date | None = None


class Row(TypedDict):
    on: date


class Pair(NamedTuple):
    state: State
    count: int


def replayed(tools, hint, recorded):
    def find(): ...

    find.__annotations__["return"] = hint
    tools.will_replay(recorded)
    return tool(find)()


@pytest.mark.parametrize(
    ("hint", "recorded", "expected"),
    [
        (str, {"name": "李"}, '{"name": "李"}'),
        (str, '{"a":1}', '{"a":1}'),
        (str, 42, "42"),
        (str, "", ""),
        (str, None, ""),
        (dict, ' {"a": 1}\n', {"a": 1}),
        (dict, "{'a': None}", {"a": None}),
        (dict[int, State], {"1": "open"}, {1: State.OPEN}),
        (list, [], []),
        (Any, "[1]", "[1]"),
        (None, None, None),
        (bool, "False", False),
        (float, "2", 2.0),
        (Decimal, 9.99, Decimal("9.99")),
        (Ticket, '{"id": 1}', Ticket(id=1)),
        (Ticket, str(Ticket(id=1)), Ticket(id=1)),
        (Page, str(Page([Ticket(id=1)])), Page([Ticket(id=1)])),
        ("Sequence[Ticket]", [{"id": 1}], [Ticket(id=1)]),
        (Sequence[int], ["1"], [1]),
        (Page, {"tickets": [{"id": 1}], "on": "2026-01-02"}, Page([Ticket(id=1)], date(2026, 1, 2))),
        (Row, '{"on": "2026-01-02"}', {"on": date(2026, 1, 2)}),
        (Pair, ["open", 2], Pair(State.OPEN, 2)),
        (tuple[int, State], [1, "State.OPEN"], (1, State.OPEN)),
        (Optional["Ticket"], None, None),
        (Optional["Ticket"], {"id": 1}, Ticket(id=1)),
        (str | Ticket, {"id": 1}, Ticket(id=1)),
        (str | Ticket, "Not found", "Not found"),
        (str | None, {"a": 1}, '{"a": 1}'),
        (Annotated[set[int], "ids"], "[1]", {1}),
        (Literal["yes", 1], "1", 1),
        ("OnlyForTheTypeChecker", {"a": 1}, {"a": 1}),
    ],
)
def test_a_result_takes_the_annotated_type(tools, capsys, hint, recorded, expected):
    result = replayed(tools, hint, recorded)
    assert (result, type(result)) == (expected, type(expected))
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize(("hint", "recorded"), [(Ticket, {"simulated": True}), (dict, "exit(1)"), (int, 1.5)])
def test_a_result_that_does_not_fit_comes_as_it_is_with_a_warning(tools, capsys, hint, recorded):
    assert replayed(tools, hint, recorded) == recorded
    assert "answer of find does not fit" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("hint", "inside", "expected"),
    [
        (str, "Done", "Done"),
        (list[int], [1], [1]),
        (Ticket, {"id": 1}, Ticket(id=1)),
        (dict, "Done", {"result": "Done"}),
        (Any, "Done", {"result": "Done"}),
    ],
)
def test_what_google_adk_put_around_a_result_is_taken_off(tools, monkeypatch, hint, inside, expected):
    assert replayed(tools, str, {"result": 1}) == '{"result": 1}'
    monkeypatch.setitem(sys.modules, "google.adk", sys)
    assert replayed(tools, hint, {"result": inside}) == expected
