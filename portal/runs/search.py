"""Full-text search over runs.

Text is split into terms here, and not by the database, so that SQLite and PostgreSQL find the same runs. A
worker stores each run's terms in a `SearchEntry` (see `tasks`), which each database indexes in its own way.

The index lists every match before a page is cut from them, which is fast only for rare words. For common
words, `search_runs` instead tests each run's entry in turn until the page is full.
"""

import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from django.db import connection
from django.db.models import Max, OuterRef, QuerySet, TextField, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Concat, StrIndex
from django.db.models.lookups import GreaterThan

from portal.runs.models import SearchEntry, StoredRun
from portal.traces.run import Run
from replayproof.common.text import normalize_text

LONGEST_TERM = 40
MOST_CHARACTERS_A_TEXT = 200_000
# PostgreSQL's tsvector holds under 1 MB.
MOST_BYTES_A_RUN = 500_000
MOST_TERMS_A_QUERY = 32

Terms = list[tuple[str, bool]]

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul: scripts in which spaces do not mark off words.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
)
_EMOJI = "\u2600-\u27bf\U0001f300-\U0001faff"
_LETTER = f"[^\\W_{_UNSPACED}]"
# Indic vowel signs are no letters to `re`, yet they are part of a word and tell it from others.
_INDIC = "[\u0900-\u0963\u0966-\u0df3]"
_PIECES = re.compile(f"([{_UNSPACED}]+)|({_LETTER}+(?:{_INDIC}+{_LETTER}*)*|[{_EMOJI}])")
_ASCII_WORDS = [letter.lower() if letter.isalnum() else " " for letter in map(chr, range(128))]


def run_terms(run: Run) -> str:
    """The terms of what this turn said and did. Instructions and earlier turns would match every run."""
    said = [message.content for message in run.messages if not message.earlier and message.role != "system"]
    done = [[call.name, call.arguments, call.result, call.error] for call in run.tool_calls]
    rated = [[each.label, each.comment] for each in run.feedback]
    names = [run.run_id, run.session_id, run.user_id, run.name]
    errors = [step.error for step in run.steps]
    terms: dict[str, None] = {}
    for text in dict.fromkeys(_texts([names, run.input, run.output, rated, errors, said, done])):
        if text.isascii():
            # This gives the same terms as the general case below, several times faster.
            words = text[:MOST_CHARACTERS_A_TEXT].translate(_ASCII_WORDS).split()
            terms.update(dict.fromkeys([word[:LONGEST_TERM] for word in dict.fromkeys(words)]))
            continue
        for unspaced, word in _pieces(text):
            if word:
                terms[word[:LONGEST_TERM]] = None
            else:
                # The last character stands alone, so that every character starts some term.
                terms.update(dict.fromkeys([*_pairs(unspaced), unspaced[-1]]))
    return " ".join(terms).encode()[:MOST_BYTES_A_RUN].decode(errors="ignore").strip()


def query_terms(query: str) -> Terms:
    """Each term that must be present, and whether it may be just the start of a longer one."""
    terms: dict[str, bool] = {}
    for unspaced, word in _pieces(query):
        if word:
            terms[word[:LONGEST_TERM]] = len(word) >= 3
        elif len(unspaced) == 1:
            terms[unspaced] = True
        else:
            terms.update(dict.fromkeys(_pairs(unspaced), False))
    return list(islice(terms.items(), MOST_TERMS_A_QUERY))


def _pieces(text: str) -> list[tuple[str, str]]:
    return _PIECES.findall(normalize_text(text[:MOST_CHARACTERS_A_TEXT]).casefold())


def _pairs(text: str) -> list[str]:
    return [text[start : start + 2] for start in range(len(text) - 1)]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)


_SQLITE = "SELECT rowid FROM runs_search WHERE runs_search MATCH %s"
_POSTGRESQL = (
    "SELECT run_id FROM runs_searchentry WHERE array_to_tsvector(string_to_array(terms, ' ')) @@ %s::tsquery"
)

# Terms count as common if at least COMMON of SAMPLED entries hold them. The matches are the same either way.
SAMPLED, COMMON = 100, 10
# With fewer entries, any list of matches is short.
LEAST_TO_SAMPLE = 2000


def search_runs(runs: QuerySet[StoredRun], query: str, *, whole_words: bool = False) -> QuerySet[StoredRun]:
    terms = [(term, prefix and not whole_words) for term, prefix in query_terms(query)]
    if not terms:
        return runs.none()
    if _are_common(terms):
        # Without the slice, PostgreSQL would turn the test of each run into a join that reads every entry.
        entry = _holding(terms).filter(run=OuterRef("pk")).values("run")[:1]
        return runs.alias(entry=entry).filter(entry__isnull=False)
    # Terms hold only letters, digits and emoji, so none can end its quotes.
    if connection.vendor == "sqlite":
        found = RawSQL(_SQLITE, [" AND ".join(f'"{term}"{"*" * prefix}' for term, prefix in terms)])
    else:
        found = RawSQL(_POSTGRESQL, [" & ".join(f"'{term}'{':*' * prefix}" for term, prefix in terms)])
    return runs.filter(pk__in=found)


def _are_common(terms: Terms) -> bool:
    last = SearchEntry.objects.aggregate(last=Max("run", default=0))["last"]
    if last < LEAST_TO_SAMPLE:
        return False
    spread = {last - last * place // SAMPLED for place in range(SAMPLED)}
    return _holding(terms).filter(run__in=spread).count() >= COMMON


def _holding(terms: Terms) -> QuerySet[SearchEntry]:
    """The entries that hold all of the terms, found by reading each entry and not through the index."""
    space = Value(" ", TextField())
    spaced = Concat(space, "terms", space, output_field=TextField())
    wanted = (Value(f" {term}" if prefix else f" {term} ", TextField()) for term, prefix in terms)
    return SearchEntry.objects.filter(*(GreaterThan(StrIndex(spaced, each), 0) for each in wanted))
