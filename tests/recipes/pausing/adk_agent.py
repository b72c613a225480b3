import os

from google.adk.agents import Agent
from google.adk.runners import InMemoryRunner
from google.adk.tools import FunctionTool
from google.genai.types import FunctionResponse, Part, UserContent
from production import approved, conversation_id, serve
from replayproof_sdk import tool


@tool
def refund(order_id: str) -> str:
    """Refund an order in full."""
    return f"Refunded {order_id}."


tools = [FunctionTool(refund, require_confirmation=True)]
runner = InMemoryRunner(Agent(name="refunds", model="gemini-2.5-flash", tools=tools), app_name="shop")
runner.auto_create_session = True


def confirmation(call):
    asked = call.args["originalFunctionCall"]
    answer = {"confirmed": approved(asked["name"], asked["args"])}
    return Part(function_response=FunctionResponse(id=call.id, name=call.name, response=answer))


async def reply(messages):
    parts = [Part(text=messages[-1]["content"])]
    while parts:
        run = runner.run_async(user_id="U1", session_id=conversation_id(), new_message=UserContent(parts))
        events = [event async for event in run]
        calls = [call for event in events for call in event.get_function_calls()]
        parts = [confirmation(call) for call in calls if call.name == "adk_request_confirmation"]
    return events[-1].content.parts[0].text


def instrument():
    os.environ["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"
    os.environ["OTEL_SEMCONV_STABILITY_OPT_IN"] = "gen_ai_latest_experimental"


serve(reply, instrument)
