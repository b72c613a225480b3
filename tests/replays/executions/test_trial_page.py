"""A trial's proof page."""

import pytest

from annotations.models import QueueItem
from evals.models import Result
from replays.engine.trial_server.log import TrialLog
from replays.engine.trials.result import Cause, Divergence
from replays.executions.records import store_trial
from replays.models import Replay, ReplayTest, Trial
from tests.portal.traces.spans import run_id, turn
from tests.support.pages import as_shown, confirmed, link, words
from tests.support.requests import rule
from tests.support.team import work
from tests.support.trials import stored_replay, trial_with

ROOT = "/p/support/"
RESET = ("reset_password", {"user": "richard"})
RUBRIC = {"rubric_id": "r", "name": "R", "questions": [{"metric_name": "good", "text": "Good?"}]}


def address(replay, number=1):
    return f"{ROOT}runs/{Trial.of(replay.project).get(test__replay=replay, number=number).run.run_id}/"


def with_events(team, log, output="", **outcome):
    replay = stored_replay(team, {"help": []})
    trial = replay.tests.get().trials.create(project=team.project, number=1)
    store_trial(trial, trial_with("help", 1, [], **outcome)[0], log.events, output)
    return team.browser().get(address(replay))


def call(log, tool, source, effect="read", error=None):
    answer = {"result": None if error else "ok", "error": error, "duration_ms": 0}
    log.add("tool_call", tool=tool, arguments={"n": 1}, source=source, effect=effect, **answer)


def test_it_shows_the_verdict_beside_productions_and_leads_to_both(team):
    team.record(*turn(1, "Help"))
    replay = stored_replay(team, {"help": [[RESET]]})
    production = [{"name": "no_writes", "digest": "0", "passed": True}]
    ReplayTest.of(team.project).update(trace_ids=[run_id(1)], production=production)
    browser = team.browser("viewer")
    page = browser.get(address(replay))
    said = words(page)
    assert "Trial 1 of help Failed" in said
    assert "This is not production" in said
    assert "no_writes Failed In production: passed" in said
    assert "Writes (1) reset_password user: richard Replayed" in said
    assert "What the trace did not record" not in said
    assert link(page, "See the replay") == f"{ROOT}replays/{replay.replay_id}/"
    assert run_id(1) in words(browser.get(link(page, "Production's conversation")))
    assert "This is not production" in words(browser.get(f"{address(replay)}?view=steps"))
    conversation = browser.get(f"{ROOT}conversation/", {"id": page.context["row"].conversation_id})
    assert conversation["Location"] == address(replay)


def test_production_is_not_quoted_on_a_check_that_was_edited(team):
    replay = stored_replay(team, {"help": [[]]})
    ReplayTest.of(team.project).update(production=[{"name": "no_writes", "digest": "9", "passed": False}])
    assert "In production: graded on another form" in words(team.browser().get(address(replay)))


@pytest.mark.parametrize("kind", Replay.Kind.values)
def test_it_says_who_ran_it(team, kind):
    replay = stored_replay(team, {"help": [[]]})
    Replay.of(team.project).update(kind=kind)
    said = words(team.browser().get(address(replay)))
    assert ("Reported by a client" in said, "A sandbox walk" in said) == (kind == "client", kind == "sandbox")


