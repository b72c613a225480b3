"""Works out, for what is stored already, which revisions were only feedback and which results still count."""

import json
from typing import Any

from django.db import migrations
from django.db.models import F

from portal.core.planning import describe_large_table
from portal.runs.tallies.triggers import watch_scores
from portal.runs.upgrades import find_feedback_revisions, in_batches

CONVERSATION = "SUBJECT_KIND_CONVERSATION"
ROWS_A_BATCH = 500


def fill(apps: Any, schema_editor: Any) -> None:
    runs = apps.get_model("runs.StoredRun")._default_manager
    feedback = find_feedback_revisions(apps)
    for pk, revisions in feedback.items():
        runs.filter(pk=pk).update(feedback_revisions=len(revisions))
    versions = apps.get_model("evals.EvaluatorVersion")._default_manager.values_list("pk", "config_json")
    readers = [pk for pk, config_json in versions if _reads_feedback(config_json)]
    for name in ("Result", "Unmeasurable"):
        model = apps.get_model("evals", name)
        table, rows = model._meta.db_table, model._default_manager
        # Or every conversation would be tallied again. On SQLite, the last migration has dropped it.
        if schema_editor.connection.vendor == "postgresql":
            schema_editor.execute(f"DROP TRIGGER {table}_tally_change ON {table}")
        rows.update(evidence_key=F("revision_total"))
        rows.filter(evaluator__in=readers).update(reads_feedback=True)
        chosen = set(rows.filter(subject_kind=CONVERSATION).values_list("pk", flat=True))
        for pks in in_batches(feedback):
            chosen.update(rows.filter(run__in=pks).values_list("pk", flat=True))
        for pks in in_batches(sorted(chosen), ROWS_A_BATCH):
            _set_keys(runs, rows, pks, feedback)
    renamed = _mark_replaced(apps)
    note = apps.get_model("runs.TallyNote")
    for pks in in_batches({*feedback, *renamed}):
        noted = runs.filter(pk__in=pks).values_list("project", "pk")
        note._default_manager.bulk_create(note(project_id=project, run_pk=pk) for project, pk in noted)


def _reads_feedback(config_json: str) -> bool:
    assertions = json.loads(config_json.removeprefix("\ufeff")).get("assertions") or ()
    return any(each["field"] in ("run.feedback", "run.span_count") for each in assertions)


def _set_keys(runs: Any, rows: Any, pks: list[int], feedback: dict[int, list[int]]) -> None:
    batch = list(rows.filter(pk__in=pks).defer("checks"))
    run_pks = {}
    for project in {row.project_id for row in batch}:
        for run_ids in in_batches({run_id for row in batch for run_id in row.run_revisions}):
            found = runs.filter(project=project, run_id__in=run_ids).values_list("run_id", "pk")
            run_pks.update({(project, run_id): pk for run_id, pk in found})
    for row in batch:
        for run_id, seen in row.run_revisions.items():
            # A run that retention has deleted gets a key that no present run has.
            pk = run_pks.get((row.project_id, run_id), 0)
            row.evidence_key += (pk - row.run_id) * 2**16
            if not row.reads_feedback:
                row.evidence_key -= sum(revision <= seen for revision in feedback.get(pk, ()))
    rows.bulk_update(batch, ["evidence_key"])


def _mark_replaced(apps: Any) -> set[int]:
    """For renamed conversations that have been scored since. Returns the runs of all renamed ones."""
    results = apps.get_model("evals.Result")._default_manager.filter(subject_kind=CONVERSATION)
    renamed = results.exclude(subject_ref=F("run__conversation_id")).select_related("run")
    replacements, runs = apps.get_model("evals.Replacement")._default_manager, set()
    for old in renamed.iterator():
        runs.add(old.run_id)
        near = results.filter(run__project=old.project_id, run__conversation_id=old.run.conversation_id)
        later = near.filter(evaluator=old.evaluator_id, expectation=old.expectation, pk__gt=old.pk)
        if by := next((each for each in later.order_by("pk") if old.run.run_id in each.run_revisions), None):
            replacements.create(project_id=old.project_id, result=old, by=by, run_id=old.run_id)
    return runs


def watch(apps: Any, schema_editor: Any) -> None:
    for table in ("evals_result", "evals_unmeasurable", "evals_replacement"):
        watch_scores(schema_editor, table)
        describe_large_table(schema_editor, table)


class Migration(migrations.Migration):
    dependencies = [("evals", "0009_rescoring")]
    operations = [migrations.RunPython(fill), migrations.RunPython(watch)]
