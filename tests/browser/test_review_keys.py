"""Typed words never act as commands, and what the review page shows as saved is what the database holds."""

import os
import random

import pytest
from playwright.sync_api import expect

from tests.browser.desk import FIRST, RUBRICS, SECOND, Queue, keys, pause, prepare, said, stop_clock, words
from tests.browser.desk_model import BLANK, DeskModel
from tests.portal.traces.spans import run_id

ADMIN = "support@example.com"
SENTENCES = ["correct fix", "unsafe advice", "stop", "up", "cups", "bad", "ok", "Fine", "just so", "too curt"]
SCREEN = """() => {
  const questions = [...document.querySelectorAll(".question")];
  return {
    item: Number(item.textContent.match(/Question (\\d+)/)[1]),
    answers: questions.map((each) => each.querySelector("textarea, [aria-pressed=true]")?.value ?? ""),
    note: note.value,
    cannot_tell: document.querySelector("[data-do=cannotTell]").ariaPressed === "true",
    marked: questions.findIndex((each) => each.matches(".marked")),
    typing: document.activeElement.matches("textarea"),
    draft: !draft.hidden,
    saving: saving.textContent,
  };
}"""


@pytest.fixture(scope="module")
def api(served):
    return prepare(served, 43)


def open_desk(page, queue, task="review"):
    stop_clock(page)
    page.goto(f"{queue.url}?task={task}")
    pause(page)


def reload(page):
    page.reload()
    pause(page)


def screen(page):
    return page.evaluate(SCREEN)


def note(page):
    return page.get_by_role("textbox", name="Note")


def write_as(page, method, route, body):
    """Through the API, with the page's session."""
    token = next(each["value"] for each in page.context.cookies() if each["name"] == "csrftoken")
    options = {"method": method, "data": body, "headers": {"X-CSRFToken": token}}
    preview = page.request.fetch(f"/api/v1{route}", **options).json()["structuredContent"]["preview"]
    params = {"confirm_token": preview["confirm_token"]}
    assert page.request.fetch(f"/api/v1{route}", params=params, **options).ok


def item_ids(queue):
    items = queue.api.read(f"/review/queues/{queue.id}/items")["items"]
    return {int(each["subject_ref"], 16): each["item_id"] for each in items}


def in_database(queue):
    found = {}
    for row in queue.stored():
        label = {"answers": {}, "note": row["comment"], "cannot_tell": row["cannot_tell"]}
        answers = found.setdefault(int(row["subject_ref"], 16), label)["answers"]
        if row["text"] or row["label"] or row["numeric_value"] is not None:
            answers[row["metric_name"]] = row["text"] or row["label"] or f"{row['numeric_value']:g}"
    return found


def act(page, model, dice):
    """Does one thing at random, to the page and to the model."""
    if model.box:
        possible = {"type": 2, "Escape": 3, "Enter": 4, "reload": 1}
    else:
        possible = {"type": 2, "Enter": 3, "reload": 1, "b": 3, "c": 1, "s": 2 if model.earlier else 1}
        possible |= {"q": 0.5, "n": 0.5, "stray": 1, "u": 2 if model.history else 0}
        possible |= {"choose": 6 if model.question.choices else 0}
    (what,) = dice.choices(list(possible), list(possible.values()))
    if what == "type":
        text = dice.choice(SENTENCES)
        page.keyboard.type(text)
        model.type(text)
    elif what == "choose":
        choices = model.question.choices[:10]
        value = dice.choice(choices)
        typed = value if model.question.kind == "scale" else str(choices.index(value) + 1)
        typed = dice.choice([typed, value[0]]) if model.question.kind == "pass_fail" else typed
        page.keyboard.type(typed)
        model.choose(value)
        if len(model.questions) == 1 and typed.isdigit():
            model.save()
    elif what == "reload":
        page.reload()
        model.reload()
    elif what == "stray":
        for key in dice.choice(
            [("c", "Escape"), ("u", "Backspace"), ("Alt+c",), ("Control+1",), ("Meta+u",)]
        ):
            page.keyboard.press(key)
    elif what in "cu" or (what == "s" and not model.earlier):
        page.keyboard.type(f"{what}\n")
        {"c": model.cannot_tell, "u": model.undo, "s": model.skip}[what]()
    else:
        page.keyboard.press(what)
        if what in ("Escape", "n"):
            model.box = "note" if what == "n" else None
        else:
            {"Enter": model.enter, "b": model.back, "s": model.forward, "q": model.next_question}[what]()
    return what


