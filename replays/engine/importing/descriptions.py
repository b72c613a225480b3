"""What a tool's description says that it does. A word counts as a verb only by its place in the sentence."""

import re
from collections.abc import Iterator

from replays.engine.importing import tool_words as words
from replays.engine.importing.tool_words import ends_in_s, is_form_of, is_participle

_CHANGING = words.CHANGES | words.ACTS | words.THINGS
_OBJECTS = words.DETERMINERS | words.PRONOUNS
_SMALL = (
    _OBJECTS | words.PREPOSITIONS | words.CONJUNCTIONS | words.RELATIVES | words.AUXILIARIES | words.MODALS
)
_BREAKS = words.CONJUNCTIONS | words.RELATIVES | {",", "it"}
# Examples, code and other tools' names.
_QUOTED = re.compile(r"""`[^`\n]{0,200}`|"[^"\n]{0,200}"|(?<!\w)'[^'\n]{0,200}'(?!\w)|https?://\S+""")
_ABBREVIATION = re.compile(r"\b(?:e\.g|i\.e)\b\.?")
# A docstring's sections are about values, and full of words such as "start" and "append".
_SECTION = re.compile(
    r"(?m)^[ \t]*(?:(?:Args|Arguments|Parameters|Returns|Examples?):|:param |[A-Z ]{8,40}:$)|<examples?>"
)
_IN_A_SECTION = words.PLAIN_CHANGES | {"create", "mark", "consume", "ship", "email", "side effect"}
_SENTENCE_END = re.compile(r"[.!?;:](?=\s|$)|\n\s*(?:[-*•]|[0-9]+\.|\n)|\n\s*(?=[A-Z])")
_TOKEN = re.compile(r"\w+(?:'t)?|[,(&+/—–]| - ")
_SIGNS = {"&": "and", "+": "and", "/": "or", "(": ",", "—": ",", "–": ",", " - ": ","}
_PREAMBLE = re.compile(
    r"(?:(?:you can )?(?:use|call) (?:this|it)(?: tool| function)?|this(?: tool| function)?|used|useful|"
    r"(?:a )?(?:tool|function))(?: (?:to|for|that|will|can|lets you|allows you to))? "
    r"|(?:performs?|runs?|does|do) (?:an? )?(?:\w+ ){0,2}(?=search|lookup)"
)
# Changes that are said with no verb of change.
_IDIOMS = re.compile(
    r"\b(?:money back|any (?:http )?method|(?:an?|the|your) \w+ (?:up )?for (?:sale|rent|auction))\b"
)
_HEADINGS = (["purpose"], ["description"], ["summary"])


class Description:
    def __init__(self, text: str, name: list[str]) -> None:
        self._name = name
        text = _ABBREVIATION.sub("like", _QUOTED.sub(" _ ", text.replace("’", "'"))).strip()
        end = section.start() if (section := _SECTION.search(text, 1)) else len(text)
        self._sentences, self._sections = _sentences(text[:end]), _sentences(text[end:])
        self._opening = self._sentences[0] if self._sentences else [""]
        self._words = {token for sentence in self._sentences for token in sentence}

    @property
    def opens_with_a_read(self) -> bool:
        return not is_participle(self._opening[0]) and is_form_of(self._opening[0], words.READS)

    @property
    def opens_with_the_answer(self) -> bool:
        """Weaker, since a write returns something too."""
        return self._opening[0] in ("return", "returns") and "to" not in self._opening

    def is_english(self) -> bool:
        if any(letter > "\u024f" and letter.isalpha() for word in self._words for letter in word):
            return False
        known = _SMALL | words.HARMLESS | words.FACTS | set(self._name)
        familiar = not self._words or any(is_form_of(word, known) for word in self._words)
        return familiar and len(self._words & words.FOREIGN) < (2 if self.opens_with_a_read else 1)

    def changes(self) -> Iterator[str]:
        """Each verb, known or not, that may say that the tool changes something."""
        yield from self.opening_changes()
        yield from _other_openings(self._opening)
        yield from _IDIOMS.findall(" ".join(self._opening))
        for sentence in self._sentences[1:]:
            yield from _changes_in(sentence, is_opening=False)
        for sentence in self._sections:
            found = _changes_in(sentence, is_opening=False)
            yield from (word for word in found if is_form_of(word, _IN_A_SECTION))

    def opening_changes(self) -> Iterator[str]:
        first, *rest = self._opening
        # "Refunds for an order", of list_refunds.
        is_its_subject = ends_in_s(first) and first in self._name[1:] and rest[:1] == ["for"]
        yield from _changes_in(rest if is_its_subject else self._opening, is_opening=True)
        if "read only" not in " ".join(self._opening):
            yield from (word for word in self._opening if word in words.INTERPRETERS)


