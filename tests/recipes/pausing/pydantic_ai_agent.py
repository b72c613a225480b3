from production import approved, serve
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from replayproof_sdk import tool

agent = Agent("openai-chat:gpt-4.1", output_type=[str, DeferredToolRequests])
history = []


@agent.tool_plain(requires_approval=True)
@tool
def refund(order_id: str) -> str:
    """Refund an order in full."""
    return f"Refunded {order_id}."


async def reply(messages):
    result = await agent.run(messages[-1]["content"], message_history=history)
    while isinstance(result.output, DeferredToolRequests):
        decisions = {
            call.tool_call_id: approved(call.tool_name, call.args) for call in result.output.approvals
        }
        given = DeferredToolResults(approvals=decisions)
        result = await agent.run(message_history=result.all_messages(), deferred_tool_results=given)
    history[:] = result.all_messages()
    return result.output


serve(reply, Agent.instrument_all)
