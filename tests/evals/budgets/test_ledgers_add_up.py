"""Random admissions, endings, deaths and days, against a model in whole trillionths of a dollar."""

from collections import Counter
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import count

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from evals.budgets.ledger import State, begin_sending, expire_attempts, record_ending
from evals.models import Budget, PaidAttempt, PaidDay
from portal.gateway.replies import ModelUsage
from replayproof.common.refusals import Refusal
from tests.evals.budgets.conftest import Clock
from tests.evals.budgets.helpers import hold
from tests.portal.traces.spans import turn
from tests.support.judge_setup import MODEL, open_for_judging
from tests.support.requests import price
from tests.support.team import Team

UNIT = 10**12
MOST = 3 * UNIT // 100
NUMBERS = count(1)


@dataclass
class Call:
    admitted: tuple
    day: date
    deadline: datetime
    state: str = "held"
    cost: int | None = None


class Ledgers(RuleBasedStateMachine):
    def __init__(self, clock, seen):
        super().__init__()
        self.clock, self.seen, self.calls = clock, seen, []
        clock.now = Clock().now - timedelta(days=1)
        self.team = Team(f"team{next(NUMBERS)}")
        self.most_calls, self.most_money = 3, 4 * MOST
        open_for_judging(self.team, self.most_calls, Decimal(self.most_money) / UNIT)
        self.team.do("set_model_price", **price(MODEL))

    def having(self, *states):
        return [call for call in self.calls if call.state in states]

    def used(self, day):
        counted = self.having("held", "sending", "lost", "answered", "failed")
        month = [call for call in counted if call.day.replace(day=1) == day.replace(day=1)]
        money = sum(MOST if call.cost is None else call.cost for call in month)
        return sum(call.day == day for call in counted), money

    @rule(times=st.integers(1, 3), send=st.booleans())
    def admit(self, times, send):
        for _ in range(times):
            now, trace = self.clock.now, next(NUMBERS)
            calls, money = self.used(now.date())
            expected = "paid_count_exhausted" if calls >= self.most_calls else None
            expected = "budget_exhausted" if money + MOST > self.most_money else expected
            self.team.record(*turn(trace))
            try:
                self.calls.append(Call(hold(self.team, trace), now.date(), now + timedelta(seconds=20)))
                code = None
            except Refusal as refusal:
                code = refusal.code
            assert code == expected
            self.seen.add(code)
            if send and code is None:
                self.begin(self.calls[-1])

    def begin(self, call):
        assert (begin_sending(call.admitted[0], 100) is None) == (call.state == "held")
        if call.state == "held":
            call.state, call.deadline = "sending", self.clock.now + timedelta(seconds=120)

    @precondition(lambda self: self.calls)
    @rule(data=st.data())
    def send_any(self, data):
        self.begin(self.calls[data.draw(st.integers(0, len(self.calls) - 1))])

    @precondition(lambda self: self.having("sending", "lost"))
    @rule(
        data=st.data(),
        state=st.sampled_from(["answered", "failed", "lost", "released"]),
        cost=st.none() | st.integers(0, MOST),
    )
    def end(self, data, state, cost):
        waiting = self.having("sending", "lost")
        call = waiting[data.draw(st.integers(0, len(waiting) - 1))]
        call.state, call.cost = state, cost if state in ("answered", "failed") else None
        attempt, _, outgoing = call.admitted
        usage = ModelUsage(cost_usd=None if call.cost is None else Decimal(call.cost) / UNIT)
        record_ending(attempt, State(state), usage, outgoing.price)
        self.seen.add(state)

    @rule(seconds=st.sampled_from([10, 61, 86_400, 86_461]), sweep=st.booleans())
    def wait(self, seconds, sweep):
        self.clock.advance(seconds=seconds)
        if sweep:
            expire_attempts(self.team.project)
            for call in self.having("held", "sending"):
                if call.deadline <= self.clock.now:
                    call.state = "released" if call.state == "held" else "lost"

    @rule(calls=st.integers(0, 1), money=st.integers(0, MOST))
    def raise_limits(self, calls, money):
        self.most_calls, self.most_money = self.most_calls + calls, self.most_money + money
        Budget.of(self.team.project).update(
            daily_count_limit=self.most_calls, spend_limit_usd=Decimal(self.most_money) / UNIT
        )

    @invariant()
    def they_add_up(self):
        expected, stored = Counter(), Counter()
        for call in self.having("held", "sending", "lost", "answered", "failed"):
            expected[call.day, "charged" if call.state in ("answered", "failed") else "held"] += 1
            column, amount = ("held_usd", MOST) if call.cost is None else ("charged_usd", call.cost)
            expected[call.day, column] += amount
        for row in PaidDay.of(self.team.project):
            for name, scale in {"charged": 1, "held": 1, "charged_usd": UNIT, "held_usd": UNIT}.items():
                stored[row.day, name] += getattr(row, name) * scale
            calls, money = self.used(row.day)
            assert calls <= self.most_calls
            assert money <= self.most_money
            self.seen.add(row.day.month)
        assert stored == expected
        attempts = PaidAttempt.of(self.team.project).order_by("pk")
        assert [(each.state, each.cost_usd and each.cost_usd * UNIT) for each in attempts] == [
            (call.state, call.cost) for call in self.calls
        ]


@pytest.mark.slow
def test_the_ledgers_add_up(db, provider, clock):
    seen = set()
    quick = settings(max_examples=15, stateful_step_count=25, deadline=None, database=None)
    run_state_machine_as_test(seed(3)(lambda: Ledgers(clock, seen)), settings=quick)
    assert seen >= {
        "paid_count_exhausted",
        "budget_exhausted",
        "answered",
        "failed",
        "lost",
        "released",
        1,
        2,
    }
