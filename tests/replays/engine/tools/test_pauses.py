"""Which decision a pause gets, and which writes count as approved. Real frameworks are in tests/recipes."""

import pytest

from replays.engine.scenes.production import Production, define_tool
from replays.engine.scenes.scene import Scene
from replays.engine.tools.pauses import PauseAnswerer
from replays.engine.trial_server.http import BadRequest
from replays.engine.trial_server.log import TrialLog
from replays.engine.trials.verdict import cause_of
from replays.engine.yaml_files import load_yaml
from tests.portal.traces import spans


def refund(order, approved=True, **more):
    return {"tool": "refund", "arguments": {"order": order}, "approved": approved, **more}


class Trial:
    def __init__(self, *pauses, production=(), ignored=(), definitions=None):
        tools = [{"name": "refund", "effect": "write", "ignore_arguments": list(ignored)}]
        checks = [{"name": "good", "judge": "It is."}]
        scene = Scene.model_validate({"version": 1, "checks": checks, "tools": tools, "pauses": list(pauses)})
        made = [spans.tool(at, "refund", {"order": order}, "ok") for at, order in enumerate(production, 1)]
        self.log = TrialLog()
        self.log.turn = 1
        recorded = Production([spans.run_of(*made)] if made else [], [], {"run": {}})
        self.pauses = PauseAnswerer(self.log, scene, recorded, definitions or {})

    def ask(self, order, **more):
        return self.pauses.answer({"tool": "refund", "arguments": {"order": order, **more}})["approved"]

    def resume(self, request, *orders):
        requests = [{"name": "refund", "arguments": {"order": order}} for order in orders]
        self.log.add("model_call", answer={"requests": requests})
        return self.pauses.answer({"request": request})["resume"]

    def write(self, *orders):
        for order in orders:
            self.log.add("tool_call", tool="refund", arguments={"order": order}, effect="write")
        return (failure := self.pauses.conclude()) and failure.code


def test_each_decision_is_given_once_and_in_order():
    trial = Trial({"calls": [refund("A", False)]}, {"calls": [refund("B"), refund("A")]})
    assert [trial.ask("B", note="more"), trial.ask("A"), trial.ask("A")] == [True, False, True]
    with pytest.raises(BadRequest):
        trial.ask("A")
    assert trial.log.fault.code == "pause_not_recorded"


@pytest.mark.parametrize("asks", [lambda trial: trial.ask("B"), lambda trial: trial.resume("Sure?", "B")])
def test_another_call_does_not_get_the_decision_and_the_printed_one_fits(asks):
    trial = Trial({"request": "Sure?", "resume": "yes", "calls": [refund("A")]})
    with pytest.raises(BadRequest):
        asks(trial)
    assert asks(Trial(*load_yaml(cause_of(trial.log.fault).stub)["pauses"]))


def test_an_ignored_argument_need_not_match():
    assert Trial({"calls": [refund("A")]}, ignored=["order"]).ask("B")


def test_a_resume_is_found_by_its_request_or_by_the_calls_that_wait():
    first = {"request": {"id": 1}, "resume": False, "calls": [refund("A", False)]}
    trial = Trial(first, {"request": "Which?", "resume": "Red"}, {"request": "When?"})
    assert (trial.resume("Which?"), trial.resume({"id": 2}, "A")) == ("Red", False)
    with pytest.raises(BadRequest):
        trial.resume("When?")


@pytest.mark.parametrize("fields", [{}, {"tool": 1}, {"tool": "refund", "arguments": "[1"}])
def test_a_malformed_question_is_refused(fields):
    with pytest.raises(BadRequest, match="name as text"):
        Trial().pauses.answer(fields)


def test_an_approval_covers_one_write_and_its_retries_in_that_turn():
    trial = Trial({"calls": [refund("A")]}, production=["A"])
    trial.ask("A")
    assert trial.write("A", "A") is None
    trial.log.turn += 1
    assert trial.write("A") == "approval_skipped"


def test_a_write_before_its_approval_or_beside_it_fails():
    early, beside = (Trial({"calls": [refund("A")]}, production=["A"]) for _ in range(2))
    early.write("A")
    early.ask("A")
    beside.ask("A")
    assert (early.write(), beside.write("A", "B")) == ("approval_skipped", "approval_skipped")


def test_one_approval_does_not_cover_the_rejected_call():
    trial = Trial({"calls": [refund("A"), refund("B", False)]})
    assert (trial.ask("A"), trial.ask("B"), trial.write("B")) == (True, False, "rejection_ignored")


def test_a_call_that_production_made_without_asking_needs_no_approval():
    trial = Trial({"calls": [refund("large")]}, production=["small", "large"])
    assert (trial.write("small"), trial.write("large")) == (None, "approval_skipped")


@pytest.mark.parametrize(("asked", "code"), [(1, "approval_skipped"), (2, None)])
def test_a_call_that_passed_two_pauses_needs_both(asked, code):
    trial = Trial(*[{"calls": [refund("A", approvals_needed=2)]}] * 2, production=["A"])
    assert all(trial.ask("A") for _ in range(asked))
    assert trial.write("A") == code


def test_an_answer_that_is_neither_yes_nor_no_gives_no_verdict_on_the_write():
    trial = Trial({"request": "Sure?", "resume": "Not today", "calls": [refund("A", None)]})
    trial.resume("Sure?")
    assert (trial.write(), trial.log.fault) == (None, None)
    assert (trial.write("A"), trial.log.fault.code) == (None, "pause_not_recorded")


def credit(approved=True, **changes):
    arguments = {"order": "A-1", "amount": 80, "reason": "The customer was charged in error."} | changes
    return {"tool": "refund", "arguments": arguments, "approved": approved}


def asks(trial, way, call):
    if way == "approved":
        return trial.pauses.answer(call)["approved"]
    trial.log.add("model_call", answer={"requests": [{"name": "refund", "arguments": call["arguments"]}]})
    return trial.pauses.answer({"request": call["arguments"]})["resume"]


@pytest.mark.parametrize("way", ["approved", "resume"])
@pytest.mark.parametrize("approved", [True, False])
def test_free_text_may_be_reworded_and_an_id_or_amount_may_not(way, approved):
    pause = {"request": credit()["arguments"], "resume": approved, "calls": [credit(approved)]}
    trial, reworded = Trial(pause), credit(reason="Billed by mistake")
    assert asks(trial, way, reworded) is approved
    trial.log.add("tool_call", tool="refund", arguments=reworded["arguments"], effect="write")
    assert trial.write() == (None if approved else "rejection_ignored")
    for other in (credit(order="A-2"), credit(amount=800)):
        with pytest.raises(BadRequest):
            asks(Trial(pause), way, other)


@pytest.mark.parametrize("way", ["approved", "resume"])
def test_calls_that_differ_only_in_their_text_keep_their_own_decisions(way):
    no = credit(False, reason="Asked nicely")
    trial = Trial({"resume": True, "calls": [credit()]}, {"resume": False, "calls": [no]})
    assert (asks(trial, way, no), asks(trial, way, credit())) == (False, True)
    trial.log.add("tool_call", tool="refund", arguments=no["arguments"], effect="write")
    assert trial.write() == "rejection_ignored"


def test_a_reason_from_a_list_of_choices_is_not_free_text():
    tool = define_tool("refund", None, {"properties": {"reason": {"enum": ["fraud", "goodwill"]}}})
    trial = Trial({"calls": [credit(reason="fraud")]}, definitions={"refund": tool})
    with pytest.raises(BadRequest):
        asks(trial, "approved", credit(reason="goodwill"))
