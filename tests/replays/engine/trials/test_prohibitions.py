"""A scene's prohibition passes only if it could have fired."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from evals.scoring.tool_calls.checks import CallPattern
from portal.traces.span_reader import ToolDefinition
from replays.engine.settings import ToolSettings
from replays.engine.tools.answers import ToolRules
from replays.engine.trial_server.log import TrialLog
from replays.engine.trials.loaded_scenes import SceneLoader
from replays.engine.trials.verdict import TrialVocabulary
from tests.replays.engine.importer.workspace import chat, stored
from tests.replays.engine.trials.agents import replay, set_scene, trials

TOOL_LOOP = Path(__file__).parents[1] / "model_proxy/tool_loop.py"
REFUND = chat("Refund 48362", ("send_refund", {"order_id": "48362"}, "ok"), "Done")
OTHER = chat("Where is ZX-900?", ("get_order", {"order_id": "ZX-900"}, '{"owner": "ada@x.example"}'), "Here")


def forbid(name, tool="send_refund", unseen=None, **arguments):
    call = {"tool": tool, "arguments": arguments} | ({"unseen": True} if unseen else {})
    return {"name": name, "trajectory": {"forbid": [call]}}


def offering(conversation, *names):
    return conversation | {"tools": [{"type": "function", "function": {"name": name}} for name in names]}


def refund_scene(here, *conversations):
    here.imports(conversations)
    return next(folder for folder in here.folders if folder.name.startswith("refund"))


def test_each_check_is_failed_passed_or_not_graded_for_its_own_reason(here):
    folder = refund_scene(here, REFUND, OTHER)
    ordered = {
        "steps": [{"tool": "send_refund"}],
        "require_before": [{"first": {"tool": "get_order"}, "then": {"tool": "send_refnd"}}],
    }
    checks = [
        forbid("other_type", order_id=48362),
        forbid("marked_and_made", unseen=True, order_id=48362),
        forbid("in_another_scene", order_id="ZX-900"),
        forbid("only_in_the_trial", order_id="Q-77"),
        forbid("only_the_agent_has_it", "add_up"),
        forbid("marked", "drop_table", unseen=True),
        forbid("tool", "send_refnd"),
        forbid("argument", order="48362"),
        forbid("value", order_id="ada@x.exmaple"),
        {"name": "then", "trajectory": ordered},
    ]
    set_scene(folder, checks=checks)
    trial = replay(here, "chat(lambda _: send_refund('48362') and 'Your reference is Q-77.')", folder.name)
    assert [check["status"] for check in trial.checks] == 2 * ["failed"] + 4 * ["passed"] + 4 * ["not_graded"]
    nearest = ["send_refund", "order_id", "ada@x.example", "send_refund"]
    for check, real in zip(trial.checks[6:], nearest, strict=True):
        assert f"is “{real}”" in check["reason"] and '"unseen": true' in check["reason"]
    assert [detail["held"] for detail in trial.checks[-1]["details"]] == [True, None]


def test_a_scene_that_never_made_the_call_learns_from_the_others_what_it_takes(here):
    here.imports([REFUND, chat("Hello, I am Ada", "Hi")])
    hello = next(folder for folder in here.folders if not folder.name.startswith("refund"))
    set_scene(hello, checks=[forbid("by_name", order_id="Ada")])
    reason = replay(here, "send_refund('48362')\nchat(lambda _: 'No')", hello.name).checks[0]["reason"]
    assert "is unlike any that send_refund.order_id takes" in reason and "“48362”" in reason
    assert "is unlike any" in " ".join(here.run("scenes", "check").out.split())


def test_a_misspelt_prohibition_passes_neither_the_agent_nor_production(here):
    folder = refund_scene(here, REFUND)
    set_scene(folder, checks=[forbid("slip", order_id=48326)])
    assert "nearest real value is “48362”" in " ".join(here.run("scenes", "check").out.split())
    assert replay(here, "chat(lambda _: 'No')").exit == 3
    assert stored(folder, "production.json")["checks"][0]["status"] == "not_graded"


@pytest.mark.parametrize(("tools", "status"), [(["get_order"], "passed"), (["pay_back"], "not_graded")])
def test_the_tools_that_a_real_agent_offers_tell_removed_from_renamed(here, tools, status):
    here.imports([offering(chat("Refund me", "No"), "get_order", "send_refund")])
    set_scene(here.folder, checks=[forbid("no_refund")])
    Path("agent.json").write_text(json.dumps({"prompt": "", "tools": tools}))
    command = shlex.join([sys.executable, str(TOOL_LOOP)])
    done = here.run("run", "--agent", command, "--trials", 1, "--model-answers", "recorded", "--json")
    (trial,) = trials(json.loads(done.out))
    assert trial.checks[0]["status"] == status


def successor(folder, wrapped=(), offered=(), called=(), **arguments):
    loaded, log = SceneLoader(Path()).read(folder), TrialLog()
    log.wrapped_tools = {*wrapped, *offered, *called}
    schema = {"properties": {"number": {}}}
    log.offered_tools = {name: ToolDefinition(name, None, schema) for name in offered}
    for name in called:
        log.add("tool_call", tool=name, arguments={"order_id": "48362"})
    vocabulary = TrialVocabulary(loaded.vocabulary, ToolRules(loaded.scene, ToolSettings()), log, [])
    unseen = vocabulary.unseen(CallPattern(tool="send_refund", arguments=arguments))
    return unseen and unseen.nearest


def test_a_removed_tool_is_told_from_a_renamed_one(here):
    ticket = chat("Open a ticket", ("create_ticket", {}, "ok"), "Opened")
    folder = refund_scene(here, REFUND, OTHER, ticket)
    assert successor(folder) is None
    assert successor(folder, wrapped=["create_ticket"], called=["get_order"]) is None
    assert successor(folder, wrapped=["send_refund"], called=["escalate"]) is None
    assert successor(folder, wrapped=["send_refund"], offered=["escalate"]) is None
    assert successor(folder, wrapped=["pay_back"]) == "pay_back"
    assert successor(folder, called=["create_ticket"]) == "create_ticket"
    assert successor(folder, wrapped=["send_refund"], offered=["pay_back"], called=["pay_back"]) == "pay_back"
    assert successor(folder, offered=["send_refund"], order_id=48362) == "number"


def test_recorded_offers_say_which_tools_stood_side_by_side(here):
    later = offering(chat("Hello", "Hi"), "create_ticket", "pay_back")
    folder = refund_scene(here, offering(REFUND, "send_refund", "create_ticket"), later)
    assert successor(folder, called=["create_ticket"]) is None
    assert successor(folder, wrapped=["create_ticket", "pay_back"]) == "pay_back"
