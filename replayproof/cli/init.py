"""The `init` command, which writes the entry point of the agent in the current folder."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from replayproof.cli.output import AsJson, report

if TYPE_CHECKING:
    from replays.engine.entry_points.writer import InitReport

FIRST_REPLAY = "replayproof run --model-answers recorded --skip-judged"


def init(
    agent: Annotated[
        str | None, typer.Argument(metavar="[FILE:NAME]", help="The agent's file and variable, if not found.")
    ] = None,
    framework: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="langgraph, pydantic-ai, openai-agents, google-adk or vercel-ai."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find the agent in this folder, and write the entry point that a replay starts. Needs no server.

    It runs none of your code and overwrites no file. It adds agent.command to replayproof.yaml.
    """
    from replays.engine.entry_points.choice import choose_agent
    from replays.engine.entry_points.writer import write_entry_point

    chosen = choose_agent(Path(), agent, framework)
    done = write_entry_point(Path(), chosen)
    text = "\n".join([f"Found {chosen.agent.framework.name}, with the agent {done.agent}.", *_lines(done)])
    report(asdict(done) | {"next": FIRST_REPLAY}, text, as_json)


def _lines(done: "InitReport") -> Iterator[str]:
    yield {
        "written": f"Wrote {done.entry_point}.",
        "unchanged": f"{done.entry_point} is already there.",
        "kept": f"Kept your {done.entry_point}. To have it written anew, delete it first.",
    }[done.entry_point_status]
    yield {
        "written": f"Set agent.command in replayproof.yaml: {done.command}",
        "unchanged": "replayproof.yaml already starts it.",
        "kept": "Kept your agent.command in replayproof.yaml.",
    }[done.command_status]
    if done.left_to_do:
        yield "\nLeft to do:"
    for number, step in enumerate(done.left_to_do, 1):
        yield f"  {number}. " + step.replace("\n", "\n       ")
    yield f"\nThen replay, with no key and no cost:\n  {FIRST_REPLAY}"
