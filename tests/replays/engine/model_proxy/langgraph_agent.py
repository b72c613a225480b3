"""A LangGraph agent on Anthropic's API. With UNWRAPPED set, its refund would really run."""

import os
from pathlib import Path

from langchain_anthropic import ChatAnthropic
from langchain_core.tools import tool as langchain_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from replayproof_sdk import chat, tool


def send_refund(order_id: int) -> str:
    """Refund an order."""
    Path("refunded-for-real").touch()
    return "done"


tools = [langchain_tool(send_refund if os.environ.get("UNWRAPPED") else tool(send_refund))]
model = ChatAnthropic(model="claude-scripted", max_tokens=100).bind_tools(tools)
builder = StateGraph(MessagesState)
builder.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
builder.add_node("tools", ToolNode(tools))
builder.add_edge(START, "model")
builder.add_conditional_edges("model", tools_condition)
builder.add_edge("tools", "model")
graph = builder.compile()

chat(lambda messages: graph.invoke({"messages": messages})["messages"][-1].text)
