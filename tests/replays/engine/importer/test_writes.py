import pytest

from replays.engine.importer.writes import writes_check
from replays.engine.scenes.production import define_tool, read_production
from replays.engine.scenes.write_arguments import may_vary
from replays.engine.scenes.writes import MadeWrite
from tests.portal.traces import spans
from tests.replays.engine.importer.workspace import chat, edit, otlp


@pytest.mark.parametrize(
    ("name", "value", "varies"),
    [
        ("reason", "late", True),
        ("refundNotes", ["late", "broken"], True),
        ("title", "恢复 Figma 编辑席位", True),
        ("motivo", "el pedido llegó tarde", True),
        ("emoji_name", "+1", True),
        ("idempotencyKey", "7f3a", True),
        ("order_id", "ABC", False),
        ("message_id", "first of the day", False),
        ("subject", "user_123", False),
        ("payee", "Acme Trading Ltd", False),
        ("shipping_address", "12 rue de la paix", False),
        ("query", "delete from orders where id = 1", False),
        ("priority", "high", False),
        ("amount", 900, False),
        ("body", {"order_id": "A-1"}, False),
    ],
)
def test_only_free_text_may_vary(name, value, varies):
    assert may_vary(name, value) is varies


def allowed(here, arguments, *options):
    here.imports([chat("Go", ("update", arguments, "ok"), "Done")], *options)
    (entry,) = here.scene.checks[-1].writes
    return entry


def test_free_text_is_ignored_at_any_depth_and_the_rest_is_compared(here):
    entry = allowed(here, {"body": '{"items": [{"sku": "S1", "note": "cracked"}]}'})
    assert (entry.arguments, entry.ignore) == ({"body": {"items": [{"sku": "S1"}]}}, ["note"])
    for items, fits in (
        ([{"sku": "S1", "note": "It broke"}], True),
        ([{"sku": "S2", "note": "cracked"}], False),
        ([{"sku": "S1"}, {"sku": "S2"}], False),
    ):
        assert entry.fits(MadeWrite("update", {"body": {"items": items}})) is fits


def test_a_reason_that_the_schema_lists_is_compared(here):
    assert allowed(here, {"reason": "no longer needed"}).ignore == ["reason"]
    schema = {"properties": {"reason": {"$ref": "#/$defs/R"}}, "$defs": {"R": {"enum": ["no longer needed"]}}}
    definitions = {"update": define_tool("update", None, schema)}
    (entry,) = writes_check(read_production(here.folder).runs, [], definitions).writes
    assert entry.arguments == {"reason": "no longer needed"}


@pytest.mark.parametrize("options", [[], ["--redact"]])
def test_a_secret_is_not_copied_into_the_check(here, options):
    entry = allowed(here, {"user": "ben", "password": "Winter2024!x"}, *options)
    assert (entry.arguments, entry.ignore) == ({"user": "ben"}, ["password"])


def test_a_write_whose_arguments_are_unknown_gets_no_check(here):
    report = here.imports(
        [otlp(spans.agent(1, "Go", "Done"), spans.tool(2, "update", '{"id": "A', parent=1))]
    )
    assert [check.name for check in here.scene.checks] == ["resolves_the_request"]
    assert any("No check of the writes" in warning for warning in report["warnings"])


def test_a_second_import_follows_an_edited_effect(here):
    allowed(here, {"id": 1})
    edit(here.folder / "scene.yaml", "effect: write", "effect: read")
    here.imports([chat("Go", ("update", {"id": 1}, "ok"), "Done")], "--force")
    assert here.scene.checks[-1].writes == []


@pytest.mark.parametrize(
    ("summary", "fits"),
    [
        ("The customer wants a-1 refunded within 20min", True),
        ("A refund is wanted, see KB-20417", True),
        ("Refund A-1, but not B-2", True),
        ("Please refund order B-2", False),
    ],
)
def test_where_only_free_text_names_the_order_it_may_not_name_another(here, summary, fits):
    entry = allowed(here, {"summary": "Refund order A-1 in 15min, by 2027-01-02", "priority": "high"})
    assert entry.about == ["A-1"]
    assert entry.fits(MadeWrite("update", {"summary": summary, "priority": "high"})) is fits
