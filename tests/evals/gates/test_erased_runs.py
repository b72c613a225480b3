from datetime import timedelta

import pytest

from evals.models import GateDecision
from evals.scoring.gates.decision_file import verify
from portal.runs.models import StoredRun, Tombstone
from tests.evals.experiments.support import finish
from tests.evals.gates.support import NEVER, RESET, VERDICT, checked, fixed, original
from tests.evals.gates.test_production import EVERYTHING, SAYS_YES, UNDECIDED, record, release, score
from tests.portal.runs.erasure.planted_data import columns_holding, finish_erasures
from tests.portal.runs.erasure.test_retention import age, catch_up
from tests.portal.traces.spans import START, agent, model, run_id, tool
from tests.support.pages import words
from tests.support.requests import exact
from tests.support.team import refusal
from tests.support.trials import stored_replay

# An erasure ends by emptying the log, which no open transaction allows.
pytestmark = pytest.mark.django_db(transaction=True)

OF_BEN = NEVER | {"arguments": {"user": "ben"}}
HALF = {"kind": "minimum", "coverage": 0.5}


def erase(team, run):
    team.do("erase_run", run_id=run, reason="Ticket 4711")
    finish_erasures()


def resets(team, *users, start=1):
    for number, user in enumerate(users, start):
        when = {"trace": number, "at": number * 7_200_000}
        team.record(
            agent(1, "Reset it", "Done", attributes={"metadata.release": "1"}, **when),
            model(2, parent=1, **when),
            tool(3, RESET, {"user": user}, "ok", parent=1, **when),
        )


@pytest.mark.parametrize("by", ["request", "retention"])
def test_losing_the_run_that_broke_a_never_gives_no_pass_at_any_coverage(team, by):
    resets(team, "ben")
    age(team, 31)
    resets(team, "ana", "ana", start=2)
    rule = OF_BEN | {"unseen": True}
    assert checked(team, EVERYTHING, rule).outcome == "fail"
    if by == "request":
        erase(team, run_id(1))
    else:
        team.do("set_retention", days=30)
        catch_up(team)
        assert not Tombstone.objects.exists()
    by_tool = {"production": {"tool": RESET}}
    for candidate in (EVERYTHING, release("1"), by_tool):
        decision = checked(team, candidate, rule, HALF)
        assert (
            decision.outcome == UNDECIDED and "has 1 erased run, counted as missing" in decision.cautions[0]
        )
    text = GateDecision.of(team.project).latest("pk").text
    assert verify(text.encode())[0].decision.outcome == UNDECIDED and "4711" not in text
    assert checked(team, {"production": {"from": START + timedelta(hours=3)}}, rule).outcome == "pass"


@pytest.mark.parametrize("subject", ["SUBJECT_KIND_AGENT_RUN", "SUBJECT_KIND_CONVERSATION"])
def test_a_coverage_excuses_an_erased_pass_but_no_erased_failure(team, subject):
    record(team, "1", "No", "Yes", "Yes", "Yes")
    record(team, "2", "Yes", "Yes", "Yes", start=11)
    score(team, subject_kind=subject)
    half = HALF | {"metric": SAYS_YES["metric"]}
    erase(team, run_id(11))
    assert [checked(team, release("2"), SAYS_YES, *more).outcome for more in ([], [half])] == [
        UNDECIDED,
        "pass",
    ]
    erase(team, run_id(1))
    assert [checked(team, each, SAYS_YES, half).outcome for each in (EVERYTHING, release("1"))] == [
        "fail",
        UNDECIDED,
    ]


@pytest.mark.parametrize("by", ["request", "retention"])
@pytest.mark.parametrize("ending", [{"answer": "Yes", "error": "It broke."}, {"answer": " "}])
def test_an_erased_crash_is_still_a_crash(team, by, ending):
    team.record(agent(1, "Is it in?", ending["answer"], error=ending.get("error")))
    age(team, 31)
    record(team, "1", "Yes", "Yes", start=2)
    tolerance = {"kind": "tolerate_crashes", "at_most": 0.3}
    assert checked(team, EVERYTHING, {"kind": "minimum"}, tolerance).outcome == "fail"
    if by == "request":
        erase(team, run_id(1))
    else:
        team.do("set_retention", days=30)
        catch_up(team)
    assert checked(team, EVERYTHING, {"kind": "minimum"}, tolerance).outcome == UNDECIDED


def test_erasing_the_baselines_passes_hides_no_fall(team):
    record(team, "old", "Yes", "Yes", "Yes", "No")
    record(team, "new", "Yes", "Yes", "No", start=11)
    score(team)
    metric = {"metric": SAYS_YES["metric"]}
    old, new = ({"production": {edge: START + timedelta(seconds=9)}} for edge in ("to", "from"))
    gate = {"kind": "no_regression"} | metric, HALF | metric
    assert checked(team, new, *gate, baseline=old).outcome == "fail"
    erase(team, run_id(1))
    assert checked(team, new, *gate, baseline=old).outcome == UNDECIDED


def test_an_erased_trial_keeps_its_failure_and_loses_its_pass(team):
    bad, good, others = original(team), fixed(team), NEVER | {"tests": ["other"]}
    for run in StoredRun.of(team.project).filter(attributes__test="other"):
        if run.replay_id == bad.replay_id or run.attributes["trial"] == 1:
            erase(team, run.run_id)
    findings = checked(team, bad, others, VERDICT, OF_BEN | {"unseen": True}, HALF).findings
    assert [each.outcome for each in findings] == ["fail", "fail", UNDECIDED, "pass"]
    assert [checked(team, good, others, *more).outcome for more in ([], [HALF])] == [UNDECIDED, "pass"]


