"""The list of replays, the form, a replay's page and the comparison."""

import re

from django.db import connection
from django.test.utils import CaptureQueriesContext

from replays.models import AnnouncedAgent, Replay, Trial
from tests.portal.traces.spans import turn
from tests.support.examples.suites import task_scene
from tests.support.pages import as_shown, confirmed, link, words
from tests.support.requests import rule
from tests.support.trials import stored_replay

ROOT = "/p/support/replays/"
RESET, TICKET = ("reset_password", {"user": "richard"}), ("open_ticket", {"title": "<b>Locked</b>"})


def upload(team, task="Is it in?"):
    team.do("upload_suite", suite_id="desk", scenes={"first": task_scene(task), "second": task_scene()})


def comparison(replay, baseline=None):
    against = f"&baseline_replay_id={baseline.replay_id}" if baseline else ""
    return f"{ROOT}compare/?replay_id={replay.replay_id}{against}"


def test_empty_pages_say_what_fills_them(team):
    assert "replayproof run" in words(team.browser().get(ROOT))
    said = words(team.browser().get(f"{ROOT}new/"))
    assert "nothing to replay yet" in said
    assert "agents.yaml" in said
    assert "projects: [support]" in said


def test_the_form_starts_the_linked_version_and_the_page_follows_it_until_it_is_stopped(team):
    upload(team)
    upload(team, "Changed")
    AnnouncedAgent.across_projects.create(project=team.project, name="bot", machine="elsewhere")
    browser, address = team.browser(), f"{ROOT}new/?suite_id=desk&version=1"
    shown = browser.get(address)
    assert "agents.yaml" not in words(shown)
    team.do("create_evaluator", **rule())
    form = as_shown(shown.context["form"]) | {"trials": 2, "evaluators": ["says_yes@1"]}
    assert "2 times each: 4 trials" in words(browser.post(address, form))
    assert not Replay.of(team.project).exists()

    address = confirmed(browser, address, form)["Location"]
    started = Replay.of(team.project).get()
    assert (started.suite.version, started.agent, started.model_answers) == (1, "bot", "recorded")
    assert len(started.checks) == 1
    page = browser.get(address)
    assert "0 of 4 trials" in words(page)
    assert "hx-trigger" in page.text
    assert page.text.count('aria-label="Trial 2: not finished"') == 2

    confirmed(browser, link(page, "Stop"))
    page = browser.get(address)
    assert "The replay was cancelled" in words(page)
    assert "hx-trigger" not in page.text
    assert page.text.count('aria-label="Trial 2: not run"') == 2


def test_a_sandbox_ignores_the_fields_that_it_hides(team):
    upload(team)
    form = {
        "suite": "suite_id:desk:1",
        "agent": "",
        "trials": 5,
        "model_answers": "live",
        "customer": "model",
    }
    confirmed(team.browser(), f"{ROOT}new/", form)
    assert (Replay.of(team.project).get().kind, Trial.of(team.project).count()) == ("sandbox", 2)


def test_bad_input_keeps_the_form_and_starts_nothing(team):
    upload(team)
    AnnouncedAgent.across_projects.create(project=team.project, name="bot", machine="elsewhere")
    browser = team.browser()
    form = {"suite": "suite_id:desk:1", "agent": "bot", "model_answers": "live", "name": "Kept"}
    for wrong, error in (
        ({"agent": "rm -rf"}, "Select a valid choice"),
        ({"trials": 0}, "greater than or equal to 1"),
        ({"customer": "model"}, "No model can play the customer"),
    ):
        answer = browser.post(f"{ROOT}new/", form | wrong)
        assert error in words(answer)
        assert answer.context["form"].errors.keys() == wrong.keys()
        assert 'value="Kept"' in answer.text
    assert "Did you mean" in words(browser.get(f"{ROOT}new/?suite_id=desks"), 404)
    assert not Replay.of(team.project).exists()


def test_each_cell_opens_its_trial_and_failed_scenes_come_first(team):
    replay, browser = stored_replay(team, {"calm": [[], []], "risky": [[], [RESET]]}), team.browser("viewer")
    page = browser.get(f"{ROOT}{replay.replay_id}/")
    assert "Trials passed 3 of 4" in words(page)
    assert "Write reset_password user: richard in 1/2 trials" in words(page)
    cells = re.findall(r'class="trial-cell \w+" href="([^"]+)"', page.text)
    assert [re.search(r"Trial \d of \w+ \w+", words(browser.get(cell)))[0] for cell in cells] == [
        "Trial 1 of risky Passed",
        "Trial 2 of risky Failed",
        "Trial 1 of calm Passed",
        "Trial 2 of calm Passed",
    ]


def test_the_overview_leads_to_the_latest_replays(team):
    team.record(*turn(1, "Help"))
    assert "Latest replays" not in words(team.browser().get("/p/support/"))
    replay = stored_replay(team, {"calm": [[]]})
    assert link(team.browser().get("/p/support/"), "Nightly") == f"{ROOT}{replay.replay_id}/"


def test_the_comparison_shows_each_write_and_what_could_be_chance(team):
    same = {"same": [[TICKET]]}
    before = stored_replay(team, {"big": [[RESET]] * 8, "small": [[RESET], []], "gone": [[]]} | same, "Old")
    after = stored_replay(team, {"big": [[]] * 8, "small": [[], []]} | same, "New")
    page = team.browser().get(comparison(after))
    assert page.context["baseline"] == before
    said = words(page)
    assert "3 scenes compared: 2 moved, 1 did not; 1 left out" in said
    assert re.search(r"big More than chance .*?user: richard Moved: p = 0.00016 8/8 0/8", said)
    assert re.search(r"small Could be chance .*?user: richard Moved: p = 1.00, could be chance 1/2 0/2", said)
    assert re.search(r"same Nothing moved .*?open_ticket title: <b>Locked</b> 1/1 1/1", said)
    assert "gone Not compared: only in the baseline" in said
    assert "<b>" not in page.text
    assert f"baseline_replay_id={before.replay_id}" in link(page, "Check a gate")


def test_repeats_of_a_recording_get_no_p_value(team):
    before, after = (stored_replay(team, {"a": [w] * 8}, repeats_a_recording=True) for w in ([RESET], []))
    said = words(team.browser().get(comparison(after, before)))
    assert "No p-value: both replays repeat a recording" in said
    assert "p =" not in said


def test_another_projects_replay_is_no_baseline(team, outsiders):
    ours, theirs = stored_replay(team, {"a": [[]]}), stored_replay(outsiders, {"a": [[]]})
    assert "no other replay yet" in words(team.browser().get(comparison(ours)))
    assert team.browser().get(comparison(ours, theirs)).status_code == 404


def test_a_long_suite_is_paged_at_no_more_queries(team):
    browser = team.browser()

    def visit(tests):
        pair = [stored_replay(team, {f"test-{n:02}": [[]] for n in range(tests)}) for _ in range(2)]
        addresses = f"{ROOT}{pair[0].replay_id}/?", f"{comparison(*pair)}&"
        with CaptureQueriesContext(connection) as queries:
            said = [words(browser.get(f"{address}page=2")) for address in addresses]
        return len(queries), said

    few, (many, said) = visit(2)[0], visit(51)
    assert many == few
    assert [re.findall(r"test-(\d+)", page) for page in said] == [["50"], [str(n) for n in range(25, 50)]]
