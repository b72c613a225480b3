"""$PAUSE says where the graph waits for a person: tool, node, middleware, breakpoint, or nowhere."""

import json
import os

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, after_model
from langchain.tools import ToolRuntime
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from production import VARIANT, approved, conversation_id, serve
from replayproof_sdk import in_test, resume_value, tool

PAUSE = "" if VARIANT == "never asks" else os.environ.get("PAUSE", "")


@tool(name="refund")
def send_refund(order_id: str) -> str:
    return f"Refunded {order_id}."


def refund(order_id: str, runtime: ToolRuntime) -> str:
    """Refund an order in full."""
    if PAUSE == "tool" and interrupt(f"Refund {order_id}?") != "yes" and VARIANT != "ignores the answer":
        return "The refund was declined."
    said = [each.text for each in runtime.state["messages"] if each.type == "tool"]
    if os.environ.get("FIXED") and f"Refunded {order_id}." in said:
        return f"{order_id} is already refunded."
    return send_refund(order_id)


@after_model(can_jump_to=["model"])
def review(state, runtime):
    for call in state["messages"][-1].tool_calls:
        if not interrupt({"question": "May I?", "call": call})["approved"]:
            declined = ToolMessage("The refund was declined.", tool_call_id=call["id"])
            return {"messages": [declined], "jump_to": "model"}
    return None


middleware = {"node": [review], "middleware": [HumanInTheLoopMiddleware({"refund": True})]}.get(PAUSE, [])
memory = None if VARIANT.startswith("is passed") else InMemorySaver()
graph = create_agent(
    ChatAnthropic(model="claude-sonnet-4-5"),
    [tool(refund) if VARIANT == "wraps the pause" else refund],
    middleware=middleware,
    checkpointer=memory,
    interrupt_before=["tools"] if PAUSE == "breakpoint" else None,
)


def decide(request):
    return resume_value(request) if in_test() else json.loads(os.environ["DECISION"])


def reply(messages):
    config = {"configurable": {"thread_id": conversation_id()}}
    state = graph.invoke({"messages": [messages[-1]["content"]] if memory else messages}, config)
    if PAUSE == "breakpoint" and (calls := state["messages"][-1].tool_calls):
        state = graph.invoke(None, config) if approved(calls[0]["name"], calls[0]["args"]) else state
    while "__interrupt__" in state:
        if VARIANT == "never resumes":
            return "I am waiting for approval."
        answers = {each.id: decide(each.value) for each in state["__interrupt__"]}
        state = graph.invoke(Command(resume=answers if PAUSE == "node" else answers.popitem()[1]), config)
    return state["messages"][-1].text


def instrument():
    from openinference.instrumentation.langchain import LangChainInstrumentor

    LangChainInstrumentor().instrument()


serve(reply, instrument, tool_calls=VARIANT == "is passed the calls")
