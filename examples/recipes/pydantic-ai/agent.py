"""A shop's refund agent. Until fix.patch, it refunds an order as often as the model asks it to."""

from pathlib import Path

from pydantic_ai import Agent

agent = Agent("openai-chat:gpt-4.1", instructions="You handle refunds for a shop.")


@agent.tool_plain
def get_order(order_id: str) -> dict:
    """Get an order's item and price."""
    return {"order_id": order_id, "item": "kettle", "price": 40}


@agent.tool_plain
def refund(order_id: str) -> str:
    """Refund an order in full."""
    with Path("refunds.log").open("a") as ledger:
        print(order_id, file=ledger)
    return f"Refunded {order_id}."
