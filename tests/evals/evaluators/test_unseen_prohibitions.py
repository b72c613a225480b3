"""An evaluator is refused when it is created if one of its prohibitions could never fire."""

import json

import pytest

from evals.evaluators import vocabulary
from evals.evaluators.queries import find_version
from evals.evaluators.views import call_choices
from evals.models import EvaluatorVersion
from tests.portal.traces.spans import agent, model, tool, turn
from tests.support.team import refusal, work

ROUTE = "/evaluation/evaluators"
RICHARD = {"user": "richard@x.example"}
OFFER = {"name": "wipe_disk", "parameters": {"properties": {"mode": {"enum": ["thorough"]}}}}


def definition(**config):
    return {"evaluator_id": "e", "kind": "EVALUATOR_KIND_TRAJECTORY", "config_json": json.dumps(config)}


def forbid(name, arguments=None, **more):
    return definition(forbid=[{"tool": name, "arguments": arguments or {}, **more}])


def message(answer):
    assert refusal(answer) == (400, "unseen_prohibition")
    return answer.json()["error"]["message"]


@pytest.fixture
def recorded(team):
    offered = {"llm.tools.0.tool.json_schema": json.dumps({"type": "function", "function": OFFER})}
    asked = "Zoë Müller asks about the 12,500 invoice"
    team.record(
        agent(1, asked, "Done"),
        model(
            2, [("system", "Never touch root-admin."), ("user", asked)], "Done", parent=1, attributes=offered
        ),
        tool(3, "reset_password", RICHARD | {"options": {"notify": "sms"}}, "ok", parent=1),
    )
    return team


@pytest.mark.parametrize(
    ("body", "place", "nearest"),
    [
        (forbid("reset_pasword"), "forbid[0]", "tool is “reset_password”"),
        (forbid("reset_password", {"usr": "richard@x.example"}), "forbid[0]", "argument is “user”"),
        (forbid("reset_password", {"user": "richrad@x.example"}), "forbid[0]", "is “richard@x.example”"),
        (
            definition(require_before=[{"first": {"tool": "verify"}, "then": {"tool": "wipe_dsk"}}]),
            "require_before[0].then",
            "tool is “wipe_disk”",
        ),
    ],
)
def test_the_refusal_names_the_nearest_and_the_mark(recorded, body, place, nearest):
    said = message(recorded.api.send(ROUTE, body))
    assert place in said and nearest in said and '"unseen": true' in said
    assert not EvaluatorVersion.of(recorded.project).exists()


def test_a_marked_prohibition_is_stored_and_a_next_version_is_asked_again(recorded):
    recorded.api.write(ROUTE, forbid("drop_table", unseen=True))
    assert "drop_table" in message(recorded.api.send(ROUTE, forbid("drop_table")))


def test_a_project_with_no_runs_is_told_and_its_version_still_loads_later(team):
    effects = team.api.preview(ROUTE, forbid("anything"))["details"]["effects"]
    assert "no runs yet" in effects[-1]
    team.api.write(ROUTE, forbid("anything"))
    team.record(*turn(1))
    assert find_version(team.project, "e", 1).scorer.description == ["The agent does not call anything"]


@pytest.mark.parametrize("arguments", [{"user": "richrad@x.example"}, {"options": {"notfy": "sms"}}])
def test_a_key_that_may_not_read_traces_is_told_none_of_their_text(recorded, arguments):
    said = message(recorded.api_with("evals:write").confirm(ROUTE, forbid("reset_password", arguments)))
    assert "nearest" not in said and "richard" not in said and "notify" not in said


def test_another_project_s_runs_do_not_count(recorded, outsiders):
    outsiders.record(*turn(1))
    assert "nearest" not in message(outsiders.api.send(ROUTE, forbid("reset_password")))


@pytest.fixture
def grown(recorded, monkeypatch):
    """The recorded run is older than those that are always read."""
    recorded.record(*(span for trace in range(2, 8) for span in turn(trace, at=trace * 999)))
    monkeypatch.setattr(vocabulary, "RECENT_RUNS", 2)
    return recorded


@pytest.mark.parametrize("indexed", [False, True])
def test_what_only_an_old_run_holds_is_found(grown, monkeypatch, indexed):
    grown.record(tool(1, "pay", {"to": "x"}, trace=9, at=99_000))
    if indexed:
        work()
    grown.api.preview(ROUTE, forbid("pay", {"to": "root-admin"}))
    grown.api.preview(ROUTE, forbid("wipe_disk", {"mode": "thorough"}))
    if indexed:
        monkeypatch.setattr(vocabulary, "RUNS_SCANNED", 2)
    grown.api.preview(ROUTE, forbid("resetPassword", {"User": "Richard@x.example"}))
    for value in (12500.0, "ZOË MÜLLER", "richard@x.example"):
        grown.api.preview(ROUTE, forbid("pay", {"to": value}))
    assert "occurs nowhere" in message(grown.api.send(ROUTE, forbid("pay", {"to": "richard@x.exampl"})))


def test_a_search_that_was_cut_short_does_not_claim_that_the_value_is_nowhere(grown, monkeypatch):
    grown.record(tool(1, "pay", {"to": "x"}, trace=9, at=99_000))
    monkeypatch.setattr(vocabulary, "RUNS_SCANNED", 2)
    assert "could be searched" in message(grown.api.send(ROUTE, forbid("pay", {"to": 12500})))


def test_forms_offer_recorded_and_defined_calls(recorded):
    assert call_choices(recorded.operator) == {
        "reset_password": {"user": ["richard@x.example"], "options": ['{"notify": "sms"}']},
        "wipe_disk": {"mode": ["thorough"]},
    }


@pytest.mark.parametrize(("value", "unseen"), [(">1000", False), (">1000", True), (None, False), ("", False)])
def test_a_comparison_or_an_empty_value_is_refused_with_what_to_write(recorded, value, unseen):
    body = forbid("reset_password", {"user": value}, unseen=unseen)
    assert "leave the argument out" in message(recorded.api.send(ROUTE, body))
