"""The review page in Chromium. The labels are scripted keystrokes, not anyone's opinion."""

import pytest
from playwright.sync_api import expect

from tests.browser.checks import check
from tests.browser.desk import FIRST, SECOND, Queue, number_on, prepare, press, said
from tests.portal.traces.spans import agent, tool
from tests.support.portal import PASSWORD

LONG_RUN = 99


@pytest.fixture(scope="module")
def api(served):
    calls = [tool(n, f"call_{n}", {"n": n}, "ok", trace=LONG_RUN, parent=1) for n in range(2, 302)]
    return prepare(served, 20, agent(1, "Do it all", "Done", trace=LONG_RUN, at=-500), *calls)


def test_two_reviewers_label_twenty_runs_at_once_and_an_adjudicator_settles_the_rest(api, page, page_of):
    queue = Queue(api, range(1, 21), reviewers_per_item=2, reviewers=[FIRST, SECOND])
    first, second = page_of(FIRST), page_of(SECOND)
    for each in (first, second):
        each.goto("/p/support/queues/")
        each.get_by_role("link", name="Review 20 runs").click()
    for _ in range(20):
        press(first, "1" if number_on(first) <= 12 else "2", "Enter")
        press(second, "p" if number_on(second) <= 9 else "f", "Enter")
    for each in (first, second):
        expect(each.get_by_role("heading", name="Nothing is left for you")).to_be_visible()
        expect(each.locator("#tally")).to_have_text("20 done, 0 left")
    assert len(queue.labels(first)) == 40

    page.goto(f"/p/support/queues/{queue.id}/")
    # Observed agreement 0.85 against 0.49 by chance.
    expect(page.locator("tr", has_text="17 of 20")).to_contain_text("0.71")
    page.get_by_role("link", name="Settle 3 disputed").click()
    for _ in range(3):
        assert number_on(page) in (10, 11, 12)
        expect(page.locator(".said-by .badge")).to_have_count(2)
        press(page, "f", "Enter", "Control+Enter")
    labels = queue.labels(page)
    assert sorted(said(each for each in labels if each["task"] == "adjudicate")) == [
        (n, "fail") for n in (10, 11, 12)
    ]
    assert len(labels) == 43 and not any(each["saw_scores"] for each in labels)
    counts = api.read(f"/review/queues/{queue.id}")["items"]
    assert (counts["agreed"], counts["adjudicated"], counts["disputed"]) == (17, 3, 0)


def test_the_next_item_is_there_without_the_server_and_a_failed_save_is_retried_once(api, page):
    queue = Queue(api)
    page.goto(queue.url)
    assert number_on(page) == 1

    def lose_the_answer(route):
        route.fetch()
        route.abort()

    page.route("**/review/", lose_the_answer)
    press(page, "2")
    assert number_on(page) == 2
    expect(page.get_by_role("alert")).to_contain_text("1 not saved yet")
    page.unroute("**/review/")
    assert [(each["label"], each["revision"]) for each in queue.labels(page, history=True)] == [("fail", 1)]
    expect(page.locator("#trouble")).to_be_hidden()
    assert all("ERR_FAILED" in problem for problem in page.problems)
    page.problems.clear()


def test_a_double_press_saves_once(api, page):
    queue = Queue(api)
    page.goto(queue.url)
    number_on(page)
    page.evaluate(
        "[1, 2].map(() => document.body.dispatchEvent(new KeyboardEvent('keydown', {key: '1', bubbles: 1})))"
    )
    assert number_on(page) == 2
    assert said(queue.labels(page)) == [(1, "pass")]


def test_a_draft_and_an_unsent_label_survive_a_reload_and_an_expired_sign_in(api, page):
    queue = Queue(api)
    page.goto(queue.url)
    press(page, "j", "j", "t", "3", "n")
    page.keyboard.type("cups 12? sub")
    page.reload()
    assert number_on(page) == 1
    expect(page.get_by_role("textbox", name="Note")).to_have_value("cups 12? sub")
    page.context.clear_cookies(name="sessionid")
    press(page, "f", "Enter")
    expect(page.get_by_role("alert")).to_contain_text(
        "You are signed out. Nothing is saved until you sign in."
    )
    expect(page.locator("#drafts")).to_contain_text("cups 12? sub")
    page.get_by_role("link", name="Sign in again").click()
    page.get_by_label("Email").fill("support@example.com")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()
    assert number_on(page) == 2
    (label,) = queue.labels(page)
    assert (label["label"], label["comment"], label["failure_tags"]) == (
        "fail",
        "cups 12? sub",
        ["Made something up"],
    )
    assert label["step"]["name"] == "The agent's message"
    page.goto(f"/p/support/queues/{queue.id}/")
    expect(page.locator(".tagged")).to_have_text("Made something up1 item")


