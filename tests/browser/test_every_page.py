"""Follows every link of a project that holds markup, very long words and right-to-left text."""

import json
import re
from urllib.parse import urlsplit

import pytest
from axe_playwright_python.sync_playwright import Axe
from django.urls import resolve
from playwright.sync_api import expect

from portal.core.pages.registry import PAGES
from tests.support.judging import RULE_ID
from tests.support.portal import eventually
from tests.traces.spans import agent, as_json, asks, feedback, model, request, run_id, tool

MARKUP = "<img src=/from-a-trace.png onerror=alert(1)><script>alert(1)</script>![x](/from-a-trace.png)"
AWKWARD = f"{MARKUP} مرحبا بالعالم 打印机 {'W' * 300}"
PICTURE = {
    "role": "user",
    "contents.0.message_content.type": "text",
    "contents.0.message_content.text": AWKWARD,
    "contents.1.message_content.type": "image",
    "contents.1.message_content.image.image.url": "http://127.0.0.1/from-a-trace.png",
}


def write(portal, *command):
    token = portal.json(*command)["structuredContent"]["preview"]["confirm_token"]
    return portal.json(*command, "--confirm-token", token)


@pytest.fixture(scope="module", autouse=True)
def awkward_project(served):
    spans = request(
        agent(1, AWKWARD, AWKWARD, session=AWKWARD[:150], user=AWKWARD, attributes={AWKWARD: AWKWARD}),
        model(2, [("system", AWKWARD), PICTURE], asks((AWKWARD, {AWKWARD: AWKWARD}, "c")), parent=1),
        tool(3, AWKWARD, {AWKWARD: AWKWARD}, AWKWARD, call_id="c", parent=1, error=AWKWARD),
        feedback(4, label=AWKWARD, score=0.0, parent=1),
    )
    (served.folder / "traces.json").write_bytes(as_json(spans))
    served.json("traces", "upload", "traces.json")
    for value in (AWKWARD, "No"):
        config = json.dumps({"assertions": [{"field": "run.output", "op": "not_contains", "value": value}]})
        names = "--evaluator-id", "odd", "--display-name", AWKWARD[-120:], "--description", AWKWARD
        write(
            served,
            "evals",
            "evaluators",
            "create",
            *names,
            "--kind",
            "deterministic",
            "--config-json",
            config,
        )
    write(served, "evals", "backfills", "create", "--evaluator-id", "odd", "--version", "1")
    rule = (
        "--rule-id",
        RULE_ID,
        "--evaluator-id",
        "odd",
        "--version",
        "2",
        "--sampling-rate",
        "1",
        "--q",
        AWKWARD,
    )
    write(served, "evals", "rules", "set", *rule)
    eventually(lambda: served.json("evals", "results")["results"])


def links(page):
    found = page.eval_on_selector_all("main a[href], header a[href]", "all => all.map(a => a.href)")
    return [url for url in found if isinstance(url, str)]


def kind_of(url):
    parts = urlsplit(url)
    return resolve(parts.path).url_name, *re.findall(r"\b(?:view|kind)=\w+", parts.query)


def check(page):
    page.eval_on_selector_all("main details", "all => all.forEach(each => each.open = true)")
    assert page.locator("main :is(img:not(.qr), script:not([type]))").count() == 0, page.url
    for scheme, width in (("light", 1280), ("dark", 360)):
        page.emulate_media(color_scheme=scheme)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width, page.url
        found = Axe().run(page).response["violations"]
        serious = [
            (each["id"], each["nodes"][0]["html"])
            for each in found
            if each["impact"] in ("serious", "critical")
        ]
        assert serious == [], page.url


def test_every_page_fits_a_phone_and_has_no_serious_accessibility_fault(page):
    page.goto("/p/support/settings/people/invite/")
    page.get_by_label("Email address").fill(f"{'w' * 60}@example.com")
    for button in ("Preview", "Create the link"):
        page.get_by_role("button", name=button).click()
        check(page)
    waiting, seen = links(page), set()
    while waiting:
        url = waiting.pop(0)
        # The only admin cannot be removed, which is a refusal and not a page.
        if kind_of(url) not in seen and kind_of(url) != ("remove_member",):
            seen.add(kind_of(url))
            assert page.goto(url.partition("#")[0]).ok, url
            check(page)
            waiting += links(page)
    assert {each.name for each in PAGES} - {kind[0] for kind in seen} == {"remove_member", "cancel_backfill"}


def test_recorded_text_stays_text_and_its_images_are_not_fetched(page):
    requested = []
    page.on("request", lambda each: requested.append(each.url))
    page.goto(f"/p/support/runs/{run_id()}/", wait_until="networkidle")
    expect(page.locator(".message.user .text")).to_have_text(AWKWARD)
    expect(page.locator(".message.user")).to_contain_text("Image, not shown")
    assert requested and not [url for url in requested if "from-a-trace" in url]


def test_the_api_s_docs_work_under_the_content_security_policy(page):
    page.goto("/api/v1/docs")
    page.get_by_text("Count the stored runs").click()
    expect(page.get_by_role("button", name="Try it out")).to_be_visible()
