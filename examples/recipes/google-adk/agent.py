"""A shop's refund agent. Until fix.patch, it refunds an order as often as the model asks it to."""

from pathlib import Path

from google.adk.agents import Agent


def get_order(order_id: str) -> dict:
    """Get an order's item and price."""
    return {"order_id": order_id, "item": "kettle", "price": 40}


def refund(order_id: str) -> str:
    """Refund an order in full."""
    with Path("refunds.log").open("a") as ledger:
        print(order_id, file=ledger)
    return f"Refunded {order_id}."


root_agent = Agent(
    name="refunds",
    model="gemini-2.5-flash",
    instruction="You handle refunds for a shop.",
    tools=[get_order, refund],
)
