"""A portal replay of a small real agent, which notes on its own machine each time that it starts."""

import json
import shlex
import sys

from benchmarks.faults.checks import Check
from benchmarks.faults.client import Client
from benchmarks.faults.machine import Machine
from tests.support.portal import eventually

TRIALS = 12
AGENT = """
import os, time
from replayproof_sdk import chat

def reply(messages):
    with open("starts", "a") as starts:
        starts.write(".")
    time.sleep(float(os.environ["SECONDS_A_TRIAL"]))
    return "No"

chat(reply)
"""


def register_agent(machine: Machine, seconds_a_trial: int) -> None:
    (machine.folder / "agent.py").write_text(AGENT)
    (machine.folder / "starts").touch()
    agent = {
        "name": "shop",
        "projects": ["support"],
        "command": shlex.join([sys.executable, "agent.py"]),
        "folder": str(machine.folder),
        "environment": {"SECONDS_A_TRIAL": str(seconds_a_trial)},
        "run": {"workers": 1},
    }
    file = machine.folder / "agents.yaml"
    file.write_text(json.dumps({"version": 1, "agents": [agent]}))
    machine.env["REPLAYPROOF_AGENTS_FILE"] = str(file)


def starts_on(machine: Machine) -> int:
    return (machine.folder / "starts").stat().st_size


def upload_suite(machine: Machine) -> None:
    messages = [{"role": "user", "content": "Refund order A-1"}, {"role": "assistant", "content": "No"}]
    (machine.folder / "chat.jsonl").write_text(json.dumps({"messages": messages}) + "\n")
    machine.json("import", "--offline", "chat.jsonl")
    machine.json("scenes", "upload", "--suite", "orders", REPLAYPROOF_API_KEY=machine.key)
    eventually(lambda: machine.get("/replays/agents")["agents"])


def start_replay(client: Client) -> None:
    suite = {"suite_id": "orders", "version": 1}
    no_model = {"model_answers": "recorded", "customer": "recorded"}
    client.write("POST", "replays", {"suite": suite, "agent": "shop", "trials": TRIALS, **no_model})


def check_replay(killed: Machine, survivor: Machine) -> Check:
    """The killed machine's trials never end, so the survivor must have played each trial exactly once."""
    with survivor.database() as database:
        trials = database.execute("SELECT result, attempts FROM replays_trial").fetchall()
    again = sum(attempts > 1 for _, attempts in trials)
    print(f"  Trials that died with the first machine: {starts_on(killed)}. Taken up again: {again}.")
    counts = {
        "trials": len(trials),
        "valid results": sum(bool(result and result["valid"]) for result, _ in trials),
        "trials' runs": survivor.number("SELECT count(*) FROM runs_storedrun WHERE replay_id IS NOT NULL"),
        "starts of the agent on the survivor": starts_on(survivor),
    }
    wrong = [f"{number} {name}, not {TRIALS}" for name, number in counts.items() if number != TRIALS]
    return Check("each trial has one result and one run", len(trials), wrong)