def _other_openings(sentence: list[str]) -> Iterator[str]:
    """A first verb that is not known to read, and those that only look so: "Get a refund"."""
    first, second, third = [*sentence, "", ""][:3]
    if is_form_of(first, {"check"}):
        for word, after in zip(sentence, [*sentence[1:], ""], strict=True):
            if word in ("in", "out", "off") and (word == second or not after or after in words.PREPOSITIONS):
                yield f"{first} {word}"
    elif (
        is_form_of(first, {"list", "count"})
        and second in ("a", "an")
        and third not in ("directory", "folder")
    ):
        # One thing is not listed or counted, but put on a list or added to a count.
        if not any(ends_in_s(word) or word == "s" for word in sentence[2:]):
            yield f"{first} {second}"
    elif is_form_of(first, words.READS | words.ANSWERS):
        is_looked_up = "by" in sentence or any(is_form_of(word, words.FACTS) for word in sentence[3:])
        if second == "a" and (
            third in ("new", "fresh") or (third in ("refund", "loan") and not is_looked_up)
        ):
            yield third
    elif is_form_of(first, {"give", "provide"}):
        if not any(is_form_of(word, words.FACTS) for word in sentence):
            yield first
    elif first != "use" and (
        second in _OBJECTS or (ends_in_s(first) and second and second not in _SMALL | {","})
    ):
        yield first


def _sentences(text: str) -> list[list[str]]:
    found = map(_tokens, _SENTENCE_END.split(text))
    return [tokens for tokens in found if tokens and tokens not in _HEADINGS]


def _tokens(sentence: str) -> list[str]:
    text = " ".join(_SIGNS.get(token, token) for token in _TOKEN.findall(sentence.lower()))
    preamble = _PREAMBLE.match(text)
    tokens = text[preamble.end() if preamble else 0 :].split()
    return [token for token in tokens if not _is_adverb(token) and not token.isdecimal()]


def _is_adverb(word: str) -> bool:
    return word in ("now", "first", "always", "just", "afterwards", "auto") or (
        word.endswith("ly") and word not in ("apply", "reply", "supply", "only")
    )


def _changes_in(sentence: list[str], *, is_opening: bool) -> Iterator[str]:
    denied = relative = False
    padded = ["", *sentence, "", ""]
    for index, word in enumerate(sentence):
        before, after = padded[index], padded[index + 2]
        if word in (",", "but", "then") or (word == "and" and not after.endswith("ing")):
            # In "does not create, edit or delete", the denial runs on.
            denied = denied and word == "," and is_form_of(before, _CHANGING) and after in _CHANGING | {"or"}
            relative = False
        elif word in words.NEGATIONS:
            denied = before != "if" and before != "or" and not (relative and word == "not")
        elif word in words.RELATIVES:
            relative = before != "," or word != "which"
        elif denied:
            continue
        elif word in words.AUXILIARIES and index:
            verb = padded[index + 3] if after in ("also", "then") else after
            if not relative and before not in ("can", "to") and _is_passive(verb):
                yield verb
            relative = relative and after in words.AUXILIARIES
        elif word == "side" and after.startswith("effect"):
            yield "side effect"
        elif word not in _SMALL and _is_a_change(sentence, index, is_opening=is_opening, relative=relative):
            yield word


