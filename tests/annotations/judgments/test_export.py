import csv
import io
import json

from tests.portal.traces.spans import run_id
from tests.support.requests import do_as

GUARDED = {
    "=1+1": "'=1+1",
    "+1+1": "'+1+1",
    "-1+1": "'-1+1",
    "- too slow": "'- too slow",
    "@SUM(A1)": "'@SUM(A1)",
    "＝1": "'＝1",
    "a\t=1": "a\t'=1",
    'a; "=1"': 'a;\' "=1"',
    "a;;=1": "a;;'=1",
    "a\r\n\r\n=1": "a\r\n\r\n'=1",
    "a\n- SUM(A1)": "a\n'- SUM(A1)",
    "a\n- cmd|' /C calc'!A0": "a\n'- cmd|' /C calc'!A0",
}
UNTOUCHED = ["Faults:\n\n- too slow\r\n  - didn't check, twice.\n+ polite", 'a = b - c, "d"; é@f', ""]


def comment_on(review_team, comments):
    review_team.runs("Yes.")
    for number, comment in enumerate(comments):
        said = {"metric_name": f"={number}", "numeric_value": -2.5, "comment": comment}
        do_as(review_team.team, "reviewer", "submit_annotation", subject_ref=run_id(1), **said)


def download(review_team, **query):
    page = review_team.key.do("export_annotations", limit=7, **query)
    cursor = page["pagination"]["next_cursor"]
    return page["content"] + (download(review_team, **query | {"cursor": cursor}) if cursor else "")


def test_csv_starts_no_cell_with_a_formula_however_it_is_split(review_team):
    comment_on(review_team, [*GUARDED, *UNTOUCHED])
    text = download(review_team)
    assert text.startswith("\ufeffjudgment_id,")
    rows = list(csv.DictReader(io.StringIO(text, newline="")))[::-1]
    assert [row["comment"] for row in rows] == [*GUARDED.values(), *UNTOUCHED]
    assert {(row["metric_name"][:2], row["numeric_value"], row["label"]) for row in rows} == {
        ("'=", "-2.5", "")
    }
    for separator in ";\t":
        cells = [cell.strip() for row in csv.reader(text.splitlines(), delimiter=separator) for cell in row]
        risky = [cell.partition('"')[0] for cell in cells if cell.startswith(tuple("=+-@"))]
        assert risky == ["- too slow", "- didn't check, twice.", "+ polite"]


def test_jsonl_is_the_list_unchanged(review_team):
    comment_on(review_team, [*GUARDED, "a\u2028b"])
    assert [
        json.loads(line) for line in download(review_team, format="jsonl").splitlines()
    ] == review_team.key.labels()
