"""A case's input is replaced only by choice, whichever way the new one comes."""

import json
import re

import pytest

from evals.datasets.cases import EXPECTED
from evals.models import CaseEvidence
from portal.core.models import AuditEntry
from tests.annotations.review_team import CONVERSATION, ReviewTeam
from tests.evals.datasets.support import NAME, DatasetClient
from tests.evals.datasets.test_pages import IMPORT, upload
from tests.portal.traces.spans import run_id, turn
from tests.support.pages import as_shown, confirmed, link, words
from tests.support.requests import call, token_of

FILE, RUNS, QUEUE = "import_dataset_cases", "add_dataset_cases", "add_reviewed_dataset_cases"
FIRST = "id,input,expected_calls,topic\n1,Refund me,refund,billing\n2,Hello,greet,\n"
SECOND = "id,input\n1,My VPN drops\n2,Hello\n3,New\n"


def test_a_second_file_with_the_same_ids_is_refused_with_the_difference(dataset):
    dataset.load(FIRST)
    before = dataset.cases()
    error = dataset.refused(FILE, content=SECOND)
    assert (error["code"], dataset.cases()) == ("input_conflict", before)
    assert "holds 1 case " in error["message"] and "“Refund me” → “My VPN drops”" in error["message"]


@pytest.mark.parametrize(
    ("choice", "shown", "after"),
    [
        ("skip", "not made", ("Refund me", [{"tool": "refund"}], {"topic": "billing"})),
        ("replace", '"refund"}]” → none', ("My VPN drops", None, {})),
        ("replace_keep_expected", "calls kept", ("My VPN drops", [{"tool": "refund"}], {"topic": "billing"})),
    ],
)
def test_each_choice_is_previewed_and_touches_no_other_case(team, dataset, choice, shown, after):
    dataset.load(FIRST)
    effects = dataset.effects(FILE, content=SECOND, on_conflict=choice)
    assert shown in effects and "“Refund me” → “My VPN drops”" in effects
    receipt, cases = dataset.do(FILE, content=SECOND, on_conflict=choice), dataset.cases()
    counted = [receipt[name] for name in ("added", "updated", "unchanged", "skipped", "replaced")]
    assert counted == [1, 0, 1, choice == "skip", choice != "skip"]
    assert (cases["1"]["input"], cases["1"]["expected_calls"], cases["1"]["attributes"]) == after
    assert cases["2"]["expected_calls"] == [{"tool": "greet"}]
    assert "Refund me" not in str(list(AuditEntry.of(team.project).values()))


def test_a_case_that_was_edited_after_the_preview_is_not_replaced(team, dataset):
    dataset.load(FIRST)
    arguments = {"dataset_id": NAME, "content": SECOND, "on_conflict": "replace"}
    token = call(team.api, FILE, arguments).json()["structuredContent"]["preview"]["confirm_token"]
    dataset.do("update_dataset_case", case_id="1", expected_output="Typed just now")
    assert call(team.api, FILE, arguments, confirm_token=token).status_code == 409
    assert dataset.cases()["1"]["expected_output"] == "Typed just now"


def test_a_key_that_cannot_read_cases_is_shown_none(team, dataset):
    dataset.load(FIRST)
    writer = DatasetClient(team.api_with("evals:write"))
    request = {"dataset_id": writer.name, "content": SECOND}
    token = token_of(call(writer.api, FILE, request))
    said = call(writer.api, FILE, request, confirm_token=token).json()["error"]["message"]
    said += writer.effects(FILE, content=SECOND, on_conflict="replace")
    assert ("“1”" in said, "refund" in said.lower()) == (True, False)


def test_long_inputs_are_quoted_where_they_differ(dataset):
    dataset.load(f"id,input\n1,{'word ' * 100}cat\n")
    assert "word cat” → “…" in dataset.refused(FILE, content=f"id,input\n1,{'word ' * 100}dog\n")["message"]


def test_rows_whose_input_was_not_recognised_are_not_taken_for_the_drafts_cases(dataset):
    dataset.load(FIRST)
    table = "id,Customer message,expected_output\n1,My VPN drops,Reinstall\n"
    lines = '{"id": 1, "messages": [{"content": "My VPN drops"}], "ideal": "Reinstall"}'
    for content in (table, lines):
        error = dataset.refused(FILE, content=content)
        assert error["code"] == "input_conflict"
        assert "Refund me" in error["message"] and "My VPN drops" in error["message"]
    assert dataset.load("id,label,topic\n1,pass,billing\n") == (0, 1, 0)
    for choice, after in (("replace_keep_expected", ("Refund me", "pass")), ("replace", (None, None))):
        dataset.do(FILE, content=table if after[0] else lines.replace("Rein", "In"), on_conflict=choice)
        assert (dataset.cases()["1"]["input"], dataset.cases()["1"]["expected_label"]) == after


