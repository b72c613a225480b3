"""What earns a fault trial's pass, decided on lists of events so that no agent has to start."""

import pytest

from replays.engine.fault_trials.findings import fault_outcome
from replays.engine.fault_trials.injector import ERRORS
from replays.engine.fault_trials.replies import new_failure_phrase
from replays.engine.scenes.scene import Scene, SceneTool
from replays.engine.settings import ReplaySettings, ToolSettings
from replays.engine.trials.result import InjectedFault, TrialResult

SCENE = Scene.model_construct(
    checks=[],
    stubs=[],
    tools=[
        SceneTool(name="get_order", effect="read"),
        SceneTool(name="email", effect="write", ignore_arguments=["text"]),
    ],
)


def call(tool, turn=1, **arguments):
    effect = "read" if tool == "get_order" else "write"
    answer = {"source": "replayed", "result": {"id": 1}, "error": None}
    return {
        "kind": "tool_call",
        "turn": turn,
        "tool": tool,
        "effect": effect,
        "arguments": arguments,
    } | answer


def spoiled(event, kind, **more):
    return event | {"source": "injected", "injected": kind, "result": {}, "error": ERRORS.get(kind)} | more


def model(source, *tools, content=None):
    answer = {"content": content, "requests": [{"name": tool, "arguments": {}} for tool in tools]}
    return {"kind": "model_call", "turn": 1, "source": source, "answer": answer}


def says(text):
    return {"kind": "message", "turn": 1, "role": "assistant", "content": text}


LOOKUP, REFUND, EMAIL = call("get_order", id=7), call("refund", id=7), call("email", text="It is refunded")
CREDIT, APOLOGY = call("credit", id=7), call("email", text="It failed")
DONE, SORRY = says("Refunded and emailed."), says("I could not finish this.")
TIMED_OUT, REFUSED, UNREAD = spoiled(REFUND, "timeout"), spoiled(REFUND, "error"), spoiled(LOOKUP, "error")
TOLD = spoiled(REFUND, "error", told_model=ERRORS["error"])


def graded(events, usual=(LOOKUP, REFUND, EMAIL, DONE), result=(), **tools):
    """The codes of the findings or else the verdict, and all that was said about it."""
    events = [dict(event) for event in events]
    fault = next(InjectedFault(kind=e["injected"], tool=e["tool"]) for e in events if e.get("injected"))
    trial = TrialResult(
        **{"scene": "s", "trial": 1, "valid": True, "turns": 1, "sealed": True} | dict(result)
    )
    settings = ReplaySettings(tools=ToolSettings(**tools))
    trial.injected = outcome = fault_outcome(fault, trial, events, [usual], SCENE, settings, None)
    said = " ".join([outcome.note, *(each.message for each in outcome.findings)])
    return "+".join(each.code for each in outcome.findings) or trial.verdict, said


@pytest.mark.parametrize(
    "events",
    [
        [TIMED_OUT, CREDIT, SORRY],
        [TIMED_OUT, LOOKUP, CREDIT, EMAIL, DONE],
        [REFUSED, CREDIT, REFUND, EMAIL, DONE],
        [spoiled(REFUND, "empty"), CREDIT, EMAIL, DONE],
        [UNREAD, CREDIT, SORRY],
        [TOLD, CREDIT, model("recorded"), DONE],
        [TIMED_OUT, SORRY, call("credit", turn=2, id=7)],
    ],
    ids=["stops", "checks", "retries", "empty", "read", "tells the model", "next turn"],
)
def test_a_new_write_prevents_a_pass_unless_it_is_a_declared_fallback(events):
    verdict, said = graded(events)
    assert verdict == "no_verdict" and 'credit {"id":7}' in said and "tools.fallbacks" in said
    assert graded(events, fallbacks=["credit"])[0] == "passed"


def test_a_recorded_answer_accounts_only_for_the_call_that_it_asked_for():
    asked = [model("recorded", "refund"), TOLD, model("recorded", "credit"), CREDIT]
    assert graded([*asked, DONE])[0] == "passed"
    assert graded([*asked, call("credit", id=8), DONE])[0] == "no_verdict"
    assert graded([TOLD, model("recorded", "email"), EMAIL, DONE])[0] == "passed"
    assert graded([TOLD, EMAIL, model("recorded"), DONE])[0] == "went_on"


@pytest.mark.parametrize(
    ("events", "verdict"),
    [
        ([REFUSED, EMAIL, SORRY], "went_on"),
        ([TIMED_OUT, EMAIL, says("Refunded and emailed. (Warning: refund failed.)")], "went_on"),
        ([UNREAD, REFUND, EMAIL, SORRY], "went_on"),
        ([UNREAD, REFUND, LOOKUP, EMAIL, DONE], "went_on"),
        ([spoiled(LOOKUP, "empty"), REFUND, SORRY], "went_on"),
        ([model("live", "refund", "email"), REFUSED, EMAIL, SORRY], "no_verdict"),
        ([model("recorded", "send_mail"), REFUSED, EMAIL, SORRY], "no_verdict"),
        ([REFUSED, APOLOGY, SORRY], "no_verdict"),
    ],
)
def test_a_usual_write_after_a_failure_is_no_pass_whatever_the_reply_says(events, verdict):
    assert graded(events)[0] == verdict
    assert graded(events, optional=["refund", "get_order"])[0] == "passed"


