"""Queues for the review page's tests, and ways to read the page. The labels are scripted keystrokes."""

import re

from playwright.sync_api import expect

from tests.portal.traces.spans import as_json, request, run_id, turn
from tests.support.remote import Remote

FIRST, SECOND = "first@example.com", "second@example.com"
GOOD = {"metric_name": "good", "text": "Was it good?"}
TONE = {"metric_name": "tone", "text": "Tone?", "kind": "category", "options": ["warm", "curt"]}
WHY = {"metric_name": "why", "text": "Why?", "kind": "text"}
EFFORT = {"metric_name": "effort", "text": "Effort?", "kind": "scale", "low": 0, "high": 3}
RUBRICS = {
    "one": [GOOD],
    "several": [GOOD, TONE, EFFORT, WHY | {"optional": True}],
    "text_last": [GOOD, TONE, WHY | {"optional": True}],
    "text_between": [TONE, WHY, GOOD],
    "text_first": [
        WHY,
        {"metric_name": "likely", "text": "How likely?", "kind": "scale", "low": 0, "high": 10},
        {"metric_name": "mood", "text": "Mood?", "kind": "scale", "low": -2, "high": 2},
    ],
}

expect.set_options(timeout=30_000)


def prepare(served, runs, *more_spans):
    spans = [each for number in range(1, runs + 1) for each in turn(number, f"Question {number}", at=-number)]
    (served.folder / "traces.json").write_bytes(as_json(request(*spans, *more_spans)))
    served.json("traces", "upload", "traces.json")
    served.administer(*(f"create-user {each} --project support --role reviewer" for each in (FIRST, SECOND)))
    remote = Remote(served)
    for name, questions in RUBRICS.items():
        remote.write("/review/rubrics", {"rubric_id": name, "name": name, "questions": questions})
    return remote


class Queue:
    def __init__(self, api, runs=(1, 2, 3), rubric="one", **more):
        fill = {"filter": {"run_ids": [run_id(number) for number in runs]}}
        body = {"name": "Tests", "rubric": {"rubric_id": rubric, "version": 1}, "fill": fill, **more}
        self.api, self.id = api, api.write("/review/queues", body)["queue_id"]
        self.url = f"/p/support/queues/{self.id}/review/"

    def stored(self, **query):
        listed = self.api.read("/evaluation/annotations", queue_id=self.id, limit=100, **query)
        return listed["annotations"][::-1]

    def labels(self, page, **query):
        expect(page.locator("#saving")).to_have_text("All saved")
        return self.stored(**query)


def number_on(page):
    """Waits until the item on screen takes an answer."""
    page.wait_for_selector("#item[data-ready]")
    # Not inner_text, which leaves out entries until they are first painted.
    return int(re.search(r"Question (\d+)", page.text_content("#item"))[1])


def press(page, *keys):
    page.wait_for_selector("#item[data-ready]")
    for key in keys:
        page.keyboard.press(key)


def said(labels):
    return [(int(each["subject_ref"], 16), each["label"]) for each in labels]


def stop_clock(page):
    """From here on, the page's time passes only in `pause`, however busy the machine is."""
    page.clock.install(time=0)
    page.clock.pause_at(3600)


def pause(page):
    """Long enough to end a burst of keys. Waits for the server before and after."""
    for milliseconds in (600, 600, 0):
        expect(page.locator("#saving")).to_have_text(re.compile("^[^…]+$"))
        page.clock.run_for(milliseconds)


def keys(page, *pressed):
    """Quickly one after another, and then a pause."""
    for key in pressed:
        page.keyboard.press(key)
    pause(page)


def words(page, text):
    page.keyboard.type(text)
    pause(page)