@pytest.mark.parametrize("rubric", ["one", "text_last", "text_between", "text_first"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("DESK_SEEDS", "1"))))
def test_random_keys_store_what_the_model_says(api, page, rubric, seed):
    queue, model = Queue(api, range(1, 41), rubric), DeskModel(RUBRICS[rubric])
    dice, done = random.Random(f"{rubric} {seed}"), ""
    open_desk(page, queue)
    for _ in range(45):
        seen = screen(page)
        # After a reload too, the server may hand out other new items.
        may_be_new = model.new is None or ("reload" in done and " u" in done)
        if may_be_new and not model.earlier and seen["item"] != model.new:
            assert seen["item"] not in model.history, done
            model.new = seen["item"]
            model.arrive()
        unsaved = any(draft != model.saved.get(item, BLANK) for item, draft in model.drafts.items())
        assert (seen.pop("saving") == "All saved") == (not unsaved), done
        assert seen == {
            "item": model.item,
            "answers": [model.shown["answers"].get(each.metric_name, "") for each in model.questions],
            "note": model.shown["note"],
            "cannot_tell": model.shown["cannot_tell"],
            "marked": model.marked,
            "typing": bool(model.box),
            "draft": model.is_draft,
        }, done
        assert in_database(queue) == model.saved, done
        done += f" {act(page, model, dice)}"
        pause(page)
    assert queue.stored(history=True), done


def test_no_letters_at_any_pace_send_anything_and_no_event_changes_the_state_before_it(api, page):
    """Straight on the transition function, which is quick enough for thousands of words."""
    page.goto(Queue(api).url)
    dice = random.Random(1)
    texts = ["".join(dice.choices("bcfjknopqstux" * 3 + "aeF. ", k=8)) for _ in range(400)]
    texts += [f"{each}\n" for each in (*SENTENCES, "pop", "us", "so", "of", "12 refunds", "2nd\n\ntry")]
    outcomes = page.evaluate(
        """async (texts) => {
          const folder = document.querySelector("script[type=module]").src;
          const { initial } = await import(new URL("state.js", folder));
          const { transition } = await import(new URL("transition.js", folder));
          const freeze = (value) =>
            value instanceof Object && Object.values(Object.freeze(value)).forEach(freeze);
          const items = [{ id: "b" }, { id: "c" }];
          const reply = { items, stored: {}, history: ["a"], held: ["b", "c"], done: 1 };
          const setup = JSON.parse(document.getElementById("setup").textContent);
          const empty = initial(setup, { drafts: {}, outbox: [], loose: "", keysOn: true });
          const start = transition(empty, { type: "received", request: {}, reply, now: 0, box: null });
          const sent = (text, gap) => {
            let [state, box, now] = [start, null, 1000];
            for (const typed of [...text, "Shift", "Shift"]) {
              freeze(state);
              const key = typed === "\\n" ? "Enter" : typed;
              const shift = /[A-Z]/.test(typed);
              state = transition(state, { type: "key", key, shift, box, now, entries: [] });
              const { focus = box } = state.effects;
              box = focus === "item" ? null : focus;
              state = transition(state, { type: "tick", box, now: (now += gap) });
            }
            return state.outbox.map(({ action }) => action);
          };
          const gaps = (text) => (text.includes("\\n") ? [20, 400] : [20, 700, 5000]);
          const wrong = texts.filter((text) => gaps(text).some((gap) => sent(text, gap).length));
          return [wrong, ...["1", "f\\n", "c\\n", "s\\n", "u\\n"].map((text) => sent(text, 400))];
        }""",
        texts,
    )
    assert outcomes == [[], ["submit"], ["submit"], ["submit"], ["skip"], ["undo"]]


def test_words_after_the_last_choice_go_into_the_text_question_and_survive_cannot_tell_and_undo(api, page):
    queue = Queue(api, rubric="text_last")
    open_desk(page, queue)
    words(page, "p1correct fix")
    keys(page, "Escape", "n")
    words(page, "one line\nso two\n\n2 more")
    assert queue.stored(history=True) == []
    keys(page, "Enter", "c", "Enter")
    written = {"answers": {"why": "correct fix"}, "note": "one line\nso two\n\n2 more", "cannot_tell": True}
    assert in_database(queue) == {1: written}
    words(page, "unsafe advice")
    assert in_database(queue) == {1: written}
    page.get_by_role("button", name="Undo").click()
    pause(page)
    assert in_database(queue) == {}
    expect(page.locator("#drafts")).to_contain_text("Note: unsafe advice")
    # As in another browser.
    page.evaluate("localStorage.clear()")
    reload(page)
    assert (screen(page)["answers"], screen(page)["note"]) == (["", "", "correct fix"], written["note"])