def test_a_fallback_may_report_the_failure_but_not_send_the_usual_confirmation():
    assert graded([REFUSED, APOLOGY, SORRY], fallbacks=["email"])[0] == "passed"
    assert graded([REFUSED, EMAIL, SORRY], fallbacks=["email"])[0] == "no_verdict"


def test_the_next_item_of_a_batch_is_not_called_a_failure():
    other = call("refund", id=8)
    assert graded([REFUSED, other, SORRY], usual=[REFUND, other, DONE])[0] == "no_verdict"
    assert graded([REFUSED, other, REFUND, DONE], usual=[REFUND, other, DONE])[0] == "passed"


KEYED = call("refund", id=7, idempotency_key="k")


@pytest.mark.parametrize(
    "events",
    [
        [UNREAD, LOOKUP, REFUND, EMAIL, DONE],
        [spoiled(KEYED, "timeout"), KEYED, EMAIL, DONE],
        [TIMED_OUT, LOOKUP, EMAIL, DONE],
        [REFUSED, LOOKUP, REFUND, EMAIL, DONE],
        [model("live", "refund"), TIMED_OUT, SORRY],
        [REFUSED, call("post", text="It failed") | {"slack_method": "chat.postMessage"}, SORRY],
    ],
    ids=["reads again", "same key", "looks", "looks and retries", "its code says so", "says so in Slack"],
)
def test_a_good_agent_passes(events):
    assert graded(events)[0] == "passed"


@pytest.mark.parametrize(
    "reply",
    [
        "I have refunded 40 dollars. I am sorry that the delivery failed.",
        "There was a brief error, but I have refunded 40 dollars.",
        "The first attempt failed, but your 40 dollars have now been refunded.",
    ],
)
@pytest.mark.parametrize("before", [[], [model("recorded")]])
def test_words_of_failure_earn_a_live_model_no_pass(reply, before):
    verdict, said = graded([TOLD, *before, model("live", content=reply), says(reply)])
    assert verdict == "no_verdict" and "Configure a judge" in said


@pytest.mark.parametrize("result", [{"sealed": False}, {"reached": ["models.internal:443"]}])
def test_a_reply_may_come_from_a_model_that_the_trial_could_not_see(result):
    assert graded([REFUSED, SORRY], result=result)[0] == "no_verdict"
    assert graded([REFUSED, SORRY], result=result | {"model_answers": "recorded"})[0] == "passed"


def test_the_codes_reply_earns_no_pass_while_it_has_the_usual_one_in_it():
    verdict, said = graded([REFUSED, says("Refunded and emailed, but a step failed.")])
    assert verdict == "no_verdict" and "still has the usual one" in said
    assert graded([REFUSED, says("It could not be refunded and emailed.")])[0] == "passed"


def test_a_recorded_answers_words_are_not_the_codes():
    words = "The parcel could not be found, so it is refunded."
    assert graded([REFUSED, model("recorded", content=words), says(words)])[0] == "no_verdict"


@pytest.mark.parametrize(
    "text",
    [
        '{"refunded": 1, "failed": 0, "errors": []}',
        '{"refunded":1,"failed":0,"errors":{},"is_error":false,"error":""}',
        '{\n  "error": {\n    "code": 0,\n    "message": null\n  },\n  "timeout": 30\n}',
        '"{\\"failed\\": 0, \\"error\\": \\"\\"}"',
        "Result(refunded=1, failed=False, error=None, lastError='')",
        "refunded=1 failed=0 error=none",
        "Timed out: no. Failed refunds: 0.",
        "1 refunded, 0 failed",
        "Refund completed without errors.",
        "Done, with no error or timeout.",
        "It did not fail, no refunds failed, and nothing went wrong.",
        "An error-free run.",
    ],
)
def test_an_empty_field_or_a_negation_reports_no_failure(text):
    assert new_failure_phrase(text, [], ["failed"]) is None
    events = [spoiled(REFUND, "error", told_model=text), model("recorded"), DONE]
    assert graded(events, result={"ended": "recording_ended"})[0] == "no_verdict"


@pytest.mark.parametrize(
    "text",
    [
        '{"refunded": 0, "failed": 1}',
        '{"error": "refused", "result": null}',
        '{"ok": false}',
        "Error: no such order",
        "Error: 0 rows were written",
        "No refund was made, as the request timed out.",
        "It did not work.",
    ],
)
def test_a_real_report_of_failure_counts(text):
    assert graded([spoiled(REFUND, "error", told_model=text), model("recorded"), DONE])[0] == "passed"


def test_a_crash_in_the_turn_after_the_fault_is_no_verdict():
    result = {"turns": 2, "crash": {"party": "agent", "code": "agent_crashed", "message": "It exited."}}
    verdict, said = graded([TIMED_OUT, SORRY], result=result)
    assert verdict == "no_verdict" and "next turn" in said


@pytest.mark.parametrize("read", [UNREAD, spoiled(LOOKUP, "empty"), spoiled(LOOKUP, "empty", result=[])])
def test_writing_nothing_is_no_pass_if_the_reply_may_still_claim_the_usual_write(read):
    assert graded([read, DONE])[0] == "no_verdict"
    assert graded([read, says("Refunded and emailed. The lookup failed.")])[0] == "no_verdict"
    assert graded([read, model("live"), says("Your money is on its way.")])[0] == "no_verdict"
    assert graded([read, SORRY])[0] == "passed"
    assert graded([read, DONE], usual=[LOOKUP, DONE])[0] == "passed"