def _is_passive(word: str) -> bool:
    return is_participle(word) and is_form_of(word, _CHANGING)


def _is_a_change(sentence: list[str], index: int, *, is_opening: bool, relative: bool) -> bool:
    word = sentence[index]
    before = sentence[index - 1] if index else ""
    after = sentence[index + 1] if index + 1 < len(sentence) else ""
    known = is_form_of(word, _CHANGING)
    if before in words.DETERMINERS - {"this"} or is_form_of(word, words.HARMLESS) or not word.isalpha():
        return False
    if is_participle(word) and word not in _CHANGING:
        # "Has it emailed", but not "messages sent to the user".
        return known and before in ("", "it", "them") and after in ("", "to", "as")
    if not is_opening and not before and word in ("set", "call", "accepts"):
        # These tell the model how to use the tool.
        return False
    if relative and before in words.MODALS:
        return False
    if after in ("it", "them") and (known or before in words.CONJUNCTIONS):
        # "Use X to cancel it" speaks of another tool.
        return is_opening or before != "to"
    starts_a_clause = before in ("", ",") or before in words.CONJUNCTIONS or before in words.MODALS
    if word.endswith("ing"):
        return known and (starts_a_clause or before in ("by", "while")) and after in _OBJECTS | {"as"}
    if not starts_a_clause:
        if (
            is_form_of(sentence[0], words.READS)
            and not sentence[0].endswith("ing")
            and _BREAKS.isdisjoint(sentence[:index])
        ):
            # Still the object of the first verb: "Lists recent refunds this month".
            return False
        # "Each call consumes one credit."
        certain = is_form_of(word, words.CHANGES) and before not in words.PREPOSITIONS
        is_a_verb = (certain and after not in words.PREPOSITIONS) or (known and after in _OBJECTS - {"one"})
        return (
            ends_in_s(word) and is_a_verb and (not relative or before in ("it", "this") or after in _OBJECTS)
        )
    if not known:
        return (is_opening or ends_in_s(word)) and after in _OBJECTS - {"one", "each", "all", "this"}
    if before == "," and after in words.FACTS and word in _CHANGING - words.PLAIN_CHANGES:
        return False
    if after in _OBJECTS or before in words.MODALS or is_form_of(word, words.CHANGES):
        return True
    return not _is_a_noun(sentence, index, before, after, is_opening=is_opening)


def _is_a_noun(sentence: list[str], index: int, before: str, after: str, *, is_opening: bool) -> bool:
    """Of a word such as "refunds" at the start of a clause, with no article after it."""
    word = sentence[index]
    is_thing = is_form_of(word, words.THINGS)
    if after in ("of", "that", "are", "is", "have") or after in words.MODALS:
        return True
    if is_form_of(after, words.FACTS) and not ends_in_s(word):
        return is_thing or before not in ("", "then", "also") or word in ("refund", "book", "charge")
    if not before:
        return is_thing and not is_opening and (not ends_in_s(word) or not after or after in _SMALL)
    if before in ("then", "also") or after in ("to", "as"):
        return False
    if ends_in_s(word) != ends_in_s(sentence[0]) and (is_thing or ends_in_s(word)):
        # A second verb would have the form of the first.
        return True
    if is_thing and not ends_in_s(word) and before != "and":
        return True
    # "Lists orders and refunds", but not "Finds a flight and books".
    previous = sentence[index - 2] if index > 1 else ""
    in_a_list = is_thing or previous == "," or before == "," or (ends_in_s(previous) and index > 2)
    return in_a_list and (after in ("", ",") or after in _SMALL or is_participle(after))
