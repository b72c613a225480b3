"""A shop's refund agent. Until fix.patch, it refunds an order as often as the model asks it to."""

from pathlib import Path

from agents import Agent, function_tool


@function_tool
def get_order(order_id: str) -> dict:
    """Get an order's item and price."""
    return {"order_id": order_id, "item": "kettle", "price": 40}


@function_tool
def refund(order_id: str) -> str:
    """Refund an order in full."""
    with Path("refunds.log").open("a") as ledger:
        print(order_id, file=ledger)
    return f"Refunded {order_id}."


agent = Agent(
    "refunds", model="gpt-4.1", instructions="You handle refunds for a shop.", tools=[get_order, refund]
)
