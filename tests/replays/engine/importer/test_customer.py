import json

import pytest

from tests.portal.traces import spans
from tests.replays.engine.importer.workspace import chat, everything, otlp, stored
from tests.support.provider import completion, http_error

GONE = "[what the agent named]"
PRINTER = chat("No printer here", "Look for PRN-4F-EAST.", "PRN-4F-EAST is missing, desk D-4112", "Noted.")


def writes(goal, *facts):
    return completion(json.dumps({"goal": goal, "facts": facts}))


def about_customer(folder):
    return stored(folder, "provenance.json")["inferred"]["customer"]


@pytest.mark.parametrize(
    ("turns", "fact"),
    [
        (["Help", "Try PRN-4F-EAST.", "no prn 4f east here"], f"no {GONE} here"),
        (["Help", "Try PRN-4F-EAST.", "找不到PRN-4F-EAST啊"], f"找不到{GONE}啊"),
        (["Help", "That is $1,200.00.", "1200, not 12000?"], f"{GONE}, not 12000?"),
        (["Help", "Mail it@corp.example.", "it@corp.example bounced"], f"{GONE} bounced"),
        (["Help", ("find", {}, "Queue PRN-4F-EAST"), "Try PRN-4F-EAST.", "PRN-4F-EAST?"], "PRN-4F-EAST?"),
        (["I am at KL-20417", "KL-20417, right?", "Yes, KL-20417"], "Yes, KL-20417"),
        (["Help", "We have a 24-hour rule.", "I am in the 24-hour window"], "I am in the 24-hour window"),
        # A tool that echoes the agent's invention does not make it the person's.
        (["Help", "Use AB-1234.", "Ok", ("add", {}, "AB-1234 added"), "Done.", "AB-1234?"], f"{GONE}?"),
        (["Help", "Use AB-1234.", "Ok", "Or not.", "AB-1234?", ("add", {}, "AB-1234"), "Done."], f"{GONE}?"),
    ],
)
def test_only_what_the_agent_said_first_is_left_out(here, turns, fact):
    here.imports([chat(*turns)])
    assert here.scene.customer.facts[-1] == fact


def test_turns_known_only_as_history_count_and_are_reported(here):
    history = [("First", "Go on.")]
    here.imports([otlp(*spans.turn(1, "Second", "Done.", history=history, user="U1"))])
    assert (here.scene.customer.goal, here.scene.customer.facts, here.scene.user_id) == (
        "First",
        ["Second"],
        "U1",
    )
    assert "earlier_turns" in [gap["code"] for gap in stored(here.folder, "provenance.json")["missing"]]


def test_an_unrecorded_message_is_not_made_up(here):
    report = here.imports([otlp(spans.tool(1, "get_time", {}, "noon"))])
    assert (here.scene.task, here.scene.customer) == (None, None)
    assert "first message was not recorded" in report["warnings"][0]


def test_a_model_sees_only_the_person_and_its_words_are_filtered(here, model):
    model.answer = writes("You need PRN-4F-EAST.", "Your desk is D-4112.", "Your badge is B-99999.")
    here.imports([PRINTER])
    (request,) = model.requests
    assert json.loads(request["messages"][1]["content"]) == [
        "No printer here",
        f"{GONE} is missing, desk D-4112",
    ]
    assert b"Noted" not in model.raw[0]
    assert here.scene.customer.model_dump() == {
        "goal": f"You need {GONE}.",
        "facts": ["Your desk is D-4112."],
    }
    assert about_customer(here.folder) == {
        "written_by": "model",
        "model": "writer",
        "left_out": ["PRN-4F-EAST"],
    }


def test_no_model_is_called_for_a_task_or_a_scene_that_exists(here, model):
    model.answer = writes("You want a printer.")
    records = [PRINTER, chat("One question", "One answer.")]
    here.imports(records)
    before = everything()
    report = here.imports(records)
    assert (len(model.requests), report["model_calls"], everything()) == (1, 0, before)


@pytest.mark.parametrize(
    "answer", [http_error(500), completion("Sure!"), writes(" "), writes("You are ZZ-98765.")]
)
def test_a_model_that_fails_is_replaced_in_plain_sight(here, model, answer):
    model.answer = answer
    report = here.imports([PRINTER])
    about = about_customer(here.folder)
    assert (here.scene.customer.goal, about["written_by"]) == ("No printer here", "messages")
    assert about["model_failure"] in report["warnings"][0]


def test_a_model_that_keeps_failing_is_left_alone(here, model):
    model.answer = http_error(503)
    report = here.imports([chat(f"Case {n}", "Go on.", "More", "Done.") for n in range(5)])
    assert (len(model.requests), report["customers"]) == (3, {"model": 0, "messages": 5})


def test_a_provider_without_a_model_name_is_not_called(here, model, monkeypatch):
    monkeypatch.delenv("REPLAYPROOF_JUDGE_MODEL")
    assert "REPLAYPROOF_JUDGE_MODEL" in here.imports([PRINTER])["warnings"][0]
    assert model.requests == []


def test_the_import_says_that_it_asked_a_model_and_can_be_told_not_to(here, model):
    model.answer = writes("You want a printer.")
    assert (here.imports([PRINTER], "--no-model")["model_calls"], model.requests) == (0, [])
    done = here.run("import", "--offline", here.file(PRINTER), "--force")
    assert "Sent the person's messages of 1 conversation to your model" in done.out


def test_a_model_is_not_given_messages_that_hold_a_secret(here, model):
    report = here.imports([chat("Log me in", "With what?", "My password is Winter2024!x", "Done.")])
    assert model.requests == [] and "secret_found" in report["warnings"][0]
    assert here.scene.customer.facts == ["My password is Winter2024!x"]
