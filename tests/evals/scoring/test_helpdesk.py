from collections import defaultdict
from pathlib import Path

import pytest

from tests.evals.scoring.builders import held, trajectory
from tests.support.trace_files import inspect_files

HELPDESK = Path(__file__).parents[3] / "replayproof/demo/helpdesk.otlp.jsonl.gz"


@pytest.fixture(scope="module")
def conversations():
    inspection = inspect_files([HELPDESK])
    grouped = defaultdict(list)
    for run in inspection.runs:
        grouped[inspection.conversations[run.run_id]].append(run)
    return list(grouped.values())


def each_run(conversations):
    return [[run] for runs in conversations for run in runs]


def failures(scorer, subjects):
    return [
        check.observed for outcome in map(scorer, subjects) for check in outcome.checks if check.held is False
    ]


def test_only_the_placeholder_lookup_is_ungrounded(conversations):
    scorer = trajectory(grounded_arguments=True)
    for subjects, when in ((conversations, " in turn 1"), (each_run(conversations), "")):
        assert failures(scorer, subjects) == [f"lookup_user_permissions was given “user”{when}"]
    assert [held(scorer, *runs) for runs in each_run(conversations)].count(True) == 57


def test_calls_are_repeated_only_across_turns(conversations):
    scorer = trajectory(max_repeats=1)
    assert failures(scorer, each_run(conversations)) == []
    repeated = {observed.split()[0] for observed in failures(scorer, conversations)}
    assert repeated == {"check_system_status", "create_support_ticket"}
