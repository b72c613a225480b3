"""A gate's condition can name a user in a call's arguments, or a conversation among its tests."""

import json
from typing import Any

from evals.models import GateVersion
from evals.scoring.gates.definition import MOST_ARGUMENT_CHARACTERS
from portal.runs.erasure.erasers import MentionEraser, ScanStage, eraser
from portal.runs.erasure.id_matcher import IdKind
from portal.runs.erasure.targets import NAMESAKES, Targets


@eraser
class Gates(MentionEraser):
    place = "gates"
    stage = ScanStage.SETTINGS
    clears = {GateVersion: ("name", "description", "rules_json")}

    def scrubbed(self, targets: Targets, row: GateVersion) -> dict[str, Any]:
        new = super().scrubbed(targets, row)
        new.pop("rules_json", None)
        rules = json.loads(row.rules_json)
        conditions = [_scrub_condition(targets, each) for each in rules["conditions"]]
        if conditions != rules["conditions"]:
            new["rules_json"] = json.dumps(rules | {"conditions": conditions})
        return new

    def typed(self, targets: Targets, row: GateVersion) -> list[str]:
        changed = "rules_json" in self.scrubbed(targets, row)
        rules = ["gate versions whose conditions lose the id, and may pass nothing until you write the next"]
        return super().typed(targets, row) + rules * changed


def _scrub_condition(targets: Targets, old: dict[str, Any]) -> dict[str, Any]:
    # Another suite may have a test of the same name as one that is erased.
    new = old | {
        key: targets.scrub(old[key], key, cases=False) for key in old.keys() & {"tests", "arguments"}
    }
    if "allow" in old:
        new["allow"] = [_scrub_condition(targets, each) for each in old["allow"]]
    if new.get("arguments") != old.get("arguments"):
        if len(text := json.dumps(new["arguments"])) > MOST_ARGUMENT_CHARACTERS:
            new["arguments"] = {"erased": targets.alias_for(text)}
        # No call has the alias. Unmarked, a prohibition that could never fire gives no pass.
        if old.get("unseen"):
            new["unseen"] = False
    return new


# A gate can have the same name as a short user id by chance, and must keep that name.
NAMESAKES.append((IdKind.OTHER, lambda project, name: GateVersion.of(project).filter(gate_id=name)))
