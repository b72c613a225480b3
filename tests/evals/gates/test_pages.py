from evals.gates.queries import GATES
from evals.scoring.gates.decision_file import verify
from tests.evals.gates.support import NEVER, RESET, VERDICT, checked, fixed, original
from tests.portal.traces.spans import agent
from tests.support.pages import as_shown, confirmed, link, words
from tests.support.requests import rule

NEW = "/p/support/new-gate/"


def test_a_gate_is_built_checked_and_traced_to_its_trials_with_no_json(team):
    before, after, browser = original(team), fixed(team), team.browser()
    typed = {"name": "Passwords", "write-0-tool": RESET, "write-0-arguments": "user = ben"}
    typed |= {"no_regression-0-metric": "check:no_writes", "simulated-0-at_most": "0"}
    gate = browser.get(confirmed(browser, NEW, as_shown(browser.get(NEW).context["form"]) | typed).url)
    assert "never calls reset_password (with user “ben”)" in words(gate)
    assert len(GATES.find(team.project, "passwords").rules.conditions) == 3

    address = (
        f"{link(gate, 'Check a release')}&replay_id={before.replay_id}&baseline_replay_id={after.replay_id}"
    )
    decision = browser.get(confirmed(browser, address, as_shown(browser.get(address).context["form"])).url)
    assert "Fail Passwords" in words(decision) and "-50 points" in words(decision)
    broke = browser.get(decision.context["decision"].findings[0].figures[0].proof_url)
    assert "other, trial 2 reset_password user: ben" in words(broke).replace(" ,", ",")
    assert "own" not in words(broke).split()
    assert browser.get(link(broke, "other")).status_code == 200
    assert verify(browser.get(link(decision, "Export")).content)[0].decision.outcome == "fail"


def test_the_form_of_a_next_version_loses_nothing(team):
    conditions = [
        VERDICT | {"metric": "check:gone", "at_least": 0.575, "on": "bound"},
        NEVER | {"arguments": {"id": "7", "count": 7, "to": {"team": ["it"]}}, "tests": ["a, b", "c"]},
        NEVER | {"unseen": True, "allow": [{"tests": ["a"], "arguments": {"id": "7"}}, {"tests": ["b"]}]},
        {"kind": "no_regression", "metric": "verdict", "margin": 0.07},
        {"kind": "minimum", "cases": 3, "coverage": 0.9},
        {"kind": "simulated"},
        {"kind": "tolerate_crashes", "at_most": 0.05},
        {"kind": "faults", "tests": ["own"]},
    ]
    team.do("create_gate", gate_id="all", conditions=conditions, accept_client_reported=False)
    browser, address = team.browser(), "/p/support/gates/all/next/"
    confirmed(browser, address, as_shown(browser.get(address).context["form"]))
    assert GATES.find(team.project, "all", 2).rules == GATES.find(team.project, "all", 1).rules


def test_a_half_filled_row_is_an_error_and_never_dropped(team):
    browser = team.browser()
    form = as_shown(browser.get(NEW).context["form"]) | {"name": "Half"}
    assert "no condition yet" in words(browser.post(NEW, form))
    for half in ({"threshold-0-at_least": "90"}, {"write-0-tests": "other"}):
        assert "Fill this in." in words(browser.post(NEW, form | half | {"simulated-0-at_most": "0"}))


def test_evidence_names_a_scene_and_names_a_production_run_by_what_was_said(team):
    browser = team.browser()
    replayed = checked(team, original(team), VERDICT)
    assert "Scene Score" in words(browser.get(replayed.findings[0].figures[0].proof_url))

    team.record(agent(1, "Is it in?", "Yes."))
    team.do("create_evaluator", **rule())
    recorded = checked(team, {"production": {}}, VERDICT | {"metric": "evaluator:says_yes@1"})
    shown = words(browser.get(recorded.findings[0].figures[-1].proof_url))
    assert all(text in shown for text in ("Run or conversation", "Is it in?", "Not scored"))


def test_the_errors_of_a_row_use_the_forms_labels(team):
    browser = team.browser()
    typed = {"name": "Wrong", "threshold-0-metric": "verdict", "threshold-0-at_least": "100"}
    typed |= {"threshold-0-on": "bound", "write-0-must": "always", "write-0-tool": RESET}
    typed |= {"write-0-allow_tests": "own"}
    shown = words(browser.post(NEW, as_shown(browser.get(NEW).context["form"]) | typed))
    assert "Lower “At least (%)”" in shown and "takes “Except with arguments”" in shown
