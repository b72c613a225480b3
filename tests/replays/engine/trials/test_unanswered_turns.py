import pytest

from replays.engine.trials.verdict import unanswered_turn, without_empty_answers


@pytest.mark.parametrize(
    ("answer", "productions", "counts"),
    [
        *((empty, "Sent.", False) for empty in ("{}", " [] ", '""', '{"text": null}', '[{"text": " "}]')),
        *((empty, "Sent.", False) for empty in ("```json\n{}\n```", "{'text': '', 'id': None}")),
        *((lost, "Sent.", False) for lost in ("[object Promise]", "<coroutine object reply at 0x7f>")),
        *((thought, "Sent.", False) for thought in ("<think></think>", "<think>Hm.</think>\n", "<think>Hm")),
        ('{"answer": "", "citations": [], "confidence": 0}', '{"answer": "Sent.", "citations": [1]}', False),
        ('{"message": {"role": "assistant", "content": ""}, "done": true}', "Sent.", False),
        ("{'reply': None, 'escalate': False, 'confidence': 0.5}", "Sent.", False),
        ('{"answer": "", "category": "billing"}', "Sent.", True),
        ('{"answer": 0, "confidence": 0}', "Sent.", True),
        ("<think>Hm.</think>Sent.<think></think>", "Sent.", True),
        ("{}", '{"refund": 7}', False),
        ("{}", "{}", True),
        ('{"refunds": []}', '{"refunds": [7]}', True),
        ('{"refund": false}', "Sent.", True),
        ("[sent]", "Sent.", True),
    ],
)
def test_empty_json_is_an_answer_only_where_production_shows_that_it_can_be(answer, productions, counts):
    events = [
        {"kind": "message", "turn": 1, "role": role, "content": text}
        for role, text in (("user", "Refund me"), ("assistant", answer))
    ]
    assert (unanswered_turn(without_empty_answers(events, [productions]), "customer_done") is None) == counts
