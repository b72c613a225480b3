import json
import random

import pytest

from portal.site.mcp.truncation import MOST_BYTES, first_part, json_size, later_part
from tests.portal.site.mcp.clients import put_together


def drawn(chance, room, depth=0):
    """Any JSON of about `room` characters."""
    shape = chance.choice([str, list, dict]) if room > 20 and depth < 5 else None
    if shape is None:
        return chance.choice([None, True, 1.5, "", [], {}, "x" * room])
    if shape is str:
        return chance.choice(["a", "雪", "\n", "\x01", "😀"]) * room
    count = min(chance.choice([1, 2, 5, 40, 600]), room)
    items = [drawn(chance, room // count, depth + 1) for _ in range(count)]
    return items if shape is list else {f"k{n}": item for n, item in enumerate(items)}


def bounded(answer):
    def ask(part):
        piece = later_part(answer, part) if part else first_part(answer)
        assert json_size(piece) <= MOST_BYTES
        return json.loads(json.dumps(piece))

    return ask


@pytest.mark.parametrize("seed", range(25))
def test_the_pieces_are_bounded_and_add_up_to_the_answer(seed):
    chance = random.Random(seed)
    answer = {
        f"field{n}": drawn(chance, chance.choice([10, 3000, 50_000])) for n in range(chance.randint(1, 6))
    }
    assert put_together(bounded(answer)) == answer


def test_a_short_answer_is_left_alone_and_a_long_one_keeps_its_small_fields():
    assert first_part({"a": "x" * 1000}) == {"a": "x" * 1000}
    cut = first_part({"preview": {"details": {"proposed": "x" * 10**6}, "confirm_token": "t"}})
    assert cut["preview"]["confirm_token"] == "t"
    assert [(note["path"], note["total"]) for note in cut["shortened"]] == [
        ("/preview/details/proposed", 10**6)
    ]


def nested(depth):
    return [nested(depth - 1), "after"] if depth else "x" * 100_000


@pytest.mark.parametrize(
    "value", [{"k" * 100_000: "v" * 100_000, "next": 1}, nested(150)], ids=["key", "depth"]
)
def test_reading_an_odd_value_stays_bounded_and_ends(value):
    ask, calls = bounded({"attributes": value}), 0
    waiting = ask(None)["shortened"]
    while waiting:
        waiting += ask(waiting.pop()["part"])["shortened"]
        calls += 1
        assert calls < 500
    assert calls