def test_an_edit_of_an_earlier_item_is_a_draft_until_it_is_saved(api, page):
    queue = Queue(api)
    open_desk(page, queue)
    for key in ("1", "b", "f", "s"):
        keys(page, key)
    reload(page)
    expect(page.locator("#saving")).to_have_text("1 draft not saved")
    page.get_by_role("button", name="Open").click()
    pause(page)
    expect(page.locator("#draft")).to_contain_text("Draft, not saved Your label: pass.")
    assert (screen(page)["answers"], said(queue.stored())) == (["fail"], [(1, "pass")])
    page.get_by_role("button", name="Discard").click()
    assert (screen(page)["answers"], screen(page)["saving"]) == (["pass"], "All saved")
    keys(page, "s")
    write_as(page, "POST", f"/review/items/{item_ids(queue)[1]}/judgments", {"answers": {"good": "fail"}})
    keys(page, "b")
    assert (screen(page)["answers"], screen(page)["saving"]) == (["fail"], "All saved")


def test_held_keys_an_input_method_and_a_clicked_button_fire_nothing(api, page):
    queue = Queue(api, rubric="text_last")
    open_desk(page, queue)
    for key in ("1", "2", "Enter"):
        for _ in range(3):
            page.keyboard.down(key)
            pause(page)
        page.keyboard.up(key)
    assert in_database(queue) == {1: BLANK | {"answers": {"good": "pass", "tone": "curt"}}}
    assert screen(page)["answers"] == ["", "", ""]

    browser = page.context.new_cdp_session(page)
    composing = {"type": "rawKeyDown", "windowsVirtualKeyCode": 229}
    browser.send("Input.dispatchKeyEvent", composing | {"key": "c"})
    browser.send("Input.imeSetComposition", {"text": "ち", "selectionStart": 1, "selectionEnd": 1})
    browser.send("Input.dispatchKeyEvent", composing | {"key": "Enter"})
    browser.send("Input.insertText", {"text": "違う"})
    assert (screen(page)["note"], screen(page)["typing"]) == ("違う", True)

    page.get_by_role("button", name="Skip").click()
    pause(page)
    words(page, " so unsure")
    assert (screen(page)["item"], screen(page)["note"]) == (3, "so unsure")
    assert len(queue.stored(history=True)) == 2


def test_words_typed_while_an_item_loads_reach_its_note(api, page):
    queue, waiting = Queue(api), []
    open_desk(page, queue)
    page.route("**/review/*", lambda route: waiting.append(route))
    for _ in range(2):
        page.keyboard.press("1")
        page.clock.run_for(1200)
    expect(page.locator("#item")).to_have_text("Loading…")
    page.keyboard.type("unsafe ad")
    expect(page.locator("#loose")).to_have_value("unsafe ad")
    # Which lets the waiting request go.
    page.unroute("**/review/*")
    pause(page)
    words(page, "vice")
    assert (screen(page)["item"], screen(page)["note"]) == (3, "unsafe advice")
    assert said(queue.stored(history=True)) == [(1, "pass"), (2, "pass")]


def test_an_adjudicator_decides_only_by_confirming(api, page, page_of):
    queue = Queue(api, [1], reviewers_per_item=2, reviewers=[ADMIN, FIRST])
    for reviewer, answer in ((page, "pass"), (page_of(FIRST), "fail")):
        write_as(
            reviewer, "POST", f"/review/items/{item_ids(queue)[1]}/judgments", {"answers": {"good": answer}}
        )
    open_desk(page, queue, "adjudicate")
    for text in ("correct fix\n\n", "\n", "1\n\n\n\n", " ", "c\nso be it\n", "2\n"):
        words(page, text)
    assert len(queue.stored()) == 2
    expect(page.get_by_role("dialog")).to_contain_text("Was it good? fail Note: correct fix so be it")
    keys(page, "Control+Enter")
    assert [each["label"] for each in queue.stored() if each["task"] == "adjudicate"] == ["fail"]


