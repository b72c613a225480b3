import json

import pytest

from evals.evaluators.operations import STARTERS
from evals.evaluators.queries import find_version
from evals.models import EvaluatorVersion
from tests.portal.traces.spans import run_id, tool, turn
from tests.support.judge_setup import judge
from tests.support.pages import as_shown, confirmed, words
from tests.support.requests import exact, rule

NEW = "/p/support/new-evaluator/"
TRAJECTORY = "EVALUATOR_KIND_TRAJECTORY"


def filled(team, address=NEW, **typed):
    return as_shown(team.browser().get(address).context["form"]) | {"display_name": "Says yes"} | typed


def check(index, **parts):
    return {f"assertions-{index}-{name}": value for name, value in parts.items()}


def assertion(field, op, **operand):
    return {"field": field, "op": op, **operand}


ODD_ASSERTIONS = [
    assertion("run.attributes.a.b", "equals", number=1),
    assertion("run.attributes.a", "equals", value="1"),
    assertion("run.attributes.a", "not_equals", value=True),
    assertion("run.attributes.a", "gt", number=0.5),
    assertion("run.attributes.a", "contains", value="null"),
    assertion("run.output", "contains", value=' two\nlines "quoted" '),
    assertion("run.output", "equals", value="42"),
    assertion("run.output", "equals", value='"hi"'),
    assertion("run.output", "not_equals", value=""),
    assertion("run.input", "exists"),
    assertion("run.tool_calls", "contains", value="7"),
]
CALL = {"tool": "find", "arguments": {"id": "7", "n": 7, "deep": {"a": [None]}, "q": "a = b"}, "by_turn": 2}
CONFIGS = [
    *((starter.kind, json.loads(starter.config_json)) for starter in STARTERS),
    ("EVALUATOR_KIND_DETERMINISTIC", {"aggregation": "mean", "assertions": ODD_ASSERTIONS}),
    (TRAJECTORY, {"match": "exact", "steps": []}),
    (
        "EVALUATOR_KIND_DECISION_SCORE",
        json.loads(judge(question="One?\nTwo?", model="m", when_too_long="cut")["config_json"]),
    ),
    (TRAJECTORY, {"match": "any_order", "steps": [CALL, {"tool": "b"}], "forbid": [{"tool": "c"}]}),
    (TRAJECTORY, {"require_before": [{"first": {"tool": "a"}, "then": CALL}], "max_repeats": 2}),
    (TRAJECTORY, {"limit": [CALL | {"at_most": 1, "per": ["id", "to.name"]}, {"tool": "b", "at_most": 0}]}),
    (TRAJECTORY, {"forbid": [CALL | {"unseen": True}]}),
    (TRAJECTORY, {"require_before": [{"first": {"tool": "a"}, "then": CALL | {"unseen": True}}]}),
    (TRAJECTORY, {"grounded_arguments": {"ignore": ["a.*", "title"]}}),
]


@pytest.mark.parametrize(("kind", "config"), CONFIGS)
def test_the_form_for_a_next_version_holds_the_same_rule(team, kind, config):
    team.do("create_evaluator", evaluator_id="e", kind=kind, config_json=json.dumps(config))
    address = "/p/support/evaluators/e/next/"
    assert confirmed(team.browser(), address, filled(team, address)).status_code == 302
    first, second = (find_version(team.project, "e", number).scorer.config for number in (1, 2))
    assert json.dumps(first) == json.dumps(second)


def test_the_preview_tries_the_rule_and_stores_nothing_until_confirmed(team):
    team.record(*turn(1), *turn(2, answer="No."))
    form = filled(team, **check(0, field="run.output", op="contains", value="Yes"))
    assert "1 would pass , 1 would fail" in words(team.browser().post(NEW, form))
    assert not EvaluatorVersion.of(team.project).exists()
    page = words(team.browser().get(confirmed(team.browser(), NEW, form)["Location"]))
    assert "Says yes version 1" in page and "Id says_yes" in page
    assert "The agent's answer contains “Yes”" in page


