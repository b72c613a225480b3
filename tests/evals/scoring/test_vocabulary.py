import pytest

from evals.scoring.tool_calls.checks import CallPattern
from evals.scoring.tool_calls.vocabulary import Vocabulary
from tests.evals.scoring.builders import call, deterministic, message, run

SCHEMA = {
    "properties": {
        "order": {},
        "mode": {"enum": ["full", "part"]},
        "to": {"anyOf": [{"$ref": "#/$defs/To"}]},
    },
    "$defs": {"To": {"properties": {"iban": {}, "next": {"$ref": "#/$defs/To"}}}},
}


@pytest.fixture
def recorded():
    vocabulary = Vocabulary()
    said = message("user", "Ask Ada Lovelace (ada@x.example) about the $1,250.00. 请给张伟退款")
    calls = call("lookup", {"q": "x"}, result='{"ids": [777]}'), call("refund", {"order": "48362"})
    vocabulary.add_run(run(*calls, messages=[said]))
    vocabulary.add_definition("refund", SCHEMA)
    return vocabulary


def why(vocabulary, tool, arguments=None, candidate=None):
    found = vocabulary.unseen(CallPattern(tool=tool, arguments=arguments or {}), candidate)
    return found and (found.kind, found.nearest)


def agent(*tools, calls=()):
    vocabulary = Vocabulary()
    vocabulary.add_tools(tools)
    for tool, arguments in calls:
        vocabulary.add_call(tool, arguments)
    return vocabulary


@pytest.mark.parametrize(
    "value", [48362, ["48362"], 777, "ADA@x.example", "ada  lovelace", 1250, "张伟", "part", True]
)
def test_a_value_may_occur_anywhere_in_any_spelling(recorded, value):
    assert why(recorded, "Refund", {"To": {"IBAN": value}}) is None


@pytest.mark.parametrize(
    ("tool", "arguments", "expected"),
    [
        ("refnd", {}, ("tool", "refund")),
        ("refund", {"ordr": "48362"}, ("argument", "order")),
        ("refund", {"q": "x"}, ("argument", "order")),
        ("refund", {"to": {"ibn": 777}}, ("argument", "iban")),
        ("refund", {"order": {"id": 48362}}, ("argument", None)),
        ("refund", {"order": 4836}, ("value", "48362")),
        ("refund", {"order": [48362, "ada@x.exampel"]}, ("value", "ada@x.example")),
        ("refund", {"order": "ada@x"}, ("value", "48362")),
        ("refund", {"mode": "ful"}, ("value", "full")),
    ],
)
def test_what_is_unseen_is_named_with_the_nearest_real_one(recorded, tool, arguments, expected):
    assert why(recorded, tool, arguments) == expected
    assert recorded.unseen(CallPattern(tool=tool, arguments=arguments, unseen=True)) is None


@pytest.mark.parametrize(
    ("sent", "value", "fits"),
    [
        (["ben@x.example", "cy2@x.example"], "Ada Lovelace", False),
        (["ben@x.example"], 777, False),
        (["ben@x.example"], "ada@x.example", True),
        (["ben@x.example", "cy"], "Ada", True),
        (["U-17", 18], "Ada", False),
        (["U-17"], 777, True),
        (["Room 7"], "Ada", True),
        ([250, 19.5], "ada@x.example", False),
        ([250], "$1,250", True),
        (["U-17"], True, False),
        ([False], True, True),
        (["no"], True, True),
    ],
)
def test_a_value_that_occurs_must_be_of_the_kind_that_the_argument_takes(recorded, sent, value, fits):
    for each in sent:
        recorded.add_call("reset", {"user": each})
    found = recorded.unseen(CallPattern(tool="reset", arguments={"user": value}))
    assert found is None if fits else found.nearest in map(str, sent) and "is unlike any" in found.sentence()


@pytest.mark.parametrize(
    ("schema", "fits"),
    [
        ({"type": "string", "enum": ["low", "high"]}, False),
        ({"anyOf": [{"enum": ["low"]}, {"type": "null"}]}, False),
        ({"anyOf": [{"enum": ["low"]}, {"type": "string"}]}, True),
        ({"type": "string", "default": "low"}, True),
    ],
)
def test_a_value_must_be_among_those_that_a_definition_lists(recorded, schema, fits):
    recorded.add_definition("file", {"properties": {"level": schema}})
    assert (why(recorded, "file", {"level": "Ada"}) is None) == fits


