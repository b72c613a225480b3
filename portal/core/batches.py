"""A database takes only so many parameters in one query."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

IDS_A_QUERY = 5000

Item = TypeVar("Item")


def in_batches(items: Iterable[Item], size: int = IDS_A_QUERY) -> Iterator[list[Item]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch
