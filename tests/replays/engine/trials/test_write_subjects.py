import pytest

from replays.engine.scenes.write_arguments import names_a_target
from replays.engine.scenes.write_subjects import WriteSubject


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("the printer is broken", "The printer  is broken", True),
        ("Call Maria Lopez about INV-7", "Maria Lopez wants a call about inv-7.", True),
        ("Call Maria Lopez about INV-7", "Call John Smith about INV-7", False),
        ("Call Maria Lopez about INV-7", "Call Maria Lopez and John about INV-7", False),
        ("pay maria 80 dollars for INV-7", "pay john 80 dollars for INV-7", False),
        ("Maria is owed 80 dollars", "John is owed 80 dollars", False),
        ("Call Maria on 555 0134", "Call Maria on 555 0987", False),
        ("Write to ann@a.example", "Write to bob@a.example", False),
        ("call maria about the fee", "call john about the fee", False),
        ("给张三退款 80 元", "给李四退款 80 元", False),
    ],
)
def test_two_texts_have_the_same_subject_only_if_they_show_it(one, other, same):
    first, second = (
        WriteSubject.of({"task": {"details": text, "nonce": text[::-1]}}) for text in (one, other)
    )
    assert first.is_same(second) is second.is_same(first) is same


def test_without_production_s_text_only_the_entry_s_ids_can_vouch():
    subject = WriteSubject.of({"details": "Call Maria about INV-7"})
    assert subject.names_only(["INV-7"]) and not subject.names_only([])


def test_a_priority_or_an_amount_is_no_target():
    assert names_a_target({"customer": "Maria de la Cruz"}) and names_a_target({"ref": "A-1"})
    assert not names_a_target({"priority": "high", "amount": 80})
