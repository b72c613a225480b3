from portal.runs.models import StoredRun
from portal.runs.storage import load_calls, load_runs


def stored_runs(project):
    """The full runs, oldest first, and each one's conversation id. Checks that rows agree with spans."""
    rows = list(StoredRun.of(project).order_by("occurred_at", "run_id"))
    runs = list(load_runs(rows))
    for row, run in zip(rows, runs, strict=True):
        summary = row.summary()
        for name in summary.__slots__:
            assert getattr(summary, name) == getattr(run, name), name
    assert [run.tool_calls for run in load_calls(rows)] == [run.tool_calls for run in runs]
    return runs, {row.run_id: row.conversation_id for row in rows}