def test_undo_back_skip_and_cannot_tell(api, page):
    queue = Queue(api, (1, 2, 3, 4))
    page.goto(queue.url)
    press(page, "1")
    press(page, "u", "Enter")
    assert number_on(page) == 1
    assert queue.labels(page) == []
    press(page, "2")
    press(page, "c", "Enter")
    press(page, "s", "Enter")
    assert number_on(page) == 4
    expect(page.locator("#saving")).to_have_text("All saved")
    page.reload()
    for earlier in (3, 2, 1):
        press(page, "b")
        assert number_on(page) == earlier
    expect(page.get_by_role("button", name="Fail")).to_have_attribute("aria-pressed", "true")
    press(page, "1")
    assert number_on(page) == 4
    press(page, "1")
    page.get_by_role("button", name="Review the 1 that you skipped").click()
    assert number_on(page) == 3
    labels = queue.labels(page)
    assert said(labels) == [(2, None), (1, "pass"), (4, "pass")]
    assert (labels[0]["cannot_tell"], labels[1]["revision"], labels[1]["saw_scores"]) == (True, 4, False)


def test_several_questions_by_keyboard_and_by_mouse_on_a_phone(api, page):
    queue = Queue(api, (1, 2), "several")
    page.goto(queue.url)
    press(page, "1", "Enter")
    expect(page.locator("#hint")).to_contain_text("Answer the marked question")
    press(page, "2", "0", "Enter")
    assert number_on(page) == 2
    check(page)
    for name in ("Fail", "warm", "3"):
        page.get_by_role("button", name=name, exact=True).click()
    page.get_by_label("Why?").fill("Too slow")
    page.get_by_role("button", name="Save").click()
    answers = [each["text"] or each["label"] or each["numeric_value"] for each in queue.labels(page)]
    assert answers == ["pass", "curt", 0, "fail", "warm", 3, "Too slow"]


def test_a_run_of_three_hundred_steps_is_whole_and_any_step_can_be_pointed_at(api, page):
    queue = Queue(api, [LONG_RUN])
    page.goto(queue.url)
    press(page, "k", "k", "?")
    expect(page.get_by_role("dialog")).to_be_visible()
    press(page, "1", "Escape")
    expect(page.locator(".entry")).to_have_count(302)
    expect(page.get_by_role("button", name="Fail")).to_be_in_viewport()
    page.get_by_role("button", name="Fail").click()
    (label,) = queue.labels(page)
    assert (label["label"], label["step"]["name"]) == ("fail", "The call of call_301")


def test_undo_takes_back_the_last_action_and_keeps_the_note(api, page):
    queue = Queue(api, (1, 2, 3))
    page.goto(queue.url)
    press(page, "1")
    press(page, "n", "x", "Enter", "1")
    press(page, "b", "b")
    press(page, "2")
    press(page, "u", "Enter")
    assert number_on(page) == 1
    assert said(queue.labels(page)) == [(2, "pass"), (1, "pass")]
    page.reload()
    press(page, "b")
    assert number_on(page) == 2
    press(page, "s", "s")
    page.reload()
    assert number_on(page) == 3
    page.evaluate("[1, 2].map(() => document.querySelector('[data-do=undo]').click())")
    assert number_on(page) == 1
    assert said(queue.labels(page)) == [(2, "pass")]
    page.get_by_role("button", name="Undo").click()
    expect(page.get_by_role("textbox", name="Note")).to_have_value("x")


def test_typing_into_a_first_question_fires_no_key_and_a_scale_s_digits_are_its_points(api, page):
    queue = Queue(api, (1, 2), "text_first")
    page.goto(queue.url)
    for text, keys in (("customer upset", "7-2"), ("fine", "=1")):
        number_on(page)
        page.keyboard.type(text)
        press(page, "Enter", *keys, "Enter")
    answers = [each["text"] or each["numeric_value"] for each in queue.labels(page)]
    assert answers == ["customer upset", 7, -2, "fine", 10, 1]


def test_a_refused_label_never_looks_saved(api, page):
    queue = Queue(api)
    page.goto(queue.url)
    number_on(page)
    api.write(f"/review/queues/{queue.id}", {"close": True}, "PUT")
    press(page, "1")
    expect(page.get_by_role("button", name="Pass")).to_be_disabled()
    expect(page.get_by_role("alert")).to_contain_text("This queue is closed")
    expect(page.locator("#saving")).to_have_text("1 not saved")
    check(page)
    assert all("409" in problem for problem in page.problems)
    page.problems.clear()


def test_a_second_tab_moves_on_when_the_first_answers(api, page):
    queue, other = Queue(api), page.context.new_page()
    for tab in (page, other):
        tab.goto(queue.url)
        assert number_on(tab) == 1
    press(page, "1")
    expect(other.locator("#item")).to_contain_text("Question 2")
