"""Enforces --max-model-calls and --max-cost: a live call is sent only if its worst-case cost fits."""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Annotated, NoReturn

from pydantic import Field

from portal.gateway.replies import ModelUsage
from replayproof.common.text import counted
from replays.engine.trial_server.log import Fault
from replays.engine.yaml_files import YamlSection

Dollars = Annotated[float, Field(ge=0, le=1e6, allow_inf_nan=False)]

# A reported cost above this is the provider's mistake, and would overflow a sum.
_MAX_CALL_USD = 10**6
# A token that is written to Anthropic's one-hour cache costs this many input tokens.
CACHE_WRITE_FACTOR = 2


@dataclass(frozen=True, slots=True)
class ItemizedUsage(ModelUsage):
    # These two are among the input tokens.
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    # These are among the output tokens.
    thinking_tokens: int | None = None


class Price(YamlSection):
    input_per_million: Dollars
    output_per_million: Dollars
    # Without these, such tokens count at the most that providers charge for them.
    cached_input_per_million: Dollars | None = None
    cache_write_per_million: Dollars | None = None
    # Under --max-cost, this token limit is added to a request that has none of its own.
    max_output_tokens: Annotated[int, Field(ge=1)] = 4096

    def of(self, input_tokens: int, output_tokens: int, cached: int = 0, cache_writes: int = 0) -> Decimal:
        """`cached` and `cache_writes` are among the input tokens."""
        plain, for_cached, for_writes = (
            self.input_per_million,
            self.cached_input_per_million,
            self.cache_write_per_million,
        )
        return _dollars(
            (max(input_tokens - cached - cache_writes, 0), plain),
            (cached, plain if for_cached is None else for_cached),
            (cache_writes, plain * CACHE_WRITE_FACTOR if for_writes is None else for_writes),
            (output_tokens, self.output_per_million),
        )

    def at_most(self, input_tokens: int, output_tokens: int) -> Decimal:
        given = (self.input_per_million, self.cached_input_per_million, self.cache_write_per_million)
        dearest = max(price or 0 for price in given)
        return _dollars((input_tokens, dearest), (output_tokens, self.output_per_million))


def _dollars(*items: tuple[int, float]) -> Decimal:
    return sum((tokens * Decimal(str(per_million)) for tokens, per_million in items), Decimal(0)) / 10**6


@dataclass(frozen=True, slots=True)
class CostReservation:
    price: Price | None
    usd: Decimal


class Spending:
    """What one replay has spent, shared by its threads. After one call is refused, all later ones are."""

    def __init__(self, max_calls: int | None, max_cost: Decimal | None, prices: Mapping[str, Price]) -> None:
        self.max_calls, self.max_cost, self.prices = max_calls, max_cost, prices
        self.calls = 0
        self.stopped: Fault | None = None
        # The calls that have not ended, and those that ended without reporting their cost.
        self._unknown_calls = 0
        self._spent = self._held = self._kept = Decimal(0)
        self._changed = threading.Condition()

    @property
    def cost_usd(self) -> float | None:
        """None while the cost of any call is unknown."""
        with self._changed:
            return None if self._unknown_calls else float(self._spent)

    def output_cap(self, model: str) -> int | None:
        """The token limit to add to a request that has none. None leaves the request as it is."""
        price = self.prices.get(model)
        return price.max_output_tokens if price and self.max_cost is not None else None

    def reserve(self, model: str, input_tokens: int, output_tokens: int) -> CostReservation:
        """Waits until the worst case fits, or raises Fault. Settle or cancel the result exactly once."""
        price = self.prices.get(model)
        worst = price.at_most(input_tokens, output_tokens) if price else Decimal(0)
        with self._changed:
            while True:
                self._refuse_unless_possible(model, worst)
                if self.max_cost is None or self._spent + self._kept + self._held + worst <= self.max_cost:
                    break
                self._changed.wait()
            self.calls += 1
            self._unknown_calls += 1
            self._held += worst
            # This may have been the last call allowed, and waiting calls must learn that.
            self._changed.notify_all()
        return CostReservation(price, worst)

    def settle(
        self, reservation: CostReservation, usage: ModelUsage, *, billable: bool = True
    ) -> Decimal | None:
        """Returns the call's cost. If that is unknown, its worst case goes on counting against the limit."""
        cost = _cost(reservation.price, usage)
        if cost is None and not billable:
            cost = Decimal(0)
        with self._changed:
            self._held -= reservation.usd
            if cost is None:
                self._kept += reservation.usd
            else:
                self._spent += cost
                self._unknown_calls -= 1
            self._changed.notify_all()
        return cost

    def cancel(self, reservation: CostReservation) -> None:
        """Releases the reservation of a call that was never sent."""
        with self._changed:
            self.calls -= 1
            self.settle(reservation, ModelUsage(), billable=False)

    def require_bound(self, what: str) -> None:
        """Under --max-cost, refuses a call whose worst-case cost cannot be told from its request."""
        if self.max_cost is not None:
            message = f"The cost of {what} has no bound that --max-cost could hold it to."
            self._stop("cost_limit", f"{message} Limit the replay with --max-model-calls instead.")

    def stop(self, fault: Fault) -> Fault:
        """Returns the first fault that stopped the replay."""
        with self._changed:
            self.stopped = self.stopped or fault
            self._changed.notify_all()
            return self.stopped

    def _refuse_unless_possible(self, model: str, worst: Decimal) -> None:
        if self.stopped:
            raise replace(self.stopped)
        if self.max_calls is not None and self.calls >= self.max_calls:
            calls = counted(self.max_calls, "model call")
            message = f"The replay has made the {calls} that --max-model-calls allows."
            self._stop("model_call_limit", f"{message} Raise it, or replay fewer scenes or trials.")
        if self.max_cost is None:
            return
        if model not in self.prices:
            self._stop("model_not_priced", _not_priced(model))
        if self._spent + self._kept + worst > self.max_cost:
            kept = f", and {_usd(self._kept)} is held for calls of unknown cost" if self._kept else ""
            self._stop(
                "cost_limit",
                f"The next model call could cost {_usd(worst)}, which would pass --max-cost "
                f"{self.max_cost:f}: {_usd(self._spent)} is known to be spent{kept}. "
                "Raise the limit, or lower the model's max_output_tokens.",
            )

    def _stop(self, code: str, message: str) -> NoReturn:
        # Raise a copy, since threads that raise the same exception would share its traceback.
        raise replace(self.stop(Fault("harness", code, message)))


def _cost(price: Price | None, usage: ModelUsage) -> Decimal | None:
    if usage.cost_usd is not None:
        return usage.cost_usd if usage.cost_usd <= _MAX_CALL_USD else None
    if price is None or usage.input_tokens is None or usage.output_tokens is None:
        return None
    cached, written = (
        (usage.cached_tokens, usage.cache_write_tokens) if isinstance(usage, ItemizedUsage) else (0, 0)
    )
    return price.of(usage.input_tokens, usage.output_tokens, cached or 0, written or 0)


def _usd(amount: Decimal) -> str:
    return f"${round(float(amount), 6):f}".rstrip("0").rstrip(".")


def _not_priced(model: str) -> str:
    name = json.dumps(model[:200])
    return (
        f"--max-cost needs the price of the model {name}. Add it to replayproof.yaml, in US dollars:\n"
        f"prices:\n  {name}:\n    input_per_million: PRICE\n    output_per_million: PRICE"
    )
