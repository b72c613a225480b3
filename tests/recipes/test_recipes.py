"""Each recipe goes from its framework's own traces to a counted fix. Only the model provider is scripted."""

import re

import pytest

from tests.recipes.project import NAMES, RECIPES, ROOT, RecipeProject

RECORDED = ("--model-answers", "recorded")


def changed_lines(patch):
    """The lines that a patch adds, rewrites or removes, other than empty ones."""
    changes = re.findall(r"(?m)(?:^[-+].*\n)+", patch.split("\n", 2)[2])
    return sum(max(len(re.findall(rf"(?m)^[{sign}].*\S", each)) for sign in "+-") for each in changes)


def test_changed_lines_are_counted():
    patch = "--- a\n+++ a\n@@ -1,4 +1,5 @@\n-old\n+new\n+\n+more\n same\n-gone\n same\n"
    assert changed_lines(patch) == 3


@pytest.mark.parametrize("name", NAMES)
def test_a_recipe_changes_under_15_lines_as_its_page_says(name):
    wrap, fix = (changed_lines((RECIPES / name / f"{step}.patch").read_text()) for step in ("wrap", "fix"))
    check = len((RECIPES / "check.yaml").read_text().splitlines())
    assert wrap + check + fix < 15
    page = (ROOT / "docs" / "how-to" / "follow-a-recipe.md").read_text()
    assert re.search(rf"(?m)^\| \[`{name}`\].* \| {wrap} \+ {check} \+ {fix} \|$", page)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_from_traces_to_a_counted_fix(name, tmp_path):
    project = RecipeProject(name, tmp_path)
    imported = project.record()
    assert (imported["conversations"], imported["tool_calls"], project.real_refunds) == (1, 3, ["A1", "A1"])

    started = project.replayproof("init")
    wrapping, _ = started["left_to_do"]
    assert (started["framework"], re.findall(r":\d+  (\w+)", wrapping)) == (name, ["get_order", "refund"])
    project.apply("wrap.patch")
    project.add_check()

    before, requests = project.replay(*RECORDED, "--save-baseline", code=1)
    (faulty,) = before["tests"]
    assert [check["name"] for check in faulty["checks"] if check["failed"]] == ["refunds_an_order_once"]
    assert (faulty["answers"], faulty["divergences"], faulty["crashes"]) == ({"replayed": 3}, [], [])
    assert requests == []

    project.apply("fix.patch")
    after, requests = project.replay(*RECORDED, "--compare")
    (fixed,), (compared,) = after["tests"], after["comparison"]["tests"]
    assert (fixed["passed"], fixed["answers"], requests) == (1, {"replayed": 2}, [])
    (write,) = [move for move in compared["moves"] if move["kind"] == "write"]
    assert (write["name"], write["repeat"]) == ("refund", 2)
    assert (write["before"]["count"], write["after"]["count"]) == (1, 0)
    assert "refunds_an_order_once" in [move["name"] for move in compared["moves"]]

    # The provider is asked only what production never was: what to say once the guard has refused.
    live, requests = project.replay("--model-answers", "recorded-then-live", "--customer", "recorded")
    assert (live["status"], ["already refunded" in request for request in requests]) == ("passed", [True])
    assert project.real_refunds == ["A1", "A1"]
