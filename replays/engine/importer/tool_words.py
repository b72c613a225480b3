"""The English words by which a tool's name or description says whether it reads or writes."""

from collections.abc import Set
from functools import lru_cache


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


READS = _words(
    "get list search lookup look find fetch read check retrieve describe show view count browse query "
    "inspect preview compare calculate compute estimate summarize summarise analyze analyse explain grep "
    "whoami"
)
# These often open the description of a read, but do not prove that it is one.
ANSWERS = _words(
    "answer convert detect determine discover display examine explore extract filter group identify load "
    "locate obtain parse rank render return review scan select sort tell validate verify"
)
# No hint from a server outweighs these.
PLAIN_CHANGES = _words(
    "book buy cancel charge delete destroy drop erase modify overwrite pay purge refund remove reset revoke "
    "send terminate transfer update wipe withdraw write"
)
# Verbs of change that are seldom anything else.
CHANGES = _words(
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
ACTS = _words(
    "archive bill block book build change charge checkout commit copy deploy deposit dispatch download edit "
    "export fix forward generate grant hold import install invite launch lock mark merge patch place post "
    "purchase push refund reply reset resolve run schedule set share sign start stop sync transfer trigger "
    "update upgrade upload"
)
# Mostly things, and verbs only by their place in a sentence: "and emails it".
THINGS = _words(
    "alert call comment credit email fax file flag invoice issue label log mail message open order page "
    "print record release report request store tag text"
)
# What can be asked about a thing. A word before one of these is no verb.
FACTS = _words(
    "address amount availability balance by code content count data date detail diff eligibility history id "
    "info information list log metadata name number option policy price progress rate reason result schema "
    "state statistic stats status summary time total type url"
)
# Getting one of these often creates it or uses it up.
HANDED_OUT = _words("cash fresh lease new next otp sale token")
# A tool that runs one of these can do anything.
INTERPRETERS = _words("bash cmd command cypher eval graphql mutation shell sql")
# Names that stand before a tool's verb, as in web_search.
SOURCES = _words(
    "api arxiv aws batch bing brave bulk catalog code confluence crm db doc document drive duckduckgo faq "
    "full git github gitlab gmail google hybrid image internet jira k8s kb keyword knowledge base linear mcp "
    "news notion product semantic sentry slack stripe tavily text user customer vector web wiki wikipedia"
)
# Verbs with which descriptions speak of the answer, or instruct the model.
HARMLESS = (
    READS
    | ANSWERS
    | _words(
        "access allow ask avoid choose combine consider contain cover default define do ensure enter exclude "
        "expect follow format give handle has have help ignore include indicate is keep know learn leave "
        "limit match mean narrow need note offer omit pass pick prefer present provide require see specify "
        "supply support take treat try understand use want work yield"
    )
)

DETERMINERS = _words("a an the its their his her your my our this these those any all each every another")
PRONOUNS = _words("it them him one")
PREPOSITIONS = _words(
    "about across after against as at before between by during for from in inside into like of on over per "
    "since through to under until via with within without"
)
CONJUNCTIONS = _words("and or then also but plus")
# After one of these, a clause says which things are meant, not what the tool does.
RELATIVES = _words("that which who whose whether if when where how what why because unless")
AUXILIARIES = _words("is are be being gets get becomes")
MODALS = _words("will may can might would could")
NEGATIONS = _words("no not never without cannot nothing neither nor doesn't don't won't can't isn't aren't")
FOREIGN = _words(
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
}
_IRREGULAR |= {"written": "write", "withdrawn": "withdraw", "frozen": "freeze", "held": "hold"}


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
