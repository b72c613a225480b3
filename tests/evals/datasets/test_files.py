"""Files as people save them give the clean file's cases, or a message that names the cause."""

import gzip
import json

import pytest

from evals.datasets import files
from replayproof.common.refusals import Refusal

ROWS = [
    {"case_id": "007", "input": "Où est\nma commande ?", "expected_output": "Là", "topic": "a"},
    {"case_id": "b", "input": 'Say "hi", please; now', "expected_output": "", "topic": "b"},
]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
HEADER = "case_id,input,expected_output,topic"


def table(separator=",", header=HEADER, between=""):
    rows = ['007~"Où est\nma commande ?"~Là~a', 'b~"Say ""hi"", please; now"~~b']
    return f"\n{between}".join([header.replace(",", "~"), *rows]).replace("~", separator) + "\n"


def read(data):
    found = files.read_cases(files.file_text(data.encode() if isinstance(data, str) else data))
    return {case.case_id: case.stated for case in found.cases}


SAME = {
    "clean": table(),
    "semicolons": table(";"),
    "tabs": table("\t"),
    "bars": table("|"),
    "spaces after commas": table(", "),
    "a separator line": "sep=;\n" + table(";"),
    "a byte-order mark": table().encode("utf-8-sig"),
    "UTF-16": table("\t").encode("utf-16"),
    "UTF-16 with no mark": table().encode("utf-16-le"),
    "CRLF": table().replace("\n", "\r\n"),
    "CR": table().replace("\n", "\r"),
    "header spelling": table(header=" Case ID ,INPUT,expectedOutput,Topic"),
    "other names": table(header="ID,Question,Ground truth,topic"),
    "empty rows": table(between="\n,,,\n"),
    "a title": "Question,,,\nSaved on Monday; by Ana\n\n" + table(),
    "empty columns": table(header=HEADER + ",,"),
    "two files joined": table() + table(),
    "gzip": gzip.compress(table().encode()),
    "a code fence": f"```csv\n{table()}```\n",
    "JSON lines": "\r\n\r\n".join(LINES),
    "JSON lines in UTF-16": "\n".join(LINES).encode("utf-16"),
    "a JSON array": json.dumps(ROWS, indent=2),
    "a wrapped array": json.dumps({"version": 1, "cases": ROWS}),
    "indented objects": "\n".join(json.dumps(row, indent=1) for row in ROWS),
}


@pytest.mark.parametrize("saved", SAME)
def test_a_file_saved_another_way_holds_the_same_cases(saved):
    assert read(SAME[saved]) == {
        "007": {"input": "Où est\nma commande ?", "expected_output": "Là", "attributes": {"topic": "a"}},
        "b": {"input": 'Say "hi", please; now', "expected_output": None, "attributes": {"topic": "b"}},
    }


@pytest.mark.parametrize(
    "cell, calls",
    [
        ("", None),
        ("[]", []),
        ("find, refund", [{"tool": "find"}, {"tool": "refund"}]),
        ('["find", {"tool": "refund", "by_turn": 2}]', [{"tool": "find"}, {"tool": "refund", "by_turn": 2}]),
    ],
)
def test_expected_calls_are_names_or_json(cell, calls):
    assert read(f"id\tinput\tExpected tools\na\tHi\t{cell}\n")["a"]["expected_calls"] == calls


def test_a_case_with_no_id_is_named_by_its_input_wherever_it_stands():
    assert read("input\nHello\nBye\n").keys() == read('{"input": "Bye"}{"input": "Hello"}').keys()


@pytest.mark.parametrize(
    "data, says",
    [
        (" \n", "is empty"),
        ("input,expected\n", "holds no case"),
        ("Hello,Hi\nBye,Bye\n", "Add a header row"),
        ("input,Input\na,b\n", "Line 1: Two columns are named Input"),
        ("input,expected\nHello, you,Hi\n", "Line 2: A cell has no column name"),
        ('input,expected\na,b\n"Hello,Hi\nBye,Bye\n', "Line 3: A quoted cell does not end"),
        ("id,input\na,Hello\n\nTotal: 1\n", "Line 4: This case has no input"),
        ("id,input\na,Hello\na,Bye\n", "Line 3: The case on line 2 has the same id"),
        ("input,expected\nHello,a\nHello,b\n", "same input"),
        ("input,expected_calls\nHello,call the refund tool\n", "Line 2: The expected calls are not a list"),
        ("input,attributes\nHello,red\n", "must be a JSON object"),
        (f"id\n{'x' * 201}\n", "over 200 characters"),
        ("input\nHello\nOù\n".encode("cp1252"), "Line 3: This is not UTF-8"),
        (b"PK\x03\x04...", "workbook"),
        (gzip.compress(b"input\nHello\n", mtime=0)[:-9], "cut-off gzip"),
        ('{"input": "a"}\n{"input": "b\n', "Line 2: This is not valid JSON"),
        ('[{"input": "a"},\n', "no closing ]"),
        ('[\n{"input": "a"},\n"b"]', "Line 3: A case must be a JSON object"),
        ('{"input": "a", "input": "b"}', "given twice"),
        ('{"input": {"question": "a"}}', "`input` must be text"),
        ('{"input": "a\\u0000"}', "cannot be stored"),
        ('{"input": "a", "score": NaN}', "cannot be stored"),
        ('{"input": "a", "traces": [{"run_id": "r", "otlp_gzip_base64": "AAAA"}]}', "not as an export wrote"),
        ('{"a":' * 5000, "nested too deeply"),
        ("input\n" + "Hello\n" * 10_001, "10,000 cases and 16 MiB"),
        (gzip.compress(b" " * (files.MAX_FILE_BYTES + 1), 1, mtime=0), "10,000 cases and 16 MiB"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_file_that_cannot_be_read_names_the_cause(data, says):
    with pytest.raises(Refusal) as refused:
        read(data)
    assert says in refused.value.message


def test_the_preview_says_how_the_file_was_read(dataset):
    said = dataset.effects("import_dataset_cases", content="Question,Notes\nHello,x\nHello,x\n")
    assert "1 case, with input (from “Question”)" in said
    assert "Kept as attributes: Notes." in said and "left out: 1." in said


def test_one_bad_row_imports_nothing(dataset):
    dataset.load("id,input\na,Hello\n")
    error = dataset.refused("import_dataset_cases", content="id,input\na,Changed\nb,\n")
    assert error["code"] == "unreadable_file"
    assert [case["input"] for case in dataset.cases().values()] == ["Hello"]
