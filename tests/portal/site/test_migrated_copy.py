"""The tests' kept database must never outlive the migrations that made it."""

import shutil

import pytest

from tests.support.migrated import ROOT, digest_of_migrations


@pytest.mark.parametrize(
    ("changed", "matters"),
    [
        ("evals/migrations/0001_initial.py", True),
        ("portal/runs/migrations/9999_new.py", True),
        ("portal/runs/tallies/triggers.py", True),
        ("requirements.lock", True),
        ("portal/runs/ingest.py", False),
    ],
)
def test_it_is_made_again_when_a_migration_or_what_it_imports_changes(tmp_path, changed, matters):
    for package in ("portal", "evals"):
        shutil.copytree(ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("*.pyc", "static"))
    shutil.copy(ROOT / "requirements.lock", tmp_path)
    before = digest_of_migrations(tmp_path)
    with (tmp_path / changed).open("a") as file:
        file.write("# Changed.\n")
    assert (digest_of_migrations(tmp_path) != before) == matters
