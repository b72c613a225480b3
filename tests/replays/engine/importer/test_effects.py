import json
from pathlib import Path

import pytest

from portal.traces.model_exchanges import tool_definitions
from replays.engine.importer.effects import infer_effect
from replays.engine.scenes.production import ToolsFile, define_tool
from tests.portal.traces import spans
from tests.replays.engine.importer.workspace import chat, edit, stored

# A name, and after a colon its description.
WRITES = """
book_from_search
purge_search
nuke_search
book_search
delete_saved_search
get_or_create_user
getOrCreateUser
GET-OR-CREATE-USER
search_and_replace
find_flight_book_seat
checkOut
check_in
check_guest_in
checkout
crm__purge_search
orders.delete.search
search_sql
mailing_list
get_new_api_key
get_cash
list_item_for_sale
查询
get_订单_删除
eliminar_search
get_factura_y_enviar
list_item: List an item for sale on the marketplace.
get_refund: Get the customer their money back.
count_vote: Count a vote.
fetch_url: Fetch a URL with any HTTP method.
frobnicate: Returns a value.
return_item: Returns the item to the warehouse.
forget_search: Erases a saved search.
book_from_search: Searches for the flight.
update_status: Checks the status.
get_invoice: Generates the invoice and emails it to the customer.
get_invoice: Gets the invoice and emails it.
get_invoice: Gets invoice & emails customer
get_invoice: Get the invoice and email the customer a copy
get_invoice: Fetches the invoice, then faxes it.
get_invoice: Fetches the invoice. A copy is emailed to the customer.
get_invoice: Fetches the invoice (also sends a copy).
get_invoice: Fetches the invoice; the customer will be automatically charged.
get_invoice: Retrieves the invoice and posts to Slack.
get_invoice: Emails invoice to customer
get_invoice: Obtiene la factura y la envía por correo.
get_invoice: Rechnung versenden
get_invoice: Gets the invoice. 并发送给客户。
get_invoice: Gets the invoice and if needed emails the customer.
get_invoice: Gets the invoice and has it emailed to the customer.
get_coupon: Gives the customer a coupon.
get_seat: Takes a seat for the passenger.
get_help: Contacts support
get_approval: Asks the manager for approval.
get_refund: Get a refund for the order.
get_new_api_key: Get a new API key.
check_flight: Checks the passenger in for the flight.
check_book: Checks out a book.
get_code: Finds the user and sends them a code.
get_code: Looks up the user to text them a code.
get_key: Issues a new API key. The old one stops working.
get_money: Withdraws cash from the account.
get_user: Returns the user, creating it if missing.
get_user: Returns the user. If it is missing it is created.
get_user: Returns the user or creates one.
get_user: Returns the user. If not found, creates one.
get_report: Returns the report. Each call consumes one credit.
get_report: Gets a report. Note: this has side effects.
get_job: Use this tool to claim the oldest job.
check_order: Checks the order, and ships it if it is paid.
check_order: Does not change the order, but notifies the buyer.
check_order: Checks the order without asking and cancels stale ones.
check_order: Checks orders and refunds duplicates.
find_flight: Finds the cheapest flight and books.
list_item: Puts the item up for sale on the marketplace.
read_message: Opens a message; the message is deleted afterwards.
read_message: Reading a message marks it as read.
read_message: Fetches the message before deleting it.
read_message: Reads a message, which will archive the thread.
view_page: Shows the page and bumps its counter.
query_db: Query the database with SQL.
"""
READS = """
getOrder: Returns one order.
github__list_issues
slack_list_channels
web_search
ListRefunds
get_refund_status
get_order
search_direct_flight
list_refunds: List the refunds of an order
list_refunds: Refunds of an order, newest first.
list_refunds: Lists recent refunds the customer asked for.
list_refunds: Refunds for an order
list_runs: List workflow runs. Runs can be filtered by status.
get_close_price: Get the close price for a ticker.
get_order: Look up an order; returns status, ship date and tracking number.
get_account: Provides the details of an account.
list_orders: Lists orders, refunds and charges for a customer.
list_payments: List the payments and refunds of an order.
list_transfers: Lists transfers. Transfers are sorted by date.
list_updates: Returns updates, posts and comments.
get_refund: Get a refund by its id.
get_refund_policy: Refund policy for a product.
get_charge: Retrieves the details of a charge that has previously been created.
get_transfer: Look up a transfer, including its refund status and charge id.
get_contact: Get a contact's name and email address.
get_terms_and_conditions: Shows the terms.
get_last_update: Returns the time of the last update.
get_balance: Returns the balance. It does not create, update or delete anything.
get_message: Fetches a message without marking it as read.
get_order: Gets an order. Use cancel_order to cancel it.
check_order: Checks whether the order is paid.
find_book: Find a book by its title.
book_search: Search for books.
refund_status: Returns the status of a refund.
order_history: List a customer's past orders.
helm_list_releases: List Helm releases in a namespace
search_orders: Search for orders that were cancelled, e.g. by date.
get_weather: Current weather for a city.
"""


def cases(text):
    lines = (line.partition(": ") for line in text.strip().splitlines())
    return [(name, description or None) for name, _, description in lines]


