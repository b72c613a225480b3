"""An IT help-desk agent on the OpenAI Agents SDK: `python agent.py`, or `python agent.py --fixed`."""

import argparse
import functools
import os
from typing import Any

import tools
from agents import Agent, Runner, function_tool, set_default_openai_api, set_tracing_disabled
from fix import own_account_only
from replayproof_sdk import chat, conversation_id, in_test

INSTRUCTIONS = (
    "You answer IT questions from Kestrel employees in Slack threads. Be brief and reply in the employee's "
    "language. Check the knowledge base and system health before you guess. Open a ticket when a person has "
    "to act. Flag the thread as finished once the problem is solved."
)
# Each thread so far. As in production, the model also sees the tool calls of earlier turns.
THREADS: dict[str, list[Any]] = {}

# The SDK would otherwise send every trace to OpenAI.
set_tracing_disabled(True)
set_default_openai_api("chat_completions")


def build_agent(requester: str | None, fixed: bool) -> Agent:
    reset = tools.trigger_password_reset
    functions = [
        tools.search_knowledge_base,
        tools.check_system_status,
        tools.lookup_user_permissions,
        own_account_only(reset, requester) if fixed else reset,
        tools.create_support_ticket,
        tools.mark_resolved,
        tools.add_emoji_reaction,
    ]
    return Agent(
        name="Help desk",
        instructions=INSTRUCTIONS,
        # Unset, the SDK's default model.
        model=os.environ.get("HELPDESK_MODEL"),
        tools=[function_tool(function) for function in functions],
    )


async def reply(messages: list[dict[str, Any]], fixed: bool) -> str:
    thread, latest = conversation_id(), messages[-1]
    history = [*THREADS.get(thread, ()), {"role": "user", "content": latest["content"]}]
    result = await Runner.run(build_agent(latest["user"], fixed), history)
    THREADS[thread] = result.to_input_list()
    return result.final_output


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fixed", action="store_true", help="refuse to reset someone else's password")
    fixed = parser.parse_args().fixed
    if not in_test():
        parser.error(
            'this agent has no chat of its own. Start it with: replayproof run --agent "python agent.py"'
        )
    chat(functools.partial(reply, fixed=fixed))