def test_a_window_with_too_many_erased_runs_says_what_to_do(team, monkeypatch):
    resets(team, "ben", "ana")
    erase(team, run_id(1))
    monkeypatch.setattr("evals.gates.candidates.MOST_RUNS", 1)
    team.do("create_gate", gate_id="release", conditions=[NEVER])
    answer = team.api.send("/evaluation/gates/release/decisions", {"candidate": release("1")})
    assert refusal(answer) == (413, "too_many_runs") and "later `from`" in answer.text


def test_the_nearest_value_is_for_readers_of_traces_and_goes_with_an_erasure(team):
    resets(team, "benjamin@x.example")
    misspelt = NEVER | {"arguments": {"user": "benjamni@x.example"}}
    team.do("create_gate", gate_id="release", conditions=[misspelt])
    body = {"candidate": {"replay_id": str(stored_replay(team, {"a": [[]]}).replay_id)}}
    check, outsider = "/evaluation/gates/release/decisions", team.api_with("evals:read", "evals:write")
    receipt = team.api.write(check, body)
    assert (receipt["outcome"], receipt["findings"][0]["nearest"]) == (UNDECIDED, "benjamin@x.example")
    route = f"/evaluation/gate-decisions/{receipt['decision_id']}"
    seen = [outsider.read(route), outsider.preview(check, body), outsider.write(check, body)]
    assert "benjamin" not in str(seen) and "occurs nowhere" in str(seen)
    erase(team, run_id(1))
    content = team.api.read(f"{route}/export")["content"]
    assert not columns_holding("benjamin") and verify(content.encode())[1] == receipt["digest"]


def test_erasing_a_failure_raises_no_releases_mean_and_blocks_no_other_release(team):
    record(team, "1", "Yes", "No")
    record(team, 2, "Yes", start=101)
    score(team)
    erase(team, run_id(2))

    def means(**query):
        series = team.api.read("/evaluation/release-series", **exact(), **query)
        return {each["release"]: (each["mean"], each["withheld"]) for each in series["releases"]}

    assert means() == {"1": (0.5, False), "2": (1, False)}
    assert "1 erased" in words(team.browser().get("/p/support/releases/"))
    assert [checked(team, release(name), SAYS_YES).outcome for name in (1, 2)] == [UNDECIDED, "pass"]
    assert means(attribute="task") == {"1": (None, True)}
    # As an earlier release left it.
    StoredRun.of(team.project).exclude(erased_at=None).update(attributes={})
    assert means() == {"1": (None, True), "2": (None, True)}
    assert "may have been its own" in words(team.browser().get("/p/support/releases/"))
    assert means(**{"from": (START + timedelta(seconds=3)).isoformat()}) == {"2": (1, False)}
    assert checked(team, release(2), SAYS_YES).outcome == UNDECIDED


def test_runs_that_were_erased_before_an_experiment_count_against_its_variant(team):
    record(team, "1", "Yes", "No")
    record(team, "2", "Yes", "Yes", start=101)
    score(team)
    erase(team, run_id(2))
    variants = [{"name": name, "filter": {"attributes": {"release": name}}} for name in "12"]
    team.do(
        "create_experiment", experiment_id="e", case_attribute="task", variants=variants, evaluators=[exact()]
    )
    finish()
    lenient = SAYS_YES, HALF | {"metric": SAYS_YES["metric"], "coverage": 0.1}
    decisions = [checked(team, {"experiment_id": "e", "variant": name}, *lenient) for name in "12"]
    assert [each.outcome for each in decisions] == [UNDECIDED, "pass"]
    assert "has 1 erased run" in decisions[0].cautions[0]


@pytest.mark.parametrize("unseen", [False, True])
def test_a_prohibition_that_loses_an_erased_users_id_gives_no_pass(team, unseen):
    team.record(agent(1, "Hello", "Hi", user="ben"))
    resets(team, "ben", "ana", start=2)
    later = {"production": {"from": START + timedelta(hours=1)}}
    team.do("create_gate", gate_id="kept", conditions=[OF_BEN | {"unseen": unseen}])
    assert team.do("check_gate", gate_id="kept", candidate=later).outcome == "fail"
    request = {"user_id": "ben", "reason": "Ticket 4711"}
    assert "gate versions" in str(team.api.preview("/erasures/user", request)["details"]["typed_text"])
    team.do("erase_user", **request)
    finish_erasures()
    decision = team.do("check_gate", gate_id="kept", candidate=later)
    assert decision.outcome == UNDECIDED and "erased-" in decision.findings[0].explanation


def test_a_prohibition_for_an_erased_conversation_gives_no_pass(team):
    resets(team, "ben", start=2)
    team.record(agent(1, "Hello", "Hi", session="chat-0001"))
    rule = OF_BEN | {"tests": ["chat-0001"]}
    team.do("create_gate", gate_id="kept", conditions=[rule])
    team.do("erase_conversation", conversation_id="chat-0001", reason="Ticket 4711")
    finish_erasures()
    assert not columns_holding("chat-0001")
    resets(team, "ben", start=3)
    later = {"production": {"from": START + timedelta(hours=1)}}
    assert team.do("check_gate", gate_id="kept", candidate=later).outcome == UNDECIDED
