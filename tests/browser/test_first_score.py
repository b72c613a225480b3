import pytest
from playwright.sync_api import expect

from tests.portal.traces.expectations import HELPDESK_FILES

INVENTED = "fbe589f7ac8fe12e8676ba49a8486858"


@pytest.fixture(scope="module", autouse=True)
def traces(served):
    served.json("traces", "upload", HELPDESK_FILES[0])


def press(page, name):
    page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).first.click()


def test_an_admin_makes_an_evaluator_scores_a_run_and_reads_its_proof(page, served):
    press(page, "Evaluators")
    press(page, "New evaluator")
    page.get_by_label("Name", exact=True).fill("No permission lookups")
    page.get_by_label("Field", exact=True).select_option(label="The status")
    expect(page.get_by_label("Test").locator("option:not([disabled])")).to_have_text(["is", "is not"])
    page.get_by_label("Value").fill("completed")
    press(page, "Add a check")
    page.get_by_label("Field", exact=True).last.select_option(label="Tool calls")
    page.get_by_label("Test").last.select_option(label="does not contain")
    page.get_by_label("Value").last.fill("lookup_user_permissions")
    press(page, "Preview")
    expect(page.locator("main")).to_contain_text("Of the 61 most recent")
    press(page, "Back to the form")
    expect(page.get_by_label("Value").last).to_have_value("lookup_user_permissions")
    press(page, "Preview")
    press(page, "Create this version")

    page.goto("/p/support/runs/?tool=lookup_user_permissions")
    press(page, "Hi, Tom Lindqvist")
    press(page, "Score this run")
    page.get_by_label("Evaluator").select_option(label="No permission lookups, version 1")
    press(page, "Preview")
    page.get_by_role("button", name="Score").click()

    score = page.locator(".score", has_text="No permission lookups")
    for shown in ("version 1", "Failed · 0", "Held: The status is completed", "Did not hold: The tool"):
        expect(score).to_contain_text(shown)
    page.locator(".call summary", has_text="lookup_user_permissions").click()
    expect(page.get_by_text("Role: member")).to_be_visible()
    press(page, INVENTED)
    assert page.evaluate("navigator.clipboard.readText()") == INVENTED
    (stored,) = served.json("evals", "results", "--evaluator-id", "no_permission_lookups")["results"]
    assert (stored["numeric_value"], stored["proof_url"]) == (0, page.url)


def test_ticked_runs_are_scored_by_the_workers_while_the_page_follows(page):
    page.goto("/p/support/new-evaluator/")
    press(page, "Checks on tool calls")
    page.get_by_label("Name", exact=True).fill("Once")
    page.get_by_label("Most times for the same call").fill("1")
    press(page, "Preview")
    press(page, "Create this version")
    page.goto("/p/support/runs/")
    page.get_by_label("Select all on this page").check()
    page.get_by_label("Select run").first.uncheck()
    press(page, "Score the 49 ticked")
    page.get_by_label("Evaluator").select_option(label="Once, version 1")
    press(page, "Preview")
    press(page, "Start scoring")
    expect(page.locator(".progress")).to_have_text("Done", timeout=60_000)
    expect(page.locator(".tiles strong").first).to_have_text("49")


def test_a_forbidden_call_is_picked_from_the_recorded_ones(page):
    page.goto("/p/support/new-evaluator/")
    press(page, "Checks on tool calls")
    page.get_by_label("Name", exact=True).fill("No placeholder")
    press(page, "Add a forbidden call")
    row = page.locator("[data-rows=forbid] .rule-row").last
    expect(page.locator("#tools option[value=lookup_user_permissions]")).to_have_count(1)
    row.get_by_label("Tool").fill("lookup_user_permissions")
    row.get_by_label("With arguments").fill("target_user = usr")
    press(page, "Preview")
    expect(row).to_contain_text("The nearest real value is “user”")
    row.get_by_label("Add a recorded argument").select_option(label="user")
    expect(row.get_by_label("With arguments")).to_have_value("target_user = user")
    press(page, "Preview")
    expect(page.locator("main")).to_contain_text("1 would fail")
