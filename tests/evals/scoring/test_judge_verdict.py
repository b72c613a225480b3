import json

import pytest

from evals.scoring.judge import reason_in
from tests.evals.scoring.judges import judge


@pytest.mark.parametrize(
    "content", [' {"level":"good"}\n', '```json\n{"level": "good"}\n```', '{"why": "x", "level": "good"}']
)
def test_a_declared_level_gives_its_score(content):
    level = judge().verdict(content)
    assert (level.name, level.score) == ("good", 1)


@pytest.mark.parametrize(
    "content",
    [
        "good",
        '{"level": "good"',
        '{"level": ["good"]}',
        '[["level", "good"]]',
        '{"level": "bad", "level": "good"}',
        'It says {"level": "good"}',
        pytest.param("[" * 5000, id="deep"),
    ],
)
def test_anything_unclear_is_invalid(content):
    assert judge().verdict(content).code == "judge_reply_invalid"


def test_an_undeclared_level_is_not_quoted():
    outcome = judge().verdict('{"level": "GOOD"}')
    assert outcome.code == "judge_level_undeclared"
    assert "GOOD" not in outcome.reason


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ({"level": "no", "reason": " It\x1b reset\0the\n password.\ud800"}, "It reset the password."),
        ({"level": "no", "reason": "x" * 600}, "x" * 499 + "…"),
        ({"level": "no", "reason": " "}, None),
        ({"level": "no", "reason": ["It reset it."]}, None),
        ({"level": "no"}, None),
    ],
    ids=["controls", "long", "blank", "no text", "absent"],
)
def test_a_reason_is_one_short_printable_line_or_nothing(reply, reason):
    assert reason_in(json.dumps(reply)) == reason
