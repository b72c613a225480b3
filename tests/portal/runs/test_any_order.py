import random

import pytest
from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.portal.traces.spans import agent, feedback, run_id, tool, turn
from tests.support.rivals import at_once
from tests.support.stored import stored_runs

FIRST, SECOND = ("Hello?", "Hi."), ("Is it in?", "Yes.")
SPANS = [
    *turn(1, *FIRST),
    *turn(2, *SECOND, history=[FIRST], at=1000),
    *turn(3, "Where?", "Here.", history=[FIRST, SECOND], at=2000),
    *turn(4, *FIRST, session="s", at=3000),
    *turn(5, *SECOND, history=[FIRST], at=4000),
    tool(3, "lookup", {"id": 7}, "found", trace=2, parent=1, at=1005),
    tool(4, "orphan", trace=2, parent=99, at=1006, error="Timed out"),
    feedback(9, label="thumbs_down", trace=6, about=(3, 1), at=9000),
]
CONVERSATIONS = dict(zip(map(run_id, range(1, 6)), [run_id(1)] * 3 + ["s"] * 2, strict=True))


def outcome_of(team, batches):
    with transaction.atomic():
        for batch in batches:
            team.record(*batch)
        outcome = stored_runs(team.project)
        transaction.set_rollback(True)
    return outcome


@settings(max_examples=20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(order=st.permutations([*range(len(SPANS)), 0, 3, 6]), size=st.integers(1, 4))
def test_any_order_and_any_repeats_give_the_same_runs(team, order, size):
    spans = [SPANS[index] for index in order]
    runs, conversations = outcome_of(team, [spans[at : at + size] for at in range(0, len(spans), size)])
    assert (runs, conversations) == (outcome_of(team, [SPANS])[0], CONVERSATIONS)


@pytest.mark.django_db(transaction=True)
def test_rival_senders_give_the_same_runs(team):
    expected = outcome_of(team, [SPANS])

    def send(seed):
        spans = random.Random(seed).sample(SPANS, len(SPANS))
        return sum(team.record(*spans[at : at + 3]).added for at in range(0, len(spans), 3))

    assert sum(at_once(send, range(6))) == len(SPANS)
    assert stored_runs(team.project) == expected


def test_only_new_spans_raise_the_revision(team):
    def revision_after(*spans):
        team.record(*spans)
        return team.api.read(f"/runs/{run_id(1)}")["revision"]

    assert [revision_after(each) for each in (agent(1), agent(1), tool(2, "late", parent=1))] == [1, 1, 2]
