"""Tell whether two writes' free texts are about the same people, codes and numbers.

This is a guess, so it can only withhold a pass. Where it is unsure, it says that they differ.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Self

from replays.engine.scenes.write_arguments import free_texts, ids_in

# A word, code or email address, or else a mark after which any word may have a capital.
_PIECE = re.compile(r"(\w++(?>[-.@+]\w++)*+)|[.!?:\n]")
# These often begin a sentence, and are nobody's name.
_OPENERS = {
    *("a", "an", "the", "this", "that", "it", "i", "we", "you", "your", "he", "she", "they", "his", "her"),
    *("their", "please", "hi", "hello", "dear", "thanks", "sorry", "for", "to", "about", "re", "regarding"),
    *("customer", "user", "client", "call", "callback", "phone", "ring", "contact", "email", "send", "ask"),
    *("tell", "follow", "follow-up", "check", "review", "book", "schedule", "create", "update", "request"),
    *("refund", "order", "invoice", "ticket", "task", "issue", "reminder", "needs", "wants", "cannot"),
}


@dataclass(frozen=True, slots=True)
class WriteSubject:
    text: str
    # All in lower case.
    words: frozenset[str]
    # The names, codes and numbers.
    named: frozenset[str]
    # Words whose capital may come from beginning a sentence, and words of scripts that have no capitals.
    maybe_named: frozenset[str]

    @classmethod
    def of(cls, arguments: Any) -> Self:
        text = "\n".join(free_texts(arguments))
        words, named, maybe_named = (set[str]() for _ in range(3))
        begins = True
        for word in _PIECE.findall(text):
            words.add(plain := word.casefold())
            if re.search(r"[\d@_]", word):
                # A phone number is the same with spaces or with hyphens.
                named.update(parts := [plain] if re.search(r"[^\d-]", word) else plain.split("-"))
                words.update(parts)
            elif word and not word.islower() and plain not in _OPENERS:
                (maybe_named if begins or word.lower() == word.upper() else named).add(plain)
            begins = not word
        return cls(" ".join(text.casefold().split()), *map(frozenset, (words, named, maybe_named)))

    def is_same(self, other: Self) -> bool:
        # Two texts that name nobody may well be about different people.
        named = self.named | other.named
        all_shared = named | self.maybe_named | other.maybe_named <= self.words & other.words
        if not any(word.isalpha() for word in named):
            # No name has a capital, so any word may be one.
            all_shared &= (self.words ^ other.words) <= {"", *_OPENERS}
        return self.text == other.text or (bool(named) and all_shared)

    def names_only(self, ids: Collection[str]) -> bool:
        """Whether there is no free text, or it has these ids and no others."""
        return not self.text or (bool(ids) and set(ids_in(self.text)) == {each.casefold() for each in ids})
