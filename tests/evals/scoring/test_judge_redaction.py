import pytest

from evals.scoring.patterns import Redactor
from tests.evals.scoring.builders import call, run
from tests.evals.scoring.judges import events, prompt


@pytest.mark.parametrize("pattern", ["(", "(?=a)", "", "a*", "^", r"\b", "a|$", "\ud800"])
def test_a_bad_pattern_is_refused_by_its_index(pattern):
    with pytest.raises(ValueError, match=r"^patterns\[1\] "):
        Redactor(["fine", pattern])


@pytest.mark.parametrize(
    ("patterns", "text", "expected"),
    [
        (["abc", "bcde", "c"], "é abcde é abc", ("é [redacted] é [redacted]", 2)),
        (["x", "red"], "x", ("[redacted]", 1)),
    ],
)
def test_matches_are_found_in_the_original_and_overlaps_merged(patterns, text, expected):
    assert Redactor(patterns).redact(text) == expected


def test_keys_numbers_names_and_errors_are_redacted():
    made = prompt(
        run(call("pay4111", {"4111": [4111, 7, True], "4222": None}, result=None, error="bad 4111")),
        evidence=["tool_calls"],
        patterns=[r"4\d{3}"],
    )
    [event] = events(made)
    assert event["arguments"] == {"[redacted]": ["[redacted]", 7, True], "[redacted] (2)": None}
    assert (event["name"], event["error"], made.redactions) == ("pay[redacted]", "bad [redacted]", 5)


def test_a_cut_cannot_split_a_secret():
    subject = run(input="sk-QQQQQQQQQQQQQQQQQQQQ " * 500)
    for limit in range(2500, 2530):
        made = prompt(subject, patterns=["sk-Q{20}"], when_too_long="cut", most_bytes=limit)
        assert made.cut_characters
        assert "Q" not in made.messages[1]["content"]
