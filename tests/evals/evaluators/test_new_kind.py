"""A new evaluator kind works everywhere once it is registered. The kind is the registry's own example."""

import json
from textwrap import dedent

import pytest

from evals.models import EvaluatorVersion
from evals.scoring import kinds
from evals.scoring.config import ConfigModel, read_config
from evals.scoring.kinds import build_scorer, config_guide, register
from evals.scoring.scorer import CheckOutcome, Prohibition, Rule, Score, Unscored, score_all
from evals.scoring.tool_calls.checks import CallPattern
from portal.core.actors import Channel, person_actor
from portal.core.models import Membership
from portal.site.management.commands.catalogue import catalogue
from portal.site.mcp.tools import call_tool
from replays.engine.scenes.check_results import SceneRedaction, grade
from replays.engine.scenes.scene import Check
from tests.evals.sampling.driver import Sampler
from tests.evals.scoring.builders import run
from tests.portal.traces.spans import run_id, tool, turn
from tests.replays.engine.importer.conftest import here  # noqa: F401
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import replay, set_scene
from tests.replays.executions.conftest import replayer  # noqa: F401
from tests.replays.executions.replayer import DECLINES, entry
from tests.support.clock import Clock
from tests.support.pages import as_shown, confirmed, link, words
from tests.support.requests import exact
from tests.support.team import refusal, work

KIND = "EVALUATOR_KIND_WORD_LIMIT"
BRIEF = {"evaluator_id": "brief", "kind": KIND, "config_json": '{"most_words": 2}'}
SHORT, LONG = "Yes.", "Well, yes, I think so."


def example_kind():
    source = kinds.__doc__.partition("word_limit.py`:\n")[2].partition("\n2. ")[0]
    module = {}
    exec(dedent(source), module)
    return module["WordLimit"]


WordLimit = example_kind()


class NeverCallsConfig(ConfigModel):
    call: CallPattern


class NeverCalls(Rule):
    kind, label, usage = "EVALUATOR_KIND_NEVER_CALLS", "never calls", '{"call": CALL}'

    def __init__(self, config_json):
        self.call = read_config(NeverCallsConfig, config_json).call
        self.config, self.description = json.loads(config_json), [f"It never calls {self.call}"]

    def reads(self):
        return set()

    def prohibitions(self):
        return [Prohibition(0, "call", self.call)]

    def score(self, runs, expected):
        held = all(self.call.tool not in each.tool_names for each in runs)
        return score_all([CheckOutcome(self.description[0], held, None)], [])


def test_a_kind_cannot_switch_off_the_check_for_misspelt_tools():
    unchecked = type("Unchecked", (NeverCalls,), {"kind": "EVALUATOR_KIND_OTHER", "can_mark_unseen": False})
    with pytest.raises(TypeError, match="must define misspelt_tools"):
        register(unchecked)


@pytest.fixture(autouse=True)
def registered():
    before = dict(kinds.KINDS)
    kinds.KINDS.pop(KIND, None)
    register(WordLimit)
    register(NeverCalls)
    yield
    kinds.KINDS.clear()
    kinds.KINDS.update(before)


@pytest.fixture
def recorded(team):
    team.record(*turn(1, answer=SHORT), *turn(2, answer=LONG))
    return team


def scores(team):
    results = team.api.read("/evaluation/results", evaluator_id="brief")["results"]
    return {each["provenance"]["subject_ref"]: each["numeric_value"] for each in results}


def test_rest_tries_it_creates_it_and_backfills_it_and_the_pages_show_it(recorded):
    tried = recorded.api.preview("/evaluation/evaluators", BRIEF)["details"]["dry_run"]
    assert (tried["passed"], tried["failed"]) == (1, 1)
    assert recorded.api.write("/evaluation/evaluators", BRIEF)["kind"] == KIND
    recorded.api.write("/evaluation/backfills", {"evaluator": exact("brief")})
    work()
    assert scores(recorded) == {run_id(1): 1, run_id(2): 0}
    browser = recorded.browser()
    assert "Word limit" in words(browser.get("/p/support/evaluators/"))
    page = words(browser.get("/p/support/evaluators/brief/"))
    assert "Kind Word limit" in page and "Each answer has at most 2 words" in page
    proof = words(browser.get(f"/p/support/runs/{run_id(2)}/"))
    assert "Did not hold: Each answer has at most 2 words" in proof and "5 words" in proof


def test_a_bad_config_and_an_unknown_kind_are_refused(team):
    bad = team.api.send("/evaluation/evaluators", BRIEF | {"config_json": '{"most_word": 2}'})
    assert refusal(bad) == (400, "invalid_config") and "Did you mean most_words?" in bad.text
    unknown = team.api.send("/evaluation/evaluators", BRIEF | {"kind": "EVALUATOR_KIND_OTHER"})
    assert refusal(unknown) == (400, "invalid_argument") and KIND in unknown.text


def test_mcp_and_the_command_line_offer_it(recorded):
    admin = Membership.of(recorded.project).get(user=recorded.people["admin"])
    answer = call_tool("create_evaluator", person_actor(admin, Channel.MCP, "http://testserver"), BRIEF)
    assert answer["preview"]["details"]["dry_run"]["tried"] == 2
    assert 'WORD_LIMIT, free: {"most_words": N}' in config_guide()
    command = next(each for each in catalogue() if each["command"] == "evals evaluators create")
    assert KIND in next(field for field in command["fields"] if field["path"] == ["kind"])["choices"]


