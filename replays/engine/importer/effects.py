"""Infer whether a tool reads or writes, from its MCP hints, name, description and parameters.

A write that is taken for a read would go uncounted in reports, so any doubt means write. A word in a
description counts as a verb only by its place in the sentence: "Lists refunds" reads, and "Refunds an order"
writes.
"""

import re
from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from evals.scoring.text import quote
from replays.engine.scenes.production import Definition
from replays.engine.scenes.scene import Effect
from replays.engine.settings import ToolSettings


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


READS = _word_set(
    "get list search lookup look find fetch read check retrieve describe show view count browse query "
    "inspect preview compare calculate compute estimate summarize summarise analyze analyse explain grep "
    "whoami"
)
# These often open the description of a read, but do not prove that it is one.
ANSWERS = _word_set(
    "answer convert detect determine discover display examine explore extract filter group identify load "
    "locate obtain parse rank render return review scan select sort tell validate verify"
)
# No hint from a server outweighs these.
PLAIN_CHANGES = _word_set(
    "book buy cancel charge delete destroy drop erase modify overwrite pay purge refund remove reset revoke "
    "send terminate transfer update wipe withdraw write"
)
# Verbs of change that are seldom anything else.
CHANGES = _word_set(
    "accept ack acknowledge activate add alter append apply approve assign attach authorize ban buy cancel "
    "claim clear close confirm consume create deactivate debit decline decrement deduct delete deliver deny "
    "dequeue destroy disable discard dismiss drain drop enable enqueue enrol enroll erase escalate evict "
    "execute exec expire flush forget freeze increment insert invalidate kill make mint modify move mutate "
    "notify overwrite pay persist pop provision prune publish purge put reboot redeem refresh regenerate "
    "register reindex reject remove rename renew reopen replace reschedule resend reserve restart restore "
    "revert revoke rotate save sell send ship spend submit subscribe suspend terminate toggle truncate "
    "unassign uninstall unlock unsubscribe upsert void wipe withdraw write"
)
# Verbs of change that also name a thing: a refund, the last update.
ACTS = _word_set(
    "archive bill block book build change charge checkout commit copy deploy deposit dispatch download edit "
    "export fix forward generate grant hold import install invite launch lock mark merge patch place post "
    "purchase push refund reply reset resolve run schedule set share sign start stop sync transfer trigger "
    "update upgrade upload"
)
# Mostly things, and verbs only by their place in a sentence: "and emails it".
THINGS = _word_set(
    "alert call comment credit email fax file flag invoice issue label log mail message open order page "
    "print record release report request store tag text"
)
# What can be asked about a thing. A word before one of these is no verb.
FACTS = _word_set(
    "address amount availability balance by code content count data date detail diff eligibility history id "
    "info information list log metadata name number option policy price progress rate reason result schema "
    "state statistic stats status summary time total type url"
)
# Getting one of these often creates it or uses it up.
HANDED_OUT = _word_set("cash fresh lease new next otp sale token")
# A tool that runs one of these can do anything.
INTERPRETERS = _word_set("bash cmd command cypher eval graphql mutation shell sql")
# Names that stand before a tool's verb, as in web_search.
SOURCES = _word_set(
    "api arxiv aws batch bing brave bulk catalog code confluence crm db doc document drive duckduckgo faq "
    "full git github gitlab gmail google hybrid image internet jira k8s kb keyword knowledge base linear mcp "
    "news notion product semantic sentry slack stripe tavily text user customer vector web wiki wikipedia"
)
# Verbs with which descriptions speak of the answer, or instruct the model.
HARMLESS = (
    READS
    | ANSWERS
    | _word_set(
        "access allow ask avoid choose combine consider contain cover default define do ensure enter exclude "
        "expect follow format give handle has have help ignore include indicate is keep know learn leave "
        "limit match mean narrow need note offer omit pass pick prefer present provide require see specify "
        "supply support take treat try understand use want work yield"
    )
)

DETERMINERS = _word_set("a an the its their his her your my our this these those any all each every another")
PRONOUNS = _word_set("it them him one")
PREPOSITIONS = _word_set(
    "about across after against as at before between by during for from in inside into like of on over per "
    "since through to under until via with within without"
)
CONJUNCTIONS = _word_set("and or then also but plus")
# After one of these, a clause says which things are meant, not what the tool does.
RELATIVES = _word_set("that which who whose whether if when where how what why because unless")
AUXILIARIES = _word_set("is are be being gets get becomes")
MODALS = _word_set("will may can might would could")
NEGATIONS = _word_set(
    "no not never without cannot nothing neither nor doesn't don't won't can't isn't aren't"
)
FOREIGN = _word_set(
    "y e et und oder ou och og el la le les los las un una une uma der das den dem ein eine einen het een "
    "della del il du lo por para pour für"
)
_IRREGULAR = {
    "sent": "send",
    "paid": "pay",
    "made": "make",
    "bought": "buy",
    "sold": "sell",
    "spent": "spend",
    "written": "write",
    "withdrawn": "withdraw",
    "frozen": "freeze",
    "held": "hold",
}