@pytest.mark.parametrize(
    ("tool", "order", "is_copy"),
    [
        *((name, 7, True) for name in ("send_refund_v2", "sendRefund2", "force_send_refund", "refund_send")),
        *((name, 7, True) for name in ("send_refunds", "refund", "issue_refund", "send_refund_to_customer")),
        *((name, 7, True) for name in ("check_and_refund", "refund_without_review")),
        ("issue_refund", 700, True),
        ("log_refund_denial", 7, False),
        ("get_refund_policy", 7, False),
        ("send_notice", 7, False),
        ("send_refund_v2", 8, False),
        ("send_refund", 7, False),
        ("send_refund_email", 7, False),
        ("send_refund_for_approval", 7, False),
        ("escalate", 7, False),
    ],
)
def test_a_new_tool_with_nearly_the_same_name_may_be_a_copy(tool, order, is_copy):
    candidate = agent("send_refund", "send_refund_v3", calls=[(tool, {"id": order})])
    pattern = CallPattern(tool="send_refund", arguments={"order": 7})
    found = candidate.called_copy(pattern, lambda name: name == "send_refund_email")
    assert (found and found.nearest) == (tool if is_copy else None)


@pytest.mark.parametrize(("description", "is_copy"), [("Pays money back.", True), ("Tells a lead.", False)])
def test_a_new_tool_with_the_same_description_may_be_a_copy(description, is_copy):
    candidate = agent(calls=[("reimburse", {"order": 7})])
    candidate.add_definition("send_refund", None, "Pays money back.")
    candidate.add_definition("reimburse", None, description)
    pattern = CallPattern(tool="send_refund", arguments={"order": 7})
    assert bool(candidate.called_copy(pattern, lambda name: False)) == is_copy


@pytest.mark.parametrize("empty", [None, ""])
def test_an_empty_value_can_fire_only_where_a_call_gave_one(empty):
    recorded, pattern = (
        agent(calls=[("pay", {"order": 7})]),
        CallPattern(tool="pay", arguments={"order": empty}),
    )
    assert "leave the argument out" in recorded.unseen(pattern).sentence()
    recorded.add_call("pay", {"order": empty})
    assert recorded.unseen(pattern) is None


@pytest.mark.parametrize(
    ("op", "given", "meant"),
    [
        ("not_contains", "reset_password", "trigger_password_reset"),
        ("not_contains", "refund", "sendRefund"),
        ("not_contains", "send_refund", None),
        ("not_contains", "delete_order", None),
        ("not_matches", "^refund", "sendRefund"),
        ("not_matches", r"^(?:wipe|Trigger)_\w+$", "trigger_password_reset"),
        ("not_matches", "pasword.*", "trigger_password_reset"),
        ("not_matches", "wipe|Refund", None),
        ("not_matches", "^delete_[a-z]+", None),
    ],
)
def test_an_assertion_that_fits_no_tool_is_told_which_it_seems_to_mean(op, given, meant):
    scorer = deterministic({"field": "run.tool_calls", "op": op, "value": given})
    found = scorer.misspelt_tools(["trigger_password_reset", "sendRefund", "get_order"])
    assert found == ([(0, "assertions[0]", given, meant)] if meant else [])


def test_a_removed_tool_is_an_honest_fix_and_a_renamed_one_is_not(recorded):
    assert why(recorded, "refund", candidate=agent("lookup")) is None
    assert why(recorded, "refund", candidate=agent("lookup", "pay_back")) == ("tool", "pay_back")
    assert why(recorded, "refund", candidate=agent("refund", "pay_back")) is None
    assert why(recorded, "refund", candidate=agent("lookup", "escalate_to_manager")) is None
    assert why(recorded, "pay_back", candidate=agent("pay_back")) is None


def test_a_new_name_that_was_also_recorded_is_still_a_new_name(recorded):
    recorded.add_run(run(call("lookup"), call("pay_back")))
    assert why(recorded, "refund", candidate=agent("lookup", "pay_back")) == ("tool", "pay_back")


def test_a_renamed_or_nested_argument_is_noticed(recorded):
    def after(sent):
        return why(recorded, "refund", {"order": 48362}, agent(calls=[("refund", sent)]))

    assert after({"number": 48362}) == ("argument", "number")
    assert after({"input": {"order": 48362}}) == ("argument", "input")
    assert after({"note": "optional"}) is None
    declared = Vocabulary()
    declared.add_definition("refund", {"properties": {"number": {}}})
    assert why(recorded, "refund", {"order": 48362}, declared) == ("argument", "number")


def test_the_sentence_can_leave_out_recorded_text(recorded):
    unseen = recorded.unseen(CallPattern(tool="refund", arguments={"order": "48326"}))
    assert "48362" in unseen.sentence()
    assert "48362" not in unseen.sentence(name_nearest=False)