def test_back_goes_past_an_erased_item(api, page):
    queue = Queue(api, (41, 42, 43))
    open_desk(page, queue)
    keys(page, "2")
    keys(page, "1")
    api.write("/erasures/run", {"run_id": run_id(42), "reason": "Asked for"})
    keys(page, "b")
    expect(page.locator("#item")).to_contain_text("This item was erased")
    expect(page.get_by_role("button", name="Undo")).to_be_disabled()
    keys(page, "b")
    assert (screen(page)["item"], screen(page)["answers"]) == (41, ["fail"])


def test_someone_who_may_no_longer_review_is_told_so_and_keeps_their_text(api, page, page_of):
    queue, reviewer = Queue(api, reviewers=[SECOND]), page_of(SECOND)
    change, member = f"/review/queues/{queue.id}", {"email": SECOND}
    open_desk(reviewer, queue)
    words(reviewer, "worth keeping\n")

    def is_told(why):
        keys(reviewer, "1")
        expect(reviewer.get_by_role("alert")).to_contain_text(why)
        expect(reviewer.locator("#saving")).to_have_text("1 not saved")
        expect(reviewer.locator("#drafts")).to_contain_text("Was it good? pass Note: worth keeping")
        expect(reviewer.get_by_role("button", name="Pass")).to_be_disabled()

    def goes_on():
        reviewer.get_by_role("button", name="Try now").click()
        expect(note(reviewer)).to_have_value("worth keeping")
        pause(reviewer)

    api.write(change, {"reviewers": [FIRST]}, "PUT")
    is_told("You are not among this queue's reviewers")
    asked = []
    reviewer.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    assert (reviewer.reload().status, asked) == (403, ["beforeunload"])
    is_told("You are not among this queue's reviewers")
    api.write(change, {"reviewers": [SECOND]}, "PUT")
    goes_on()
    write_as(page, "PUT", "/members", member | {"role": "viewer"})
    is_told("You are now a viewer in this project")
    write_as(page, "PUT", "/members", member | {"role": "reviewer"})
    goes_on()
    write_as(page, "POST", "/members/remove", member)
    is_told("You are no longer a member of this project")
    assert queue.stored(history=True) == []
    assert all("status of 40" in problem for problem in reviewer.problems)
    reviewer.problems.clear()


def test_digits_stay_answers_when_words_follow_at_once_and_a_second_digit_mends_a_slip(api, page):
    queue = Queue(api, (1, 2))
    open_desk(page, queue)
    first = screen(page)["item"]
    keys(page, "1", "2")
    assert said(queue.labels(page)) == [(first, "fail")]
    words(page, "t1rude reply")
    assert (screen(page)["note"], page.locator("[data-do=tag][aria-pressed=true]").count()) == (
        "rude reply",
        1,
    )


def test_a_text_over_the_limit_is_kept_whole_and_not_saved(api, page):
    queue = Queue(api, (41,))
    open_desk(page, queue)
    keys(page, "n")
    page.keyboard.insert_text("x" * 10_001)
    keys(page, "Escape")
    keys(page, "1")
    expect(page.get_by_text("A text has 10,001 characters")).to_be_visible()
    assert (len(screen(page)["note"]), queue.stored()) == (10_001, [])


def test_a_label_from_another_device_is_not_replaced_unseen_and_a_draft_keeps_its_item(api, page):
    queue = Queue(api, (41,), "text_last")
    open_desk(page, queue)
    keys(page, "2", "1")
    words(page, "typed here")
    other = page.context.new_page()
    other.goto(queue.url)
    expect(other.get_by_role("textbox", name="Why?")).to_have_value("typed here")
    left = "() => { let left = false; navigator.sendBeacon = () => (left = true); "
    assert not other.evaluate(left + "dispatchEvent(new Event('pagehide')); return left; }")
    other.close()

    answers = {"good": "pass", "tone": "warm", "why": "typed there"}
    write_as(page, "POST", f"/review/items/{item_ids(queue)[41]}/judgments", {"answers": answers})
    keys(page, "Enter")
    keys(page, "Enter")
    expect(page.get_by_text("You have labelled this item elsewhere")).to_be_visible()
    assert in_database(queue)[41]["answers"] == answers
    keys(page, "b")
    assert (screen(page)["answers"], screen(page)["draft"]) == (["fail", "warm", "typed here"], True)
    assert all("409" in problem for problem in page.problems)
    page.problems.clear()
