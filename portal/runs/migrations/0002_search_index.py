"""Each database's own full-text index over SearchEntry.terms.

On SQLite, altering SearchEntry rebuilds its table and drops these triggers: such a migration must add them again.
"""

from typing import Any

from django.db import migrations

_ADD = "INSERT INTO runs_search (rowid, terms) VALUES (new.run_id, new.terms);"
_REMOVE = "INSERT INTO runs_search (runs_search, rowid, terms) VALUES ('delete', old.run_id, old.terms);"

STATEMENTS = {
    "sqlite": [
        "CREATE VIRTUAL TABLE runs_search USING fts5(terms, content='runs_searchentry', content_rowid='run_id',"
        " tokenize='ascii', detail=none, columnsize=0)",
        f"CREATE TRIGGER runs_search_add AFTER INSERT ON runs_searchentry BEGIN {_ADD} END",
        f"CREATE TRIGGER runs_search_remove AFTER DELETE ON runs_searchentry BEGIN {_REMOVE} END",
        f"CREATE TRIGGER runs_search_change AFTER UPDATE ON runs_searchentry BEGIN {_REMOVE} {_ADD} END",
    ],
    "postgresql": [
        "CREATE INDEX runs_search ON runs_searchentry USING gin (array_to_tsvector(string_to_array(terms, ' ')))"
    ],
}


def create_search_index(apps: Any, schema_editor: Any) -> None:
    for statement in STATEMENTS[schema_editor.connection.vendor]:
        schema_editor.execute(statement)


class Migration(migrations.Migration):
    dependencies = [("runs", "0001_initial")]
    operations = [migrations.RunPython(create_search_index)]