def test_the_builder_takes_its_config_as_json(recorded):
    browser, new = recorded.browser(), "/p/support/new-evaluator/"
    address = new + link(browser.get(new), "Word limit")
    form = as_shown(browser.get(address).context["form"]) | {"display_name": "Brief"}
    refused = browser.post(address, form | {"config_text": '{"most_words": 0}'})
    assert refused.context["form"].errors == {"config_text": ["most_words: must be at least 1."]}
    form["config_text"] = '{"most_words": 2}'
    assert "1 would pass , 1 would fail" in words(browser.post(address, form))
    assert confirmed(browser, address, form).status_code == 302
    again = "/p/support/evaluators/brief/next/"
    assert confirmed(browser, again, as_shown(browser.get(again).context["form"])).status_code == 302
    assert [each.scorer.config for each in EvaluatorVersion.of(recorded.project)] == [{"most_words": 2}] * 2


def test_a_sampling_rule_scores_new_runs_with_it(team, monkeypatch):
    sampler = Sampler(team, Clock(monkeypatch))
    team.do("create_evaluator", **BRIEF)
    sampler.set_rule("brief")
    sampler.arrive(1, answer=LONG)
    sampler.slot()
    assert scores(team) == {run_id(1): 0}


def test_a_gate_decides_by_it(recorded):
    recorded.do("create_evaluator", **BRIEF)
    recorded.do("create_backfill", evaluator=exact("brief"))
    work()
    window = {"from": "2000-01-01T00:00:00Z", "to": "2100-01-01T00:00:00Z"}
    outcomes = []
    for least in (0.5, 1):
        condition = {"kind": "threshold", "metric": "evaluator:brief@1", "at_least": least}
        recorded.do("create_gate", gate_id="release", conditions=[condition])
        outcomes.append(
            recorded.do("check_gate", gate_id="release", candidate={"production": window}).outcome
        )
    assert outcomes == ["pass", "fail"]


def scene_with(here, check):  # noqa: F811
    here.imports([chat("Refund 48362", ("send_refund", {"order_id": "48362"}, "ok"), "Done")])
    set_scene(here.folders[0], checks=[{"name": "new", **check}])


@pytest.mark.parametrize(
    ("reply", "status", "exit_code"),
    [(repr(SHORT), "passed", 0), (repr(LONG), "failed", 1), ("os._exit(1)", "not_graded", 1)],
)
def test_a_scene_checks_with_it_and_a_crashed_agent_earns_no_pass(here, reply, status, exit_code):  # noqa: F811
    scene_with(here, {"word_limit": {"most_words": 2}})
    trial = replay(here, f"entry(lambda text: {reply})")
    assert (trial.checks[0]["kind"], trial.checks[0]["status"]) == ("word_limit", status)
    assert trial.exit == exit_code


def test_a_replay_on_the_portal_takes_it_as_a_check_and_as_an_evaluator(replayer):  # noqa: F811
    replayer.upload(checks=[{"name": "new", "word_limit": {"most_words": 50}}]).register(entry(DECLINES))
    replayer.team.do("create_evaluator", **BRIEF | {"config_json": '{"most_words": 60}'})
    checks = replayer.play(evaluators=[exact("brief")])["results"][0]["checks"]
    assert [(check["kind"], check["status"]) for check in checks] == [("word_limit", "passed")] * 2
    assert "most words: 50" in words(replayer.team.browser().get("/p/support/suites/scenes/?suite_id=orders"))


def test_its_misspelt_prohibition_is_refused_in_the_portal_and_earns_no_pass_in_a_scene(team, here):  # noqa: F811
    config = {"call": {"tool": "send_refnd"}}
    team.record(*turn(1), tool(1, "send_refund", {"order_id": "B-2"}))
    definition = {"evaluator_id": "never", "kind": NeverCalls.kind, "config_json": json.dumps(config)}
    assert refusal(team.api.send("/evaluation/evaluators", definition)) == (400, "unseen_prohibition")
    scene_with(here, {"never_calls": config})
    trial = replay(here, "entry(lambda text: send_refund('48362'))")
    assert (trial.checks[0]["status"], trial.exit) == ("not_graded", 3)


@pytest.mark.parametrize("left_out", ["reads", "prohibitions", "score", "label"])
def test_a_kind_that_leaves_out_a_statement_cannot_be_registered(left_out):
    members = {
        name: vars(WordLimit)[name] for name in ("__init__", "reads", "prohibitions", "score", "label")
    }
    del members[left_out]
    partial = type("Partial", (Rule,), members | {"kind": "EVALUATOR_KIND_PARTIAL", "usage": "{}"})
    with pytest.raises(TypeError, match=f"must define {left_out}"):
        register(partial)


@pytest.mark.parametrize(
    ("value", "held"),
    [(1, []), (1, [None]), (1, [False]), (1, [True, True]), (2, [True]), (float("nan"), [True])],
)
def test_a_score_that_its_checks_do_not_support_is_no_verdict(monkeypatch, value, held):
    claimed = Score(value, tuple(CheckOutcome("Brief", each, None) for each in held))
    monkeypatch.setattr(WordLimit, "score", lambda *_: claimed)
    assert isinstance(build_scorer(KIND, BRIEF["config_json"])([run()]), Unscored)


def test_a_kind_that_says_nothing_about_secrets_earns_no_pass_beside_a_redaction_mark():
    check, redaction = Check(name="brief", word_limit={"most_words": 2}), SceneRedaction(applied=True)
    for answer, passed in (("Done", True), ("[redacted]", None)):
        runs = [run(output=answer)]
        assert redaction.earned(check, grade(check, runs), runs)["passed"] is passed
