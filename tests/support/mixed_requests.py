"""Mixes drawn values into a valid request, since a wholly drawn one names nothing that is stored."""

import json
from collections import defaultdict
from random import Random

# Values that a schema allows, and that a database, a date or a float may not.
AWKWARD = {
    str: [
        *["", " ", "\0", "\ud800", "İß\u202e😀", "%_\\'\"", "a/../b", "{0}%s", "a\nb", "²", "9" * 30],
        *["NaN", "1e999999999", "1e-400", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59"],
        # Too varied for PostgreSQL to compress into an index entry.
        "".join(map(chr, Random(0).sample(range(0x4E00, 0x9FFF), 1500))),
        "[" * 2000,
    ],
    int: [0, -1, 2**31, 2**63, 10**400],
    float: [0, -0.0, 5e-324, 1e308, -1e308, 10**400],
}
MISTYPED = [None, True, [], {}, [None], [[]], {"": {}}, "x", 1.5, json.loads("[" * 150 + "]" * 150)]


def awkward(value):
    repeated = [2 * value, 1000 * value[:1]] if isinstance(value, list) else []
    return 2 * (AWKWARD.get(type(value), []) + repeated) + MISTYPED


def places(value, at=()):
    """Every value inside, with the keys that lead to it. Text that holds a JSON object is opened too."""
    value = _opened(value)
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*at, key), inner
            yield from places(inner, (*at, key))


def _opened(value):
    if isinstance(value, str) and value.startswith('{"'):
        try:
            return json.loads(value)
        except ValueError:
            pass
    return value


def put(holder, at, value):
    """A copy with `value` at that place, which is made if it is missing."""
    if not at:
        return value
    if (opened := _opened(holder)) is not holder:
        return json.dumps(put(opened, at, value))
    key, rest = at[0], at[1:]
    if isinstance(key, int):
        items = list(holder) if isinstance(holder, list) and holder else [None]
        items[key % len(items)] = put(items[key % len(items)], rest, value)
        return items
    fields = holder if isinstance(holder, dict) else {}
    return fields | {key: put(fields.get(key), rest, value)}


class Mixer:
    def __init__(self, examples):
        self.real = defaultdict(list)
        for at, value in places(dict(sorted(examples.items()))):
            self.real[at[-1]].append(value)

    def mix(self, random, example, drawn):
        """The example, with one or two values that are drawn, awkward, or another example's."""
        for _ in range(random.choice([1, 1, 2])):
            if not (choices := [*places(drawn), *places(example)]):
                break
            # By place first, so that one long list does not take every turn.
            shapes = {tuple(key for key in at if isinstance(key, str)): (at, value) for at, value in choices}
            at, value = random.choice(list(shapes.values()))
            source = random.choice(["drawn", "drawn", "awkward", "awkward", "real"])
            if source == "real" and isinstance(at[-1], str) and self.real[at[-1]]:
                value = random.choice(self.real[at[-1]])
            elif source == "drawn" and (offered := list(places(drawn))):
                at, value = random.choice(offered)
            else:
                value = random.choice(awkward(value))
            example = put(example, at, value)
        return example
