from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.cli.login_flow import NO_KEY, outcome, waiting_login
from tests.portal.traces.expectations import HELPDESK_FILES


def check(page):
    found = Axe().run(page).response["violations"]
    assert [each["id"] for each in found if each["impact"] in ("serious", "critical")] == []
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    page.set_viewport_size({"width": 1100, "height": 700})


def test_a_person_signs_in_judges_a_run_and_revokes_the_session(page, served):
    served.json("traces", "upload", HELPDESK_FILES[0])
    with waiting_login(served) as (process, address):
        page.goto(address)
        expect(page.locator("main")).to_contain_text(address.partition("code=")[2])
        expect(page.locator("main")).to_contain_text("If someone else gave you this code")
        check(page)
        page.get_by_role("button", name="Approve").click()
        code, who = outcome(process)
    assert (code, who["name"], who["projects"][0]["role"]) == (0, "support@example.com", "admin")

    run = served.json("runs", "list", **NO_KEY)["runs"][0]
    add = "evals", "annotations", "add", "--subject-ref", run["run_id"], "--metric-name", "helpful"
    add += "--label", "pass", "--comment", "Solved it at once"
    token = served.json(*add, **NO_KEY)["structuredContent"]["preview"]["confirm_token"]
    receipt = served.json(*add, "--confirm-token", token, **NO_KEY)["structuredContent"]["receipt"]
    assert (receipt["proof_url"], receipt["annotation"]["channel"]) == (run["proof_url"], "cli")
    assert page.goto(receipt["proof_url"]).status == 200

    page.get_by_text("Account", exact=True).click()
    page.get_by_role("link", name="Command-line sessions").click()
    check(page)
    page.get_by_role("button", name="Revoke").click()
    expect(page.locator("main")).to_contain_text("No command line is signed in")
    assert served.refusal("whoami", **NO_KEY)["code"] == "session_revoked"


def test_a_typed_code_can_be_denied(page, served, tmp_path):
    with waiting_login(served, REPLAYPROOF_CONFIG_DIR=str(tmp_path)) as (process, address):
        form, _, code = address.partition("?code=")
        page.goto(form)
        page.get_by_label("Code").fill("WRONG")
        page.get_by_role("button", name="Continue").click()
        expect(page.locator("main")).to_contain_text("Incorrect code")
        check(page)
        page.get_by_label("Code").fill(code.lower())
        page.get_by_role("button", name="Continue").click()
        page.get_by_role("button", name="Deny").click()
        status, answer = outcome(process)
    assert (status, answer["error"]["code"]) == (2, "login_denied")
    assert list(tmp_path.rglob("*.json")) == []
