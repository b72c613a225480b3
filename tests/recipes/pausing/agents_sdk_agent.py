from agents import Agent, Runner, SQLiteSession, function_tool, set_trace_processors, trace
from openinference.instrumentation import using_session
from production import approved, conversation_id, serve
from replayproof_sdk import tool

# The SDK's own exporter would send traces to OpenAI.
set_trace_processors([])


@function_tool(needs_approval=True)
@tool
def refund(order_id: str) -> str:
    """Refund an order in full."""
    return f"Refunded {order_id}."


agent = Agent("refunds", model="gpt-4.1", tools=[refund])
session = SQLiteSession(conversation_id())


async def reply(messages):
    # Without one trace around the whole turn, OpenInference drops all that follows the pause.
    with using_session(session.session_id), trace("turn"):
        result = await Runner.run(agent, messages[-1]["content"], session=session)
        while result.interruptions:
            state = result.to_state()
            for call in result.interruptions:
                (state.approve if approved(call.name, call.arguments) else state.reject)(call)
            result = await Runner.run(agent, state, session=session)
    return result.final_output


def instrument():
    from openinference.instrumentation.openai_agents import OpenAIAgentsInstrumentor

    OpenAIAgentsInstrumentor().instrument(exclusive_processor=True)


serve(reply, instrument)
