import pytest

from tests.scoring.judges import judge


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
