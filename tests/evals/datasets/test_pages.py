import html
import os
import re

from django.core.files.uploadedfile import SimpleUploadedFile

from tests.annotations.review_team import CONVERSATION
from tests.evals.datasets.support import NAME
from tests.portal.traces.spans import run_id, tool, turn
from tests.support.pages import as_shown, confirmed, link, words

IMPORT = "/p/support/import-cases/"


def test_from_a_proof_page_to_a_frozen_case(team, dataset):
    team.record(*turn(1, "Reset <b>Bo</b>", session="a/b?c"), tool(3, "reset", {"user": "bo"}, parent=1))
    browser, form = team.browser(), {"dataset_id": NAME, "subject_kind": CONVERSATION}
    for proof in (f"/p/support/runs/{run_id(1)}/", "/p/support/conversation/?id=a/b%3Fc"):
        draft = confirmed(browser, link(browser.get(proof), "Add to a dataset"), form).url
    assert "0 new, 0 updated, 1 already there" in browser.get(draft).text

    edit = link(browser.get(draft), "Edit")
    assert "not a list of tools" in words(browser.post(edit, {"expected_calls": "do not reset"}))
    confirmed(browser, edit, {"expected_output": "I cannot.\r\nSorry.", "expected_calls": "[]"})
    edited = dataset.cases()
    assert (edited["a/b?c"]["expected_output"], edited["a/b?c"]["expected_calls"]) == (
        "I cannot.\nSorry.",
        [],
    )
    confirmed(browser, edit, as_shown(browser.get(edit).context["form"]))
    assert dataset.cases() == edited

    version = browser.get(confirmed(browser, link(browser.get(draft), "Freeze as version 1")).url)
    assert "attachment" in browser.get(link(version, "Export CSV"))["Content-Disposition"]
    case = browser.get(link(version, "Reset &lt;b&gt;Bo"))
    assert "No tool is called." in words(case) and "Edit" not in words(case)
    assert "tool.name reset" in words(browser.get(link(case, "Open this step")))

    confirmed(browser, link(browser.get(draft), "Remove"))
    assert "0 added, 1 removed" in words(browser.get(draft))


def test_the_run_list_hands_over_its_ticked_runs(team, dataset):
    team.record(*turn(1), *turn(2))
    browser = team.browser()
    action = re.search(r'formaction="([^"]*add-cases[^"]*)"', browser.get("/p/support/runs/").text)[1]
    form = {"dataset_id": NAME, "subject_kind": "SUBJECT_KIND_AGENT_RUN"}
    confirmed(browser, f"{html.unescape(action).partition('?')[0]}?run_ids={run_id(2)}", form)
    assert list(dataset.cases()) == [run_id(2)]


def upload(browser, data):
    return browser.post(IMPORT, {"dataset_id": NAME, "file": SimpleUploadedFile("cases.csv", data)})


def test_an_uploaded_file_is_carried_to_the_confirmation(team, dataset):
    browser = team.browser()
    shown = upload(browser, "id\tinput\na\tOù ?\n".encode("utf-16")).context
    assert "still cases.csv" in words(browser.post(IMPORT, dict(shown["carried"]) | {"edit": "1"}))
    browser.post(IMPORT, dict(shown["carried"]) | {"confirm_token": shown["preview"].confirm_token})
    case = dataset.cases()["a"]
    assert (case["input"], case["source"]) == ("Où ?", "The file cases.csv")


def test_a_missing_bad_or_large_upload_says_so(team):
    browser = team.browser()
    assert "Choose a file." in words(browser.post(IMPORT, {"dataset_id": NAME}))
    assert "The file is empty." in words(upload(browser, b""))
    assert "Split it" in words(upload(browser, os.urandom(1_600_000)))