def test_an_older_export_undoes_an_edit_only_by_choice(team, dataset):
    dataset.load("id,input,expected_output\n1,Refund me,Refunded\n2,Hello,Hi\n")
    content = dataset.export(format="csv").replace('"Hi"', '""')
    assert "Expected output “Hi” → none" in dataset.effects(FILE, content=content)
    dataset.do("update_dataset_case", case_id="1", expected_output="Typed")
    assert "“Typed” → “Refunded”" in dataset.refused(FILE, content=content)["message"]
    for choice, kept in (("skip", "Typed"), ("replace_keep_expected", "Typed"), ("replace", "Refunded")):
        dataset.do(FILE, content=content, on_conflict=choice)
        cases = [(case["input"], case["expected_output"]) for case in dataset.cases().values()]
        assert cases == [("Refund me", kept), ("Hello", None)]

    arguments = {"dataset_id": NAME, "content": "id,expected_output\n2,From the file\n"}
    token = token_of(call(team.api, FILE, arguments))
    dataset.do("update_dataset_case", case_id="2", expected_output="Typed after the preview")
    assert call(team.api, FILE, arguments, confirm_token=token).status_code == 409


def test_a_page_that_was_opened_before_an_edit_saves_only_its_own_change(team, dataset):
    dataset.load("id,input,expected_output\n1,Refund me,Refunded\n")
    browser = team.browser()
    address = link(browser.get(f"/p/support/datasets/{NAME}/"), "Edit")
    page = browser.get(address)
    hidden = dict(re.findall(r'name="(initial-\w+)" value="([^"]*)"', page.text))
    dataset.do("update_dataset_case", case_id="1", expected_output="Typed", expected_calls=[])
    confirmed(browser, address, as_shown(page.context["form"]) | hidden | {"expected_label": "pass"})
    assert [dataset.cases()["1"][name] for name in EXPECTED] == ["Typed", [], "pass"]


@pytest.fixture
def conversation(team, dataset):
    """With no session id, so that it goes by its first run's id."""
    said = [("One?", "Yes."), ("Two?", "Yes."), ("Three?", "Yes.")]
    team.record(*(span for n in range(3) for span in turn(n + 1, said[n][0], history=said[:n], at=n * 1000)))
    dataset.add(subject_kind=CONVERSATION)
    dataset.do("update_dataset_case", case_id=run_id(1), expected_calls=[], expected_label="pass")
    return dataset.cases()[run_id(1)]


@pytest.mark.parametrize("way", [RUNS, QUEUE, FILE])
def test_a_first_run_does_not_cut_its_conversation(team, dataset, conversation, way):
    arguments = {"filter": {"run_ids": [run_id(1)]}}
    if way == QUEUE:
        desk = ReviewTeam(team)
        arguments = {"queue_id": desk.queue()}
        desk.first.label(desk.item(arguments["queue_id"], 1), "fail")
    elif way == FILE:
        other = DatasetClient(team.api, "other")
        other.add(**arguments)
        arguments = {"content": other.export()}
    assert "3 turns → 1" in dataset.refused(way, **arguments)["message"]
    assert dataset.cases()[run_id(1)] == conversation
    assert dataset.do(way, on_conflict="replace", **arguments)["replaced"] == 1
    case = dataset.cases()[run_id(1)]
    assert (case["expected_calls"], len(json.loads(dataset.export())["traces"])) == (None, 1)


def test_a_conversation_grows_unasked_only_while_it_expects_nothing(team, dataset):
    for number in (1, 2):
        team.record(*turn(number, session="s", at=number * 1000))
        assert dataset.add(subject_kind=CONVERSATION) == (number == 1, number == 2, 0)
    dataset.do("update_dataset_case", case_id="s", expected_output="Yes.")
    team.record(*turn(3, session="s", at=3000))
    assert "2 turns → 3" in dataset.refused(RUNS, subject_kind=CONVERSATION)["message"]


def test_a_typed_input_keeps_no_recording_of_the_old_one(team, dataset, conversation):
    arguments = {"content": f"id,input\n{run_id(1)},Other\n", "on_conflict": "replace_keep_expected"}
    assert "spans go" in dataset.effects(FILE, **arguments)
    dataset.do(FILE, **arguments)
    case = dataset.cases()[run_id(1)]
    assert (case["evidence_digest"], case["run_revisions"], case["expected_calls"]) == (None, {}, [])
    assert not CaseEvidence.of(team.project).exists()


def test_a_blind_reviewer_learns_no_label_by_replacing(team, dataset, conversation, monkeypatch):
    for module in ("drafts", "cases"):
        monkeypatch.setattr(f"evals.datasets.{module}.cases_with_hidden_labels", lambda *_: {run_id(1)})
    content = f"id,input\n{run_id(1)},Other\n"
    assert "pass" not in dataset.effects(FILE, content=content, on_conflict="replace")
    assert (
        dataset.refused(FILE, content=content, on_conflict="replace_keep_expected")["code"] == "label_hidden"
    )


def test_the_page_asks_only_when_there_is_a_conflict_and_keeps_the_file(team, dataset):
    dataset.load(FIRST)
    browser = team.browser()
    assert "Replace the case" not in words(browser.get(IMPORT))
    asked = upload(browser, SECOND.encode())
    assert "Replace the case" in words(asked) and "on_conflict" not in words(asked)
    form = asked.context["form"].data.dict()
    shown = browser.post(IMPORT, form | {"on_conflict": "replace"})
    assert "“Refund me” → “My VPN drops”" in words(shown)
    browser.post(
        IMPORT, dict(shown.context["carried"]) | {"confirm_token": shown.context["preview"].confirm_token}
    )
    assert dataset.cases()["1"]["expected_calls"] is None
