import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from evals.models import CaseEvidence, Dataset
from tests.annotations.review_team import CONVERSATION
from tests.portal.traces.spans import run_id, tool, turn


def test_runs_become_cases_once_however_often_they_are_added(team, dataset):
    team.record(*turn(1, "First?", at=1), *turn(2, "Second?", at=2))
    assert "is created" in dataset.effects("add_dataset_cases")
    assert dataset.add(filter={"run_ids": [run_id(1)]}) == (1, 0, 0)
    assert dataset.add() == (1, 0, 1)
    assert dataset.add() == (0, 0, 2)
    cases = dataset.cases()
    assert [case["input"] for case in cases.values()] == ["First?", "Second?"]
    assert cases[run_id(1)]["run_revisions"] == {run_id(1): 1}


def test_one_turn_brings_its_whole_conversation(team, dataset):
    team.record(*turn(1, "First?", session="a/b", at=1), *turn(2, "Second?", session="a/b", at=2), *turn(3))
    assert dataset.add(subject_kind=CONVERSATION, filter={"run_ids": [run_id(2)]}) == (1, 0, 0)
    case = dataset.cases()["a/b"]
    assert (case["input"], set(case["run_revisions"])) == ("First?", {run_id(1), run_id(2)})


def test_adding_a_run_that_grew_takes_its_new_spans_and_keeps_what_it_expects(team, dataset):
    team.record(*turn(1))
    dataset.add()
    dataset.do("update_dataset_case", case_id=run_id(1), expected_output="No.")
    before = dataset.cases()[run_id(1)]
    team.record(tool(3, "refund", parent=1))
    assert dataset.cases()[run_id(1)] == before
    assert dataset.add() == (0, 1, 0)
    after = dataset.cases()[run_id(1)]
    assert after["expected_output"] == "No."
    assert [copy.digest for copy in CaseEvidence.of(team.project)] == [after["evidence_digest"]]
    assert after["evidence_digest"] != before["evidence_digest"]


def test_a_selection_that_finds_too_little_or_too_much_creates_nothing(team, dataset, monkeypatch):
    team.record(*turn(1), *turn(2))
    assert (
        "id number 2" in dataset.refused("add_dataset_cases", filter={"run_ids": [run_id(1), "x"]})["message"]
    )
    assert dataset.refused("add_dataset_cases", filter={"tool": "none"})["code"] == "not_found"
    for limit, code in (
        ("drafts.MAX_SPAN_BYTES", "too_large"),
        ("drafts.MAX_CASES", "too_many_cases"),
        ("operations.MAX_SUBJECTS", "too_many_cases"),
    ):
        with monkeypatch.context() as patch:
            patch.setattr(f"evals.datasets.{limit}", 1)
            assert dataset.refused("add_dataset_cases")["code"] == code
    assert not Dataset.of(team.project).exists()


def test_an_edit_changes_only_what_it_names(dataset):
    dataset.load("id,input,expected,label\na,Hello,Hi,pass\n")
    calls = [{"tool": "refund", "arguments": {"id": 7}}]
    dataset.do("update_dataset_case", case_id="a", expected_calls=calls, clear=["expected_label"])
    case = dataset.cases()["a"]
    assert (case["expected_output"], case["expected_calls"], case["expected_label"]) == ("Hi", calls, None)
    dataset.do("update_dataset_case", case_id="a", expected_calls=[])
    assert dataset.cases()["a"]["expected_calls"] == []


@pytest.mark.parametrize(
    "change, says",
    [
        ({}, "Give expected_output"),
        ({"expected_calls": [{"tol": "refund"}]}, "Did you mean tool?"),
        ({"expected_output": "Hi", "clear": ["expected_output"]}, "one or the other"),
        ({"case_id": "b", "expected_output": "Hi"}, "no case with this id"),
    ],
)
def test_a_bad_edit_names_its_cause(dataset, change, says):
    dataset.load("id,input\na,Hello\n")
    assert says in dataset.refused("update_dataset_case", **{"case_id": "a"} | change)["message"]


def test_removing_a_case_deletes_its_copy_unless_a_version_holds_it(team, dataset):
    team.record(*turn(1))
    dataset.add()
    dataset.freeze()
    team.record(*turn(2))
    dataset.add()
    for number in (1, 2):
        dataset.do("remove_dataset_case", case_id=run_id(number))
    assert dataset.cases() == {}
    frozen = dataset.cases(version=1)[run_id(1)]
    assert [copy.digest for copy in CaseEvidence.of(team.project)] == [frozen["evidence_digest"]]
    assert dataset.refused("freeze_dataset")["code"] == "dataset_empty"


def test_queries_do_not_grow_with_each_run(team):
    def queries(name, numbers):
        team.record(*(span for number in numbers for span in turn(number)))
        with CaptureQueriesContext(connection) as made:
            team.do("add_dataset_cases", dataset_id=name, filter={"run_ids": [*map(run_id, numbers)]})
            team.do("freeze_dataset", dataset_id=name)
        return len(made)

    assert queries("few", range(1, 3)) == queries("many", range(3, 40))
