import pytest

from evals.scoring.config import InvalidConfig
from tests.evals.scoring.judges import LEVELS, judge


def second(**level):
    return {"levels": [LEVELS[0], LEVELS[1] | level]}


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"question": " "}, "question: must not be empty."),
        ({"levels": LEVELS[:1]}, "levels: needs at least 2"),
        ({"levels": LEVELS * 11}, "levels: has 22 entries; the limit is 20."),
        (second(score=1), "levels: all have the same score"),
        (second(score=1.5), "levels[1].score: must be at most 1."),
        (second(score=-1), "levels[1].score: must be at least 0."),
        (second(score=True), "levels[1].score: must be a number."),
        (second(name="Good"), "levels[1].name: “Good” is the name of an earlier level."),
        (second(name="x" * 121), "levels[1].name: is longer than 120 characters."),
        (second(name="a\nb"), "levels[1].name: must be one line"),
        (second(scor=1), "levels[1]: “scor” is not a known key. Did you mean score?"),
        ({"evidence": []}, "evidence: is empty"),
        (
            {"evidence": ["tools"]},
            "evidence[0]: “tools” is not a known class of evidence. Did you mean tool_",
        ),
        ({"model": ""}, "model: must not be empty."),
        ({"max_completion_tokens": 10**7}, "max_completion_tokens: must be at most 1,000,000."),
        ({"when_too_long": "cutt"}, "when_too_long: “cutt” is not a known choice. Did you mean cut?"),
    ],
)
def test_a_bad_config_is_refused_with_its_place(config, message):
    with pytest.raises(InvalidConfig) as refused:
        judge(**config)
    assert refused.value.message.startswith(message)


def test_one_meaning_has_one_config_which_reads_back():
    config = judge(evidence=["context", "messages", "context"], model=None).config
    assert config == judge(evidence=["messages", "context"], when_too_long="refuse").config
    assert judge(**config).config == config


def test_the_description_has_the_question_levels_and_evidence():
    assert judge().description == [
        "The judge is asked: Did it help?",
        "“good” scores 1: It helped.",
        "“bad” scores 0.",
        "The judge sees what the person and the agent said.",
    ]