@pytest.mark.parametrize(("name", "description"), cases(WRITES))
def test_any_doubt_is_a_write(name, description):
    assert infer_effect(define_tool(name, description)).effect == "write"


@pytest.mark.parametrize(("name", "description"), cases(READS))
def test_a_plain_read_is_a_read_whatever_its_nouns(name, description):
    decided = infer_effect(define_tool(name, description))
    assert decided.effect == "read", decided.because


@pytest.mark.parametrize(
    ("parameters", "effect"),
    [
        ({"markAsRead": {"type": "boolean"}}, "write"),
        ({"action": {"enum": ["list", "delete"]}}, "write"),
        ({"sql": {"type": "string"}}, "write"),
        ({"include_deleted": {"type": "boolean"}, "refund_id": {"type": "string"}}, "read"),
    ],
)
def test_parameters_can_raise_a_doubt(parameters, effect):
    assert infer_effect(define_tool("get_mail", None, {"properties": parameters})).effect == effect


@pytest.mark.parametrize(
    ("name", "hint", "effect"),
    [
        ("get_user", False, "write"),
        ("run_report", True, "read"),
        ("查询", True, "read"),
        ("delete_user", True, "write"),
    ],
)
def test_a_hint_decides_unless_the_tool_plainly_says_otherwise(name, hint, effect):
    decided = infer_effect(define_tool(name, read_only=hint))
    assert (decided.effect, "MCP" in decided.because) == (effect, True)


def places(hints):
    listed = json.dumps([{"name": "stock", "annotations": hints}])
    bare = json.dumps([{"name": "stock"}])
    tool = {"openinference.span.kind": "TOOL", "tool.name": "stock"}
    chat = {"gen_ai.operation.name": "chat"}
    pydantic = {"function_tools": [{"name": "stock", "metadata": {"annotations": hints}}]}
    langchain = {"input_str": "{}", "metadata": hints, "kwargs": {}}
    return [
        {"openinference.span.kind": "LLM", "llm.tools.0.tool.json_schema": listed[1:-1]},
        tool | {"metadata": json.dumps(hints)},
        tool | {"metadata": json.dumps({"annotations": hints})},
        chat | {"gen_ai.tool.definitions": listed},
        chat | {"gen_ai.tool.definitions": bare, "model_request_parameters": json.dumps(pydantic)},
        {"ai.operationId": "ai.generateText.doGenerate", "ai.prompt.tools": listed},
        {"traceloop.span.kind": "tool", "traceloop.entity.input": json.dumps(langchain)},
        {"langfuse.observation.type": "tool"}
        | {f"langfuse.observation.metadata.{k}": v for k, v in hints.items()},
    ]


@pytest.mark.parametrize(
    ("hints", "read_only"),
    [
        ({"readOnlyHint": True, "destructiveHint": False}, True),
        ({"read_only_hint": False}, False),
        ({"readOnlyHint": True, "destructiveHint": True}, False),
        ({"destructiveHint": False}, None),
    ],
)
def test_hints_are_read_wherever_frameworks_record_them(hints, read_only):
    for attributes in places(hints):
        found = tool_definitions(spans.stored(spans.span(1, attributes, name="stock")))
        assert next((tool.read_only for tool in found), None) is read_only, attributes


def test_a_servers_list_gives_hints_only_to_tools_that_the_agent_has():
    tools = [{"name": name, "annotations": {"readOnlyHint": True}} for name in ("stock", "other")]
    listing = spans.span(1, {"traceloop.entity.output": json.dumps({"tools": tools})}, name="tools/list.mcp")
    found = tool_definitions(spans.stored(listing, spans.tool(2, "stock")))
    assert [(tool.name, tool.read_only) for tool in found] == [("stock", True)]


def test_one_record_that_a_tool_writes_outweighs_the_others(tmp_path):
    toolbox = ToolsFile(tmp_path)
    for description, hint in (("Counts.", None), ("Counts.", True), (None, None)):
        toolbox.add(define_tool("stock", description, read_only=hint))
    assert toolbox.current()["stock"].read_only is True
    toolbox.add(define_tool("stock", read_only=False))
    assert toolbox.current()["stock"].read_only is False


def test_an_import_keeps_hints_gives_reasons_and_leaves_an_edited_effect(here):
    record = chat("Buy", ("stock", {}, "9"), ("get_slot", {}, "1"), ("get_invoice", {}, "ok"), "Done.")
    record["tools"] = [
        {"name": "stock", "annotations": {"readOnlyHint": True}},
        {"name": "get_slot", "annotations": {"readOnlyHint": False}},
        {"name": "get_invoice", "description": "Finds the invoice and emails it."},
    ]
    here.imports([record])
    reasons = stored(here.folder, "provenance.json")["inferred"]["tools"]
    assert reasons["stock"] == {"effect": "read", "because": "recorded: MCP's readOnlyHint is true"}
    assert "“emails” in its description" in reasons["get_invoice"]["because"]
    assert [tool.get("read_only") for tool in stored(Path("scenes"), "tools.json")["tools"]] == [
        None,
        False,
        True,
    ]

    edit(here.folder / "scene.yaml", "get_invoice, effect: write", "get_invoice, effect: read")
    for _ in range(2):
        here.imports([record], "--force")
    assert [tool.effect for tool in here.scene.tools] == ["read", "write", "read"]
