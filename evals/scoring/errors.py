"""How a config is refused."""

from collections.abc import Collection
from difflib import SequenceMatcher

from evals.scoring.wording import quote

MAX_LISTED_NAMES = 12


class InvalidConfig(Exception):
    """The message names the place in the config, the cause and, where there is one, the likely fix."""

    def __init__(self, place: str, cause: str) -> None:
        super().__init__(place, cause)
        self.place = place
        self.cause = cause
        self.message = f"{place or 'config_json'}: {cause}"

    def __str__(self) -> str:
        return self.message


def unknown_name(noun: str, given: str, valid: Collection[str]) -> str:
    cause = f"{quote(given)} is not a known {noun}. Did you mean {nearest_name(given, valid)}?"
    return f"{cause} Choose from {', '.join(valid)}." if len(valid) <= MAX_LISTED_NAMES else cause


def nearest_name(given: str, valid: Collection[str]) -> str:
    typed = given[:100].lower()

    def likeness(name: str) -> float:
        # "completed" is nearest to the long name that ends with it, whatever the lengths.
        return SequenceMatcher(None, typed, name.lower()).ratio() + name.lower().endswith(typed) / 4

    return max(valid, key=likeness)
