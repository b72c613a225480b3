import base64
import json

import pytest
import zstandard

from replays.engine import compression
from replays.engine.scenes.bundles import MAX_SCENES
from replays.models import Suite
from tests.support.examples.suites import task_scene
from tests.support.pages import words
from tests.support.team import refusal

ROUTE = "/replays/suites"
SCENE = task_scene()


def suite(**scenes):
    return {"suite_id": "support", "scenes": scenes}


def test_only_other_content_makes_a_version(team):
    sent = [team.api.write(ROUTE, suite(first=task_scene(task))) for task in ("One", "One", "Two", "One")]
    assert [(each["version"], each["created"]) for each in sent] == [
        (1, True),
        (1, False),
        (2, True),
        (1, False),
    ]
    assert team.api.read(f"{ROUTE}/files", suite_id="support")["scenes"] == {"first": task_scene("Two")}
    assert refusal(team.api.get(f"{ROUTE}/files", suite_id="support", version=3)) == (404, "not_found")


@pytest.mark.parametrize(
    ("scenes", "code"),
    [
        *(
            ({name: SCENE}, "unsafe_path")
            for name in ("..", "../up", "/tmp/x", "a\\b", ".hidden", "NUL", "é" * 101)
        ),
        ({"a": SCENE, "A": SCENE}, "unsafe_path"),
        ({"a": SCENE | {"../tools.json": ""}}, "unsafe_path"),
        ({"a": {"scene.yaml": SCENE["scene.yaml"]}}, "scene_invalid"),
        ({"a": task_scene(None)}, "scene_invalid"),
        ({"a": task_scene(version=2)}, "version_too_new"),
        ({"a": SCENE | {"observations.jsonl": "{"}}, "file_damaged"),
        (
            {
                "a": SCENE
                | {
                    "observations.jsonl": json.dumps(
                        dict.fromkeys(["version", "arguments", "result", "error"], 1) | {"tool": []}
                    )
                }
            },
            "file_damaged",
        ),
        ({"a": SCENE | {"production.jsonl": '{"version": 1, "kind": "run"}'}}, "file_damaged"),
        ({"a": SCENE | {"production.json": '{"version": 1, "checks": [1]}'}}, "file_damaged"),
        ({"a": SCENE | {"provenance.json": '{"version": 1, "trace_ids": 5}'}}, "file_damaged"),
        ({"a": SCENE | {"production.jsonl": '{"version": 1, "repeats": 2000000}'}}, "too_large"),
        ({"a": task_scene("long " * 60_000)}, "too_large"),
        ({f"s{number}": {} for number in range(MAX_SCENES + 1)}, "too_large"),
    ],
)
def test_scenes_that_could_not_be_replayed_are_refused(team, scenes, code):
    assert refusal(team.api.send(ROUTE, suite(**scenes)))[1] == code


def test_a_mistake_names_the_senders_file_and_a_doubt_is_a_warning(team):
    message = team.api.send(ROUTE, suite(a=task_scene(checks=[]))).json()["error"]["message"]
    assert message.startswith("scenes/from-traces/a/scene.yaml:3: checks: must not be empty")
    doubtful = task_scene(tools=[{"name": "send_refunds", "effect": "write"}])
    assert "send_refund" in team.api.preview(ROUTE, suite(a=doubtful))["details"]["warnings"][0]


def test_a_token_does_not_carry_other_scenes_past_the_check(team):
    token = team.api.preview(ROUTE, suite(a=SCENE))["confirm_token"]
    assert team.api.send(ROUTE, suite(a=task_scene(checks=[])), token=token).status_code == 409
    assert not Suite.of(team.project).exists()


def test_what_is_packed_is_checked_like_the_rest(team, monkeypatch):
    def send(plain):
        body = {"packed": base64.b64encode(zstandard.compress(plain.encode())).decode()}
        return team.api.send(ROUTE, body).status_code

    whole = json.dumps(suite(a=SCENE))
    bad = [json.dumps(suite(a=SCENE) | {"tool": 1}), json.dumps(suite(a=SCENE) | {"tools": "\0"}), "[]", "{"]
    assert [send(plain) for plain in (whole, *bad)] == [200, 400, 400, 400, 400]
    assert {team.api.send(ROUTE, {"packed": given}).status_code for given in ("é", "AAAA", 5)} == {400}
    monkeypatch.setattr(compression, "MAX_UNPACKED_BYTES", len(whole) - 1)
    assert send(whole) == 400


def test_the_page_shows_scenes_by_name_as_text(team):
    assert "No suites yet" in words(team.browser().get("/p/support/suites/"))
    checks = [{"name": "polite", "judge": "It says <b>please</b>."}]
    receipt = team.api.write(
        ROUTE, suite(b=task_scene("<script>Second"), a=task_scene("First", checks=checks))
    )
    page = team.browser("viewer").get(receipt["proof_url"])
    text = words(page)
    assert text.index("It says <b>please</b>.") < text.index("<script>Second") < text.index("send_refund")
    assert "replayproof pull support --version 1" in text
    assert "<script>Second" not in page.text
