"""Follows every link of a project that holds markup, very long words and right-to-left text."""

import json
import re
from urllib.parse import urlsplit

import pytest
from django.urls import resolve
from playwright.sync_api import expect

from portal.core.pages.routes import PAGES
from tests.browser.checks import check
from tests.portal.traces.spans import agent, as_json, asks, feedback, model, request, run_id, tool
from tests.support.examples.suites import local_run, local_trial, task_scene
from tests.support.judge_setup import RULE_ID
from tests.support.portal import eventually
from tests.support.remote import Remote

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
    questions = [
        {
            "metric_name": AWKWARD[-120:],
            "text": AWKWARD,
            "kind": "category",
            "options": [AWKWARD[:120], AWKWARD[-120:]],
        }
    ]
    rubric = {
        "rubric_id": "odd",
        "name": AWKWARD[-120:],
        "instructions": AWKWARD,
        "questions": questions,
        "failure_tags": [AWKWARD[-120:]],
    }
    api = Remote(served)
    never = {"kind": "write", "must": "never", "tool": AWKWARD[:200], "tests": [AWKWARD[-200:]]}
    scored = {"kind": "threshold", "metric": "evaluator:odd@1", "at_least": 1}
    api.write("/evaluation/gates", {"gate_id": "odd", "name": AWKWARD[-120:], "conditions": [scored, never]})
    api.write("/evaluation/gates/odd/decisions", {"candidate": {"production": {}}, "release": AWKWARD[:120]})
    api.write("/review/rubrics", rubric)
    api.write(
        "/review/queues",
        {"name": AWKWARD[-120:], "rubric": {"rubric_id": "odd", "version": 1}, "blind": False, "fill": {}},
    )
    add_cases_and_an_experiment(api)
    add_a_suite_and_a_replay(api)
    add_an_erasure(served, api)


def add_cases_and_an_experiment(api):
    dataset = "/evaluation/datasets/odd"
    api.write(f"{dataset}/cases", {"filter": {"run_ids": [run_id()]}})
    for case_id in (AWKWARD[:120], AWKWARD[-120:]):
        api.write(f"{dataset}/versions", {})
        case = {"case_id": case_id, "input": AWKWARD, "expected_output": AWKWARD}
        api.write(f"{dataset}/import", {"content": json.dumps(case)})
    runs = [{"case_id": AWKWARD[:120], "run_id": run_id()}]
    experiment = {
        "experiment_id": "odd",
        "dataset": {"dataset_id": "odd", "version": 2},
        "variants": [{"name": name, "runs": runs} for name in (AWKWARD[:120], AWKWARD[-120:])],
        "evaluators": [{"evaluator_id": "odd", "version": 1}],
    }
    api.write("/evaluation/experiments", experiment)


def add_a_suite_and_a_replay(api):
    api.write("/replays/suites", {"suite_id": "odd", "scenes": {"help": task_scene(AWKWARD)}})
    replay_id = api.write("/replay-uploads", local_run(name=AWKWARD[-120:], agent=AWKWARD))["replay_id"]
    trials = [local_trial(1), local_trial(2, [(AWKWARD[:200], {AWKWARD: AWKWARD})])]
    api.write(f"/replay-uploads/{replay_id}/trials", {"trials": trials})


def add_an_erasure(served, api):
    (served.folder / "erased.json").write_bytes(as_json(request(agent(1, "Forget me", "Yes", trace=9))))
    served.json("traces", "upload", "erased.json")
    api.write("/erasures/run", {"run_id": run_id(9), "reason": AWKWARD[:200]})


def links(page):
    found = page.eval_on_selector_all("main a[href], header a[href]", "all => all.map(a => a.href)")
    return [
        url
        for url in found
        if isinstance(url, str) and "/export/" not in url and "/accounts/login" not in url
    ]


def kind_of(url):
    parts = urlsplit(url)
    return resolve(parts.path).url_name, *re.findall(r"\b(?:view|kind)=\w+", parts.query)


def test_every_page_fits_a_phone_and_has_no_serious_accessibility_fault(page, subtests):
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
            if kind_of(url) == ("review",):
                page.wait_for_selector("#item[data-ready]")
            with subtests.test(url=url):
                check(page)
            waiting += links(page)
    assert {each.name for each in PAGES} - {kind[0] for kind in seen} == {
        "remove_member",
        "revoke_agent",
        "add_reviewed_cases",
        "cancel_backfill",
        "retry_backfill",
        "settle_attempts",
        "cancel_experiment",
        "cancel_replay",
        "export_dataset",
        "export_gate_decision",
        "export_labels",
    }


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
