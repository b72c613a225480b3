import re

import pytest
from playwright.sync_api import expect

from tests.browser.test_first_score import press
from tests.portal.traces.expectations import HELPDESK_FILES
from tests.support.portal import PASSWORD

# Earlier clicks, whose answers the browser dropped. They race each other too.
CLICK_UNSEEN = """button => Promise.all([1, 2, 3].map(async () => {
    const answer = await fetch(location.href, {method: "POST", body: new FormData(button.form, button)});
    return answer.url;
}))"""


@pytest.fixture(scope="module", autouse=True)
def traces(served):
    served.json("traces", "upload", HELPDESK_FILES[0])


def fill_a_rule(page, name):
    page.goto("/p/support/new-evaluator/")
    page.get_by_label("Name", exact=True).fill(name)
    for row, word in enumerate(("first", "second")):
        if row:
            press(page, "Add a check")
        page.get_by_label("Field", exact=True).last.select_option("run.output")
        page.get_by_label("Test").last.select_option("contains")
        page.get_by_label("Value").last.fill(word)


def preview_a_rule(page, name):
    fill_a_rule(page, name)
    press(page, "Preview")
    expect(page.locator("main")).to_contain_text("This is a preview")


def sign_in_again(page, email):
    page.get_by_label("Email").fill(email)
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Sign in")
    page.wait_for_url("**/new-evaluator/?typed=*")


def test_typing_outlasts_a_link_a_reload_and_the_session_for_its_person_alone(page, served):
    def expect_name(name):
        expect(page.get_by_label("Name", exact=True)).to_have_value(name)
        expect(page.get_by_label("Value", exact=True).last).to_have_value(name and "second")

    fill_a_rule(page, "Unsent")
    page.goto("/p/support/new-evaluator/")
    expect_name("")
    for move in (page.go_back, page.reload):
        move()
        expect_name("Unsent")
    for email, name in (("support@example.com", "Unsent"), ("next@example.com", "")):
        if not name:
            served.run(
                "admin",
                "create-user",
                email,
                "--project",
                "support",
                "--role",
                "admin",
                REPLAYPROOF_PASSWORD=PASSWORD,
            )
        page.context.clear_cookies(name="sessionid")
        press(page, "Preview")
        sign_in_again(page, email)
        expect_name(name)
    assert page.evaluate("sessionStorage.length") == 0


def test_back_and_reload_keep_the_preview_and_the_form(page):
    preview_a_rule(page, "Kept")
    page.locator("main a[href*='/runs/']").first.click()
    page.wait_for_url("**/runs/**")
    for move in (page.go_back, page.reload):
        move()
        expect(page.locator("main")).to_contain_text("This is a preview")
    page.go_back()
    expect(page.get_by_label("Name", exact=True)).to_have_value("Kept")
    expect(page.get_by_label("Value").nth(1)).to_have_value("second")
    page.go_forward()
    page.get_by_role("button", name="Create this version").dblclick()
    expect(page.locator(".notice.success")).to_contain_text("Created version 1")
    page.go_back()
    expect(page.locator("h1")).to_have_text("Already done")
    assert page.evaluate("sessionStorage.length") == 0
    press(page, "See the result")
    expect(page.locator("h1")).to_contain_text("Kept")


def test_further_clicks_end_on_the_same_page_and_apply_once(page, served):
    preview_a_rule(page, "Once")
    button = page.get_by_role("button", name="Create this version")
    (ended_on,) = set(button.evaluate(CLICK_UNSEEN))
    button.click()
    expect(page).to_have_url(ended_on)
    expect(page.locator(".notice")).to_have_text(["Created version 1. It has scored nothing yet."])
    assert served.get("/evaluation/evaluators/once/versions")["versions"][0]["version"] == 1


def test_a_second_click_still_shows_the_key_and_a_reload_does_not(page):
    page.goto("/p/support/settings/keys/new/")
    page.get_by_label("Name").fill("Clicked twice")
    press(page, "Preview")
    button = page.get_by_role("button", name="Create the key")
    button.evaluate(CLICK_UNSEEN)
    button.click()
    expect(page.locator(".secret")).to_contain_text(re.compile(r"rp_\S{40}"))
    press(page, "Back to keys")
    expect(page.get_by_role("row", name="Clicked twice")).to_have_count(1)
    page.go_back()
    expect(page.locator("main")).to_contain_text("The key was shown once")


def test_back_reaches_an_upload_s_report_and_a_refused_account_form(page):
    page.goto("/p/support/upload/")
    page.get_by_label("Files").set_input_files(HELPDESK_FILES[0])
    page.get_by_role("button", name="Upload").click()
    page.wait_for_url("**?answer=*")
    report = page.locator("main").inner_text()
    page.goto("/accounts/password/change/")
    for number, box in enumerate(page.locator("[type=password]").all()):
        box.fill(f"{PASSWORD} {number}")
    page.locator("main .primary").click()
    expect(page.locator("body[data-answers-post]")).to_be_visible()
    press(page, "Cancel")
    page.wait_for_url("**/p/support/")
    page.go_back()
    expect(page.locator("[type=password]").first).to_be_visible()
    while "answer=" not in page.url:
        assert page.go_back()
    assert page.locator("main").inner_text() == report
