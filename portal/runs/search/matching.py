from django.db import connection
from django.db.models import QuerySet
from django.db.models.expressions import RawSQL

from portal.runs.models import StoredRun
from portal.runs.search.terms import query_terms

_SQLITE = "SELECT rowid FROM runs_search WHERE runs_search MATCH %s"
_POSTGRESQL = (
    "SELECT run_id FROM runs_searchentry WHERE array_to_tsvector(string_to_array(terms, ' ')) @@ %s::tsquery"
)


def matching(runs: QuerySet[StoredRun], query: str) -> QuerySet[StoredRun]:
    # Terms hold only letters, digits and emoji, so none can end its quotes.
    terms = query_terms(query)
    if not terms:
        return runs.none()
    if connection.vendor == "sqlite":
        found = RawSQL(_SQLITE, [" AND ".join(f'"{term}"{"*" * prefix}' for term, prefix in terms)])
    else:
        found = RawSQL(_POSTGRESQL, [" & ".join(f"'{term}'{':*' * prefix}" for term, prefix in terms)])
    return runs.filter(pk__in=found)
