"""A scene in which an order is looked up and refunded, and fault replays of it."""

import json
from pathlib import Path
from textwrap import dedent, indent

from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import agent, set_scene

LOOKUP = ("get_order", {"order_id": 7}, '{"status": "paid"}')
REFUND = ("send_refund", {"order_id": 7}, '{"refund": "r1"}')
REFUNDED = ("get_order", {"order_id": 7}, '{"status": "refunded"}')
REFUNDS = {"name": "refunds", "trajectory": {"steps": [{"tool": "send_refund"}]}}


def import_shop(here, *calls, later=(), checks=(REFUNDS,)):
    here.imports([chat("Refund 7", *calls, "Refunded.", *later)])
    set_scene(here.folder, checks=list(checks))


def replying(body, before=""):
    """The command of an agent whose reply function has this body."""
    return agent(f"{dedent(before)}\ndef reply(messages):\n{indent(dedent(body), '    ')}\nchat(reply)\n")


class FaultReplay:
    def __init__(self, here, command, *options):
        done = here.run("run", "--agent", command, "--trials", 1, "--faults", "--json", *options)
        assert done.code != 2, done
        self.exit, self.document = done.code, json.loads(done.out)
        self.faults = self.document["fault_trials"]
        self.trials = {f"{each['tool']} {each['kind']}": each for each in self.faults["trials"]}
        # The codes of each trial's findings, or else its status.
        self.outcomes = {
            name: "+".join(finding["code"] for finding in each["findings"]) or each["status"]
            for name, each in self.trials.items()
        }

    def events(self, name):
        trial = self.trials[name]
        path = Path(self.document["folder"], trial["scene"], f"fault-{trial['trial']}", "trace.jsonl")
        return list(map(json.loads, path.read_text().splitlines()))


def of_refund(timeout, error, empty):
    return {"send_refund timeout": timeout, "send_refund error": error, "send_refund empty": empty}
