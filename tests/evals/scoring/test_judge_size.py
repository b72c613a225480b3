import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.evals.scoring.builders import call, run
from tests.evals.scoring.judges import EVERYTHING, events, prompt

LONG = run(input="start " + "é" * 5000 + " end")


def size(made):
    schema = json.dumps(made.schema, separators=(",", ":"))
    return 200 + len((schema + "".join(message["content"] for message in made.messages)).encode())


def test_the_smaller_limit_holds_to_the_byte():
    whole = prompt(LONG)
    exact = size(whole)
    assert prompt(LONG, most_bytes=exact, max_input_bytes=exact, when_too_long="cut") == whole
    assert prompt(LONG, most_bytes=exact - 1).code == "evidence_too_long"
    assert prompt(LONG, most_bytes=exact, max_input_bytes=exact - 1).code == "evidence_too_long"
    assert prompt(LONG, most_bytes=0, when_too_long="cut").code == "evidence_too_long"


def test_a_long_text_loses_its_middle_and_the_judge_is_told():
    made = prompt(LONG, most_bytes=3000, when_too_long="cut")
    person, agent = (event["text"] for event in events(made))
    assert person.startswith("start é") and person.endswith("é end")
    assert f"[… {made.cut_characters} characters cut …]" in person
    assert person.count("é") + made.cut_characters == 5000
    assert agent == LONG.output
    assert 2990 < size(made) <= 3000
    assert "characters cut" in made.messages[0]["content"]
    assert "characters cut" not in prompt(LONG).messages[0]["content"]


def test_a_long_conversation_keeps_its_first_and_last_turns():
    made = prompt(*[run()] * 200, most_bytes=3000, when_too_long="cut")
    shown = events(made)
    [mark] = [event for event in shown if event["type"] == "cut"]
    assert (shown[0]["turn"], shown[-1]["turn"], len(shown) - 1 + mark["events"]) == (1, 200, 400)


@settings(deadline=None, max_examples=50)
@given(st.text('a"\n😀', min_size=1, max_size=5), st.integers(0, 400), st.integers(5000, 9000))
def test_cut_evidence_always_fits(piece, repeats, limit):
    subject = run(*[call("t", [piece] * repeats, result=piece * repeats)] * 9, input=piece * repeats)
    assert size(prompt(subject, evidence=EVERYTHING, most_bytes=limit, when_too_long="cut")) <= limit
