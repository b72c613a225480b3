import csv
import io
import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from evals.datasets.versions import find_dataset_version
from portal.core.csv_escape import escape_cell, unescape_cell
from tests.annotations.review_team import CONVERSATION
from tests.evals.datasets.support import NAME, DatasetClient, item_runs
from tests.portal.traces.spans import run_id, turn

AWKWARD = ["=1+1", "'=1+1", " @SUM(A1) ", "a;-cmd|x", "list:\n- one\r\n-2+3", '"=x"', "007", "😀\u2028,"]


def load_awkward(dataset):
    rows = [
        {"id": text, "input": text, "expected": text, "label": text, "attributes": {text: [text, 1.5]}}
        for text in AWKWARD
    ]
    dataset.load(json.dumps([*rows, {"id": "bare"}, {"id": "quiet", "input": "Hi", "expected_calls": []}]))


def test_json_lines_carry_a_version_whole_to_another_project(team, outsiders, dataset):
    team.record_file()
    assert dataset.add(subject_kind=CONVERSATION)[0] > 1
    load_awkward(dataset)
    frozen, other = dataset.freeze(), DatasetClient(outsiders.api)
    other.load(dataset.export(version=1))
    assert other.freeze()["content_hash"] == frozen["content_hash"]
    ours, theirs = (
        [item_runs(item) for item in find_dataset_version(each.project, NAME, 1).items.order_by("pk")]
        for each in (team, outsiders)
    )
    assert any(ours) and ours == theirs


def test_csv_holds_no_formula_and_reads_back_the_same(outsiders, dataset):
    load_awkward(dataset)
    frozen, other, text = (
        dataset.freeze(),
        DatasetClient(outsiders.api),
        dataset.export(version=1, format="csv"),
    )
    for separator in ",;":
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator):
            assert not [cell for cell in row if re.match(r"\s*[=+@]|\s*-\S", cell)]
    other.load(text)
    assert other.freeze()["content_hash"] == frozen["content_hash"]


def test_a_csv_edited_in_a_spreadsheet_updates_cases_and_keeps_their_recordings(team, dataset):
    team.record(*turn(1), *turn(2))
    dataset.add()
    before = dataset.cases()
    rows = list(csv.reader(io.StringIO(dataset.export(format="csv"))))
    rows[1][2] = "No."
    saved = io.StringIO()
    csv.writer(saved, delimiter=";").writerows(rows)
    assert dataset.load(saved.getvalue()) == (0, 1, 1)
    edited = dataset.cases()[run_id(1)]
    assert edited["expected_output"] == "No."
    assert edited["evidence_digest"] == before[run_id(1)]["evidence_digest"] is not None


@settings(derandomize=True, max_examples=500, database=None)
@given(st.text("='\"-+@; \t\r\na", max_size=12))
def test_guarding_a_cell_can_always_be_undone(text):
    assert unescape_cell(escape_cell(text)) == text
    assert not re.match(r'[ "]*[=+@-]', escape_cell(text))
