"""Finds runs by their terms. The index lists every match before a page is cut, so it suits rare words."""

from django.db import connection
from django.db.models import Max, OuterRef, QuerySet, TextField, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Concat, StrIndex
from django.db.models.lookups import GreaterThan

from portal.runs.models import SearchEntry, StoredRun
from portal.runs.search.terms import query_terms

_SQLITE = "SELECT rowid FROM runs_search WHERE runs_search MATCH %s"
_POSTGRESQL = (
    "SELECT run_id FROM runs_searchentry WHERE array_to_tsvector(string_to_array(terms, ' ')) @@ %s::tsquery"
)

# Terms are common if so many of a sample of entries hold them. That picks the plan, and never the matches.
SAMPLED, COMMON = 100, 10
# With fewer entries, any list of matches is short.
LEAST_TO_SAMPLE = 2000

Terms = list[tuple[str, bool]]


def matching(runs: QuerySet[StoredRun], query: str, *, whole_words: bool = False) -> QuerySet[StoredRun]:
    terms = [(term, prefix and not whole_words) for term, prefix in query_terms(query)]
    if not terms:
        return runs.none()
    if _are_common(terms):
        # Sliced, or PostgreSQL would turn the test of each run into a join that reads every entry.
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
    """Reads each entry, where the index would be asked for all of them."""
    space = Value(" ", TextField())
    spaced = Concat(space, "terms", space, output_field=TextField())
    wanted = (Value(f" {term}" if prefix else f" {term} ", TextField()) for term, prefix in terms)
    return SearchEntry.objects.filter(*(GreaterThan(StrIndex(spaced, each), 0) for each in wanted))
