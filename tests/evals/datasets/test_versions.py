import pytest
from django.apps import apps

from evals.datasets.versions import find_dataset_version, freeze_case_ids
from evals.models import CaseEvidence, DatasetItem, DatasetVersion, DraftCase
from portal.core.models import AppendOnlyError
from portal.runs.models import StoredRun
from portal.runs.storage import find_run, load_run
from tests.annotations.review_team import CONVERSATION
from tests.evals.datasets.support import NAME, DatasetClient, item_runs
from tests.portal.traces.spans import run_id, tool, turn
from tests.support.pages import words
from tests.support.requests import call, token_of
from tests.support.team import refusal


def test_neither_late_spans_nor_deleting_the_source_changes_a_version(team, dataset):
    team.record(*turn(1, "Is it in?", "Since Monday.", session="s"))
    original = load_run(find_run(team.project, run_id(1)))
    dataset.add(subject_kind=CONVERSATION)
    dataset.freeze()

    def version():
        item = find_dataset_version(team.project, NAME, 1).items.get()
        assert item_runs(item) == [original]
        return (
            dataset.do("get_dataset_version", version=1),
            dataset.cases(version=1),
            dataset.export(version=1),
        )

    frozen, address = version(), dataset.cases(version=1)["s"]["proof_url"]
    team.record(tool(3, "late_refund", parent=1), *turn(2, "A later turn", session="s", at=500))
    assert version() == frozen
    page = words(team.browser().get(address))
    assert "Its source has changed" in page and "late_refund" not in page and "A later turn" not in page

    StoredRun.of(team.project).delete()
    assert version() == frozen
    page = words(team.browser().get(address))
    assert "no longer stored" in page and "Since Monday." in page


def test_no_case_points_at_a_run():
    # An erased case names its erasure, which outlives the run.
    runs = set(apps.get_app_config("runs").get_models()) - {apps.get_model("runs.Erasure")}
    for model in (CaseEvidence, DraftCase, DatasetItem, DatasetVersion):
        assert not {field.related_model for field in model._meta.fields} & runs


def test_the_hash_is_of_content_alone(team, outsiders, dataset):
    """Another project, name, order of cases and batching of spans."""
    other = DatasetClient(outsiders.api, "another-name")
    spans = [*turn(1), tool(3, "refund", parent=1)]
    team.record(*spans)
    for span in reversed(spans):
        outsiders.record(span)
    dataset.add()
    dataset.load('{"id": "a", "input": "Hi", "n": 1e20, "m": 2.0}')
    other.load('{"m": 2, "n": 100000000000000000000, "input": "Hi", "id": "a"}')
    other.add()
    assert dataset.freeze()["content_hash"] == other.freeze()["content_hash"]
    assert dataset.load('{"id": "a", "input": "Hi", "n": 1e20}') == (0, 0, 1)


def test_any_change_of_content_changes_the_hash(team, dataset):
    team.record(*turn(1))
    dataset.add()
    dataset.load("case_id,input\na,Hello\n")
    hashes = [dataset.freeze()["content_hash"]]
    for change in ("input", "expected_output", "expected_calls", "expected_label", "topic"):
        dataset.do("import_dataset_cases", content=f"case_id,{change}\na,other\n", on_conflict="replace")
        hashes.append(dataset.freeze()["content_hash"])
    assert len(set(hashes)) == 6


def test_freezing_an_unchanged_draft_gives_the_same_version(dataset):
    dataset.load("input\nHello\n")
    first, again = dataset.freeze(), dataset.freeze()
    assert again == first | {"reused": True}
    assert (first["version"], first["reused"]) == (1, False)


def test_a_draft_that_changed_after_the_preview_is_not_frozen(team, dataset):
    dataset.load("input\nHello\n")
    token = token_of(call(team.api, "freeze_dataset", {"dataset_id": NAME}))
    dataset.load("input\nGoodbye\n")
    answer = call(team.api, "freeze_dataset", {"dataset_id": NAME}, confirm_token=token)
    assert refusal(answer) == (409, "state_changed")


@pytest.mark.parametrize("model", [DatasetVersion, DatasetItem])
def test_frozen_rows_refuse_change(team, dataset, model):
    dataset.load("input\nHello\n")
    dataset.freeze()
    rows = model.of(team.project)
    for change in (rows.get().save, rows.delete, lambda: rows.update(content_hash="")):
        with pytest.raises(AppendOnlyError):
            change()


def test_a_comparison_names_each_added_removed_and_changed_case(dataset):
    dataset.load("id,input,expected\nkept,A,a\ngone,B,b\nedited,C,c\n")
    dataset.freeze()
    dataset.do("remove_dataset_case", case_id="gone")
    dataset.load("id,input,expected\nedited,C,see\nnew,D,d\n")
    assert "1 added, 1 removed, 1 changed, 1 unchanged" in dataset.effects("freeze_dataset")
    dataset.freeze()

    def compared(**versions):
        found = dataset.do("compare_dataset_versions", **versions)
        assert found["counts"] == {"added": 1, "removed": 1, "changed": 1, "unchanged": 1}
        return {each["case_id"]: each for each in found["differences"]}

    forward, backward = compared(version=2), compared(version=1, against=2)
    assert {name: each["change"] for name, each in forward.items()} == {
        "gone": "removed",
        "edited": "changed",
        "new": "added",
    }
    assert (backward["gone"]["change"], backward["new"]["change"]) == ("added", "removed")
    edited = forward["edited"]
    assert edited["fields"] == ["expected_output"]
    assert (edited["before"]["expected_output"], edited["after"]["expected_output"]) == ("c", "see")
    assert dataset.do("compare_dataset_versions", version=2, against=2)["differences"] == []
    assert "No version comes before" in dataset.refused("compare_dataset_versions", version=1)["message"]
    assert "newest is version 2" in dataset.refused("compare_dataset_versions", version=3)["message"]


def test_bare_case_ids_reuse_an_equal_version(team):
    versions = [freeze_case_ids(team.operator, NAME, ids) for ids in (["b", "a"], ["c"], ["a", "b", "a"])]
    assert [each.version for each in versions] == [1, 2, 1]
    assert [item.case_id for item in versions[0].items.order_by("pk")] == ["a", "b"]
