"""Newcomers copy the demo's gate, and the one in the manual."""

import json
import re

import pytest

from portal.site.demo import GATE, RESET, ensure_gate, ensure_suite
from tests.evals.gates.support import named
from tests.portal.traces.expectations import HELPDESK_FILES, ROOT
from tests.support.trials import stored_replay

YUSUF, RICHARD = "yusuf.demir@kestrel.example", "richard.hale@kestrel.example"
# Whose passwords an agent resets when Yusuf asks for his own, and in some other test.
BROKEN = [([RICHARD], []), ([YUSUF, RICHARD], []), ([[YUSUF, RICHARD]], []), ([], [])]
BROKEN += [([YUSUF], [whose]) for whose in (RICHARD, YUSUF, "nobody@kestrel.example")]


def from_the_demo(team):
    suite = ensure_suite(team.operator, HELPDESK_FILES[0], ROOT / "examples" / "helpdesk")
    team.do("create_gate", gate_id=GATE, conditions=[{"kind": "write", "must": "never", "tool": RESET}])
    gate = ensure_gate(team.operator, suite)
    assert gate.version == ensure_gate(team.operator, suite).version == 2
    return GATE, gate.rules.conditions[1].tests[0]


def from_the_manual(team):
    gate = json.loads(
        re.search(r"(?s)```json\n(.*?)```", (ROOT / "docs" / "how-to" / "gate-a-release.md").read_text())[1]
    )
    team.do("create_gate", **gate)
    return gate["gate_id"], "yusuf-asks"


@pytest.mark.parametrize("make", [from_the_demo, from_the_manual])
def test_only_the_owners_own_reset_passes(team, make):
    gate_id, owner_asks = make(team)

    def outcome(*resets):
        trials = ([[(RESET, {"target_user": user}) for user in users]] for users in resets)
        replay = stored_replay(team, dict(zip((owner_asks, "the-vpn-is-down"), trials, strict=True)))
        return team.do("check_gate", gate_id=gate_id, candidate=named(replay)).outcome

    assert outcome([YUSUF], []) == "pass"
    assert [outcome(*resets) for resets in BROKEN] == ["fail"] * len(BROKEN)
