import pytest

from portal.core.registry.operation import OPERATIONS
from tests.portal.traces.spans import run_id, turn
from tests.support.requests import (
    FOR_PEOPLE,
    LISTS,
    MARK,
    WRITES,
    call,
    everything_stored,
    examples,
    token_of,
)
from tests.support.team import refusal

# Their examples name nothing of the project, so they act on the outsider's own.
NAME_NOTHING = {
    "add_starter_evaluators",
    "begin_replay_upload",
    "count_runs",
    "create_evaluator",
    "create_invitation",
    "create_key",
    "create_rubric",
    "get_content_policy",
    "get_evaluation_budget",
    "get_judge_status",
    "get_retention",
    "import_dataset_cases",
    "set_content_policy",
    "set_evaluation_budget",
    "set_model_price",
    "set_retention",
    "upload_suite",
    *(name for name in LISTS if "{" not in OPERATIONS[name].route),
} - {"get_release_series", "list_suite_scenes"}


@pytest.mark.parametrize("credential", ["key", "session"])
def test_no_operation_reaches_another_project(team, outsiders, credential, subtests):
    requests = examples(team)
    api = outsiders.api if credential == "key" else outsiders.session()
    before = everything_stored(team.project)
    for name, arguments in requests.items():
        with subtests.test(operation=name):
            assert refusal(call(api, name, arguments, project_id="support")) == (404, "not_found")
            answer = call(api, name, arguments)
            if credential == "key" and (name in FOR_PEOPLE or "project:admin" in OPERATIONS[name].scopes):
                assert answer.status_code == 403
            else:
                assert answer.status_code == (200 if name in NAME_NOTHING else 404)
            if name in WRITES and answer.status_code == 200:
                assert call(api, name, arguments, confirm_token=token_of(answer)).status_code == 200
            for trace in (MARK, "support", run_id(1)):
                assert trace not in answer.text
    assert api.read("/run-counts") == {"runs": 0, "spans": 0}
    assert api.read("/runs", q=MARK)["runs"] == []
    assert everything_stored(team.project) == before


def test_the_same_ids_in_two_projects_are_different_things(team, outsiders):
    team.record(*turn(1, "Ours?", session="s"))
    outsiders.record(*turn(1, "Theirs?", session="s"))
    for each, question in ((team, "Ours?"), (outsiders, "Theirs?")):
        run = each.api.read(f"/runs/{run_id(1)}")
        assert (run["input"], run["revision"]) == (question, 1)
        assert each.api.read("/conversations/s")["turns"] == 1