def test_an_error_stands_at_its_row_also_after_empty_and_removed_ones(team):
    rows = (
        check(0, field="", op="equals")
        | check(1, field="run.output", op="contains", DELETE="on")
        | check(2, field="run.output", op="matches", value="(")
    )
    answer = team.browser().post(NEW, filled(team, **rows, **{"assertions-TOTAL_FORMS": 3}))
    assert "Mend the row" in words(answer)
    assert ["RE2" in str(row["value"].errors) for row in answer.context["form"].rows["assertions"]] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("address", "typed", "message"),
    [
        (NEW, {}, "The rule checks nothing yet"),
        (NEW, {"display_name": "完成"}, "Type an id in Latin letters"),
        (NEW, check(0, field="run.output", op="contains"), "Give a value"),
        (
            NEW,
            check(0, field="run.status", op="not_contains", value="x"),
            "“does not contain” does not fit “The status”. Use one of “is”, “is not”.",
        ),
        (NEW, check(0, field="run.turns", op="gte", value="0"), "“The number of turns” is a whole number"),
        (f"{NEW}?kind={TRAJECTORY}", {"match": "exact"}, "The rule checks nothing yet"),
        (f"{NEW}?kind={TRAJECTORY}", {"steps-0-arguments": "a = 1"}, "Name the tool"),
        (f"{NEW}?kind={TRAJECTORY}", {"steps-0-tool": "a", "steps-0-arguments": "{}"}, "name = value."),
        (f"{NEW}?kind={TRAJECTORY}", {"steps-0-tool": "a", "forbid-0-tool": "a"}, "could never hold"),
    ],
)
def test_a_form_that_makes_no_rule_says_why(team, address, typed, message):
    assert message in words(team.browser().post(address, filled(team, address, **typed)))


def test_a_stale_preview_is_shown_again_instead_of_applied(team):
    team.do("create_evaluator", **rule())
    address = "/p/support/evaluators/says_yes/next/"
    form = filled(team, address)
    token = team.browser().post(address, form).context["preview"].confirm_token
    team.do("create_evaluator", **rule())
    page = words(team.browser().post(address, form | {"confirm_token": token}))
    assert "Nothing was changed" in page and "Creates says_yes version 3" in page
    assert EvaluatorVersion.of(team.project).count() == 2


def test_versions_are_compared_by_rule_by_stored_results_and_on_recent_runs(team):
    team.record(*turn(1, "Same?", "Yes. No."), *turn(2, "Differs?", "Yes."))
    for number, value in enumerate(("Yes", "No"), 1):
        team.do("create_evaluator", **rule(value=value))
        for trace in (1, 2):
            team.do("evaluate_subject", evaluator=exact(version=number), subject_ref=run_id(trace))
    answer = team.browser("viewer").get("/p/support/evaluators/says_yes/compare/")
    assert "<ins>The agent&#x27;s answer contains “No”</ins>" in answer.text
    assert "the same 2 runs or conversations, and differ on 1" in words(answer)
    assert [each.subject_ref for each, _ in answer.context["differences"]] == [run_id(2)]
    assert "1 verdict would flip" in words(answer)


def test_a_new_evaluator_never_becomes_another_s_next_version(team):
    team.do("create_evaluator", **rule())
    form = filled(team, **check(0, field="run.output", op="contains", value="Yes"))
    assert "The id says_yes is taken" in words(team.browser().post(NEW, form))
    assert "Type an id" in words(team.browser().post(NEW, form | {"display_name": "API 速度"}))


def test_the_preview_doubts_a_tool_that_no_run_called(team):
    team.record(tool(1, "reset_password"))
    address = f"{NEW}?kind={TRAJECTORY}"
    form = filled(team, address, **{"steps-0-tool": "reset_pasword", "steps-0-by_turn": 2})
    page = words(team.browser().post(address, form))
    assert "Did you mean reset_password?" in page and "always turn 1" in page


def test_a_prohibition_that_could_never_fire_is_refused_at_its_row_until_it_is_ticked(team):
    team.record(tool(1, "reset_password"))
    address = f"{NEW}?kind={TRAJECTORY}"
    form = filled(team, address, **{"forbid-1-tool": "reset_pasword", "forbid-TOTAL_FORMS": 2})
    empty, row = team.browser().post(address, form).context["form"].rows["forbid"]
    assert not empty.errors
    assert "“reset_password”. Correct it, or tick" in row.non_field_errors()[0]
    assert confirmed(team.browser(), address, form | {"forbid-1-unseen": "on"}).status_code == 302