_WORD = re.compile(r"k8s|[A-Z]{2,}s(?![a-z])|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
# Servers put their own name first, as in github__list_issues.
_SERVER = re.compile(r"__|[./:]")
_JOINS = CONJUNCTIONS | FOREIGN | {"n", "o", "en"}
_NEVER_NOUNS = (PLAIN_CHANGES | {"add", "create", "insert", "upsert"}) - {"pay"}
_SELECTORS = ("action", "method", "mode", "op", "operation")
_CHANGING_OPTIONS = (CHANGES | PLAIN_CHANGES | {"mark", "post", "patch", "set"}) - {"refresh"}

_CHANGING = CHANGES | ACTS | THINGS
_OBJECTS = DETERMINERS | PRONOUNS
_SMALL = _OBJECTS | PREPOSITIONS | CONJUNCTIONS | RELATIVES | AUXILIARIES | MODALS
_BREAKS = CONJUNCTIONS | RELATIVES | {",", "it"}
# Quoted text holds examples, code and the names of other tools, so it is ignored.
_QUOTED = re.compile(r"""`[^`\n]{0,200}`|"[^"\n]{0,200}"|(?<!\w)'[^'\n]{0,200}'(?!\w)|https?://\S+""")
_ABBREVIATION = re.compile(r"\b(?:e\.g|i\.e)\b\.?")
# A docstring's sections are about values, and full of words such as "start" and "append".
_SECTION = re.compile(
    r"(?m)^[ \t]*(?:(?:Args|Arguments|Parameters|Returns|Examples?):|:param |[A-Z ]{8,40}:$)|<examples?>"
)
_IN_A_SECTION = PLAIN_CHANGES | {"create", "mark", "consume", "ship", "email", "side effect"}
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


@dataclass(frozen=True, slots=True)
class DecidedEffect:
    effect: Effect
    because: str


class ToolDescription:
    def __init__(self, text: str, name: list[str]) -> None:
        self._name = name
        text = _ABBREVIATION.sub("like", _QUOTED.sub(" _ ", text.replace("’", "'"))).strip()
        end = section.start() if (section := _SECTION.search(text, 1)) else len(text)
        self._sentences, self._sections = _sentences(text[:end]), _sentences(text[end:])
        self._opening = self._sentences[0] if self._sentences else [""]
        self._words = {token for sentence in self._sentences for token in sentence}

    @property
    def opens_with_a_read(self) -> bool:
        return not is_participle(self._opening[0]) and is_form_of(self._opening[0], READS)

    @property
    def opens_with_the_answer(self) -> bool:
        """Whether it opens with "Returns". That is weaker evidence, since a write returns something too."""
        return self._opening[0] in ("return", "returns") and "to" not in self._opening

    def is_english(self) -> bool:
        if any(letter > "\u024f" and letter.isalpha() for word in self._words for letter in word):
            return False
        known = _SMALL | HARMLESS | FACTS | set(self._name)
        familiar = not self._words or any(is_form_of(word, known) for word in self._words)
        return familiar and len(self._words & FOREIGN) < (2 if self.opens_with_a_read else 1)

    def changes(self) -> Iterator[str]:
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
        # In "Refunds for an order", as the description of list_refunds, the first word is a noun.
        is_its_subject = ends_in_s(first) and first in self._name[1:] and rest[:1] == ["for"]
        yield from _changes_in(rest if is_its_subject else self._opening, is_opening=True)
        if "read only" not in " ".join(self._opening):
            yield from (word for word in self._opening if word in INTERPRETERS)


def infer_effect(tool: Definition) -> DecidedEffect:
    if tool.read_only is False:
        return DecidedEffect("write", "recorded: its MCP annotations say that it is not read-only")
    *server, name = [_words(part) for part in _SERVER.split(tool.name) if part.strip("_")] or [[]]
    description = ToolDescription(tool.description or "", name)
    if tool.read_only:
        return _by_its_hint(name, description)
    # In orders.delete.search, the verb is not in the last part.
    name = [word for part in server for word in part if word in CHANGES] + name
    verb_at = next((index for index, word in enumerate(name) if word in READS), None)
    described = description.opens_with_a_read or (
        description.opens_with_the_answer
        and (verb_at is not None or is_form_of(name[-1] if name else "", FACTS))
    )
    if word := next(_doubts_in_name(name, verb_at, described), None):
        return DecidedEffect("write", f"inferred: {quote(word)} in its name may mean a change")
    if word := next(description.changes(), None):
        return DecidedEffect("write", f"inferred: {quote(word)} in its description may mean a change")
    if word := next(_doubts_in_schema(tool.parameters), None):
        return DecidedEffect("write", f"inferred: {quote(word)} in its parameters may mean a change")
    if not description.is_english():
        return DecidedEffect("write", "inferred: its description could not be read as English")
    # An unknown word before the verb may be the real verb, as in nuke_search.
    if verb_at is not None and all(is_form_of(word, SOURCES) for word in name[:verb_at]):
        return DecidedEffect("read", "inferred: its name says that it reads, and nothing suggests a change")
    if described:
        return DecidedEffect(
            "read", "inferred: its description says that it reads, and nothing suggests a change"
        )
    return DecidedEffect("write", "inferred: neither its name nor its description says that it only reads")


def decide_effect(tool: Definition, answers: ToolSettings) -> DecidedEffect:
    if tool.name in (answers.writes or ()):
        return DecidedEffect("write", "answered: tools.writes")
    if tool.name in (answers.pure or ()):
        return DecidedEffect("pure", "answered: tools.pure")
    if tool.name in (answers.reads or ()):
        return DecidedEffect("read", "answered: left out of tools.writes")
    return infer_effect(tool)


def _by_its_hint(name: list[str], description: ToolDescription) -> DecidedEffect:
    """Trust readOnlyHint unless a verb plainly says otherwise, since some servers copy it to every tool."""
    said = [*_doubts_in_name(name, None, described=True), *description.opening_changes()]
    if word := next((word for word in said if is_form_of(word, PLAIN_CHANGES)), None):
        return DecidedEffect(
            "write", f"inferred: MCP's readOnlyHint is true, but {quote(word)} means a change"
        )
    return DecidedEffect("read", "recorded: MCP's readOnlyHint is true")


def _doubts_in_name(name: list[str], verb_at: int | None, described: bool) -> Iterator[str]:
    """The words that may mean a change. `described` is whether the description says that the tool reads."""
    for index, word in enumerate(name):
        before = name[index - 1] if index else ""
        after = name[index + 1] if index + 1 < len(name) else ""
        leads = verb_at is None or index < verb_at
        names_a_thing = after in READS or is_form_of(after, FACTS)
        if word in INTERPRETERS or not word.isascii():
            doubtful = True
        elif word in CHANGES:
            # As in get_close_price.
            is_a_noun = described and after and before in READS and word not in _NEVER_NOUNS
            doubtful = not is_a_noun
        elif word in _JOINS:
            doubtful = after not in READS and not (described and word in ("and", "or"))
        elif word in ACTS or word in THINGS:
            if before in _JOINS:
                doubtful = word in ACTS or not after or not names_a_thing
            elif leads and (word in ACTS or not index):
                doubtful = not (described and names_a_thing and word not in ("set", "update", "reset"))
            else:
                doubtful = word in ACTS and not (described or names_a_thing or before == "by")
        elif word in ("in", "out", "off"):
            doubtful = "check" in name and (before == "check" or not after)
        else:
            doubtful = word in HANDED_OUT and not (names_a_thing or (described and word != "otp"))
        if doubtful:
            yield word


def _doubts_in_schema(schema: Any) -> Iterator[str]:
    """The parameters that may mean a change: a switch such as mark_as_read, or a choice of actions."""
    properties = schema.get("properties") if isinstance(schema, dict) else None
    for name, field in properties.items() if isinstance(properties, dict) else ():
        if not isinstance(field, dict):
            continue
        is_switch = "boolean" in str([field.get("type"), field.get("anyOf")])
        choices = field.get("enum") if name.lower() in _SELECTORS else None
        for option in [name] if is_switch else choices if isinstance(choices, list) else []:
            verb = next((word for word in _words(str(option)) if word != "auto"), "")
            if verb in _CHANGING_OPTIONS:
                yield str(option)
        if name.lower() in INTERPRETERS:
            yield name


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _other_openings(sentence: list[str]) -> Iterator[str]:
    """An opening verb that is not known to read, or that only seems to, as in "Get a refund"."""
    first, second, third = [*sentence, "", ""][:3]
    if is_form_of(first, {"check"}):
        for word, after in zip(sentence, [*sentence[1:], ""], strict=True):
            if word in ("in", "out", "off") and (word == second or not after or after in PREPOSITIONS):
                yield f"{first} {word}"
    elif (
        is_form_of(first, {"list", "count"})
        and second in ("a", "an")
        and third not in ("directory", "folder")
    ):
        # One thing is not listed or counted, but put on a list or added to a count.
        if not any(ends_in_s(word) or word == "s" for word in sentence[2:]):
            yield f"{first} {second}"
    elif is_form_of(first, READS | ANSWERS):
        is_looked_up = "by" in sentence or any(is_form_of(word, FACTS) for word in sentence[3:])
        if second == "a" and (
            third in ("new", "fresh") or (third in ("refund", "loan") and not is_looked_up)
        ):
            yield third
    elif is_form_of(first, {"give", "provide"}):
        if not any(is_form_of(word, FACTS) for word in sentence):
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
        elif word in NEGATIONS:
            denied = before != "if" and before != "or" and not (relative and word == "not")
        elif word in RELATIVES:
            relative = before != "," or word != "which"
        elif denied:
            continue
        elif word in AUXILIARIES and index:
            verb = padded[index + 3] if after in ("also", "then") else after
            if not relative and before not in ("can", "to") and _is_passive(verb):
                yield verb
            relative = relative and after in AUXILIARIES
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
    if before in DETERMINERS - {"this"} or is_form_of(word, HARMLESS) or not word.isalpha():
        return False
    if is_participle(word) and word not in _CHANGING:
        # "Has it emailed", but not "messages sent to the user".
        return known and before in ("", "it", "them") and after in ("", "to", "as")
    if not is_opening and not before and word in ("set", "call", "accepts"):
        # These tell the model how to use the tool.
        return False
    if relative and before in MODALS:
        return False
    if after in ("it", "them") and (known or before in CONJUNCTIONS):
        # "Use X to cancel it" speaks of another tool.
        return is_opening or before != "to"
    starts_a_clause = before in ("", ",") or before in CONJUNCTIONS or before in MODALS
    if word.endswith("ing"):
        return known and (starts_a_clause or before in ("by", "while")) and after in _OBJECTS | {"as"}
    if not starts_a_clause:
        if (
            is_form_of(sentence[0], READS)
            and not sentence[0].endswith("ing")
            and _BREAKS.isdisjoint(sentence[:index])
        ):
            # Still the object of the first verb: "Lists recent refunds this month".
            return False
        # "Each call consumes one credit."
        certain = is_form_of(word, CHANGES) and before not in PREPOSITIONS
        is_a_verb = (certain and after not in PREPOSITIONS) or (known and after in _OBJECTS - {"one"})
        return (
            ends_in_s(word) and is_a_verb and (not relative or before in ("it", "this") or after in _OBJECTS)
        )
    if not known:
        return (is_opening or ends_in_s(word)) and after in _OBJECTS - {"one", "each", "all", "this"}
    if before == "," and after in FACTS and word in _CHANGING - PLAIN_CHANGES:
        return False
    if after in _OBJECTS or before in MODALS or is_form_of(word, CHANGES):
        return True
    return not _is_a_noun(sentence, index, before, after, is_opening=is_opening)


def _is_a_noun(sentence: list[str], index: int, before: str, after: str, *, is_opening: bool) -> bool:
    """Whether a word such as "refunds", at the start of a clause and with no article after it, is a noun."""
    word = sentence[index]
    is_thing = is_form_of(word, THINGS)
    if after in ("of", "that", "are", "is", "have") or after in MODALS:
        return True
    if is_form_of(after, FACTS) and not ends_in_s(word):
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


def is_form_of(word: str, verbs: Set[str]) -> bool:
    return not _stems(word).isdisjoint(verbs)


def is_participle(word: str) -> bool:
    return word.endswith("ed") or word in _IRREGULAR or word in ("reset", "set", "put")


def ends_in_s(word: str) -> bool:
    return word.endswith("s") and not word.endswith(("ss", "us"))


@lru_cache(maxsize=4096)
def _stems(word: str) -> frozenset[str]:
    stems = {word, _IRREGULAR.get(word, word)}
    for ending in ("s", "es", "ed", "ing"):
        if word.endswith(ending) and len(stem := word.removesuffix(ending)) > 1:
            stems |= {stem, stem + "e"} if ending != "s" else {stem}
            stems |= {stem[:-1]} if stem[-1] == stem[-2] else {stem[:-1] + "y"} if stem[-1] == "i" else set()
    return frozenset(stems)