def test_each_card_names_its_source_and_the_divergence_stands_where_it_happened(team):
    log = TrialLog()
    log.turn = 1
    log.add("message", role="user", content="Help")
    call(log, "look_up", "replayed-elsewhere")
    call(log, "open_ticket", "simulated", "write")
    log.add("divergence")
    log.add("model_call", source="recorded")
    call(log, "ping", "replayed", error="Timed out")
    call(log, "refund", "failed", "write", error="No")
    log.add("unanswered_call", tool="guess", arguments={}, effect="read", error="Never recorded")
    log.add("message", role="assistant", content="Goodbye")
    divergence = Divergence(turn=1, call=2, summary="a result differs", diff="-sent\n+<b>refused</b>")
    page = with_events(team, log, "<i>printed</i>", divergence=divergence, answers={"simulated": 1})
    said = words(page)
    in_order = [
        "look_up n: 1 Replayed from elsewhere",
        "open_ticket n: 1 Write Simulated: a guess",
        "diverged from production At turn 1, model call 2: a result differs -sent +<b>refused</b>",
        "did not see this difference",
        "ping n: 1 Error Replayed",
        "refund n: 1 Write Refused",
        "guess Not answered",
        "Goodbye",
        "What the agent printed <i>printed</i>",
        "The verdict rests on simulated answers",
    ]
    places = [said.index(part) for part in in_order]
    assert places == sorted(places)
    assert "<b>" not in page.text


def test_a_fault_and_a_crash_are_told_apart(team):
    why = {"code": "broken", "message": "It broke."}
    invalid = stored_replay(team, {"a": [[]]}, valid=False, passed=None, fault=Cause(party="judge", **why))
    crashed = stored_replay(team, {"a": [[]]}, passed=False, crash=Cause(party="agent", **why))
    assert "Invalid, so it cannot pass. It broke." in words(team.browser().get(address(invalid)))
    assert "which fails the trial. It broke." in words(team.browser().get(address(crashed)))


def test_the_run_lists_actions_keep_to_the_replay(team):
    team.record(*turn(1, "Production's question"))
    replay, browser = stored_replay(team, {"help": [[], [RESET]]}), team.browser()
    stored_replay(team, {"other": [[]]})
    team.do("create_rubric", **RUBRIC)
    team.do("create_evaluator", **rule())
    listing = browser.get(link(browser.get(f"{ROOT}replays/{replay.replay_id}/"), "Trials as runs"))
    assert "They are not production. 2 runs" in words(listing)
    assert listing.text.count(f'name="replay_id" value="{replay.replay_id}"') == 2
    for page, more in (("backfills/new/", {}), ("queues/new/", {"name": "Trials"})):
        action = f"{ROOT}{page}?replay_id={replay.replay_id}"
        form = as_shown(browser.get(action).context["form"]) | more
        assert confirmed(browser, action, form).status_code == 302
    work()
    for model in (Result, QueueItem):
        assert list(model.of(team.project).values_list("run__replay_id", flat=True)) == [replay.replay_id] * 2
    assert "says_yes version 1 Passed" in words(team.browser("viewer").get(address(replay)))


def test_a_blind_reviewer_sees_no_verdict_until_they_have_labelled_it(team):
    baseline, replay = stored_replay(team, {"help": [[]]}), stored_replay(team, {"help": [[RESET]]})
    team.do("create_rubric", **RUBRIC)
    fill = {"filter": {"replay_id": str(replay.replay_id)}}
    team.do("create_review_queue", name="Q", rubric={"rubric_id": "r", "version": 1}, fill=fill)
    signs = {
        address(replay): "Failed",
        f"{ROOT}replays/{replay.replay_id}/": "Trial 1: failed",
        f"{ROOT}replays/compare/?replay_id={replay.replay_id}&baseline_replay_id={baseline.replay_id}": "0/1",
        f"{ROOT}replays/": ">0 of 1</a>",
    }

    def seen():
        browser = team.browser("reviewer")
        return [sign in browser.get(page).text for page, sign in signs.items()]

    assert seen() == [False] * 4
    item = QueueItem.of(team.project).get()
    team.session("reviewer").write(f"/review/items/{item.item_id}/judgments", {"answers": {"good": "fail"}})
    assert seen() == [True] * 4


def test_an_ignored_rejection_is_not_called_a_crash(team):
    cause = Cause(party="agent", code="rejection_ignored", message="It refunded.")
    replay = stored_replay(team, {"a": [[]]}, passed=False, crash=cause)
    assert "The agent ignored a rejection, which fails" in words(team.browser().get(address(replay)))
    assert [each["crashed"] for each in team.api.read("/replays")["replays"]] == [0]
