"""Values that are not equal, but that a tool may well take for the same."""

import unicodedata

from evals.scoring.values import as_text


def resembles(wanted: object, actual: object) -> bool:
    """Like a call pattern's match, but blind to case, spacing, 7 against "7", and a list's other items."""
    if isinstance(wanted, list):
        items = actual if isinstance(actual, list) else [actual]
        return all(resembles(each, items) for each in wanted) if wanted else not items
    if isinstance(actual, list):
        return any(resembles(wanted, each) for each in actual)
    if isinstance(wanted, dict):
        return isinstance(actual, dict) and all(
            any(_plain(name) == _plain(key) and resembles(value, given) for key, given in actual.items())
            for name, value in wanted.items()
        )
    return not isinstance(actual, dict) and _plain(wanted) == _plain(actual)


def _plain(value: object) -> str:
    whole = int(value) if isinstance(value, float) and value.is_integer() else value
    text = unicodedata.normalize("NFKC", as_text(whole)).casefold()
    # Cf holds the characters that take no room, such as a zero-width space.
    return "".join(each for each in text if not each.isspace() and unicodedata.category(each) != "Cf")
