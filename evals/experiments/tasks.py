"""Work out what each bound run cost. That needs the run's spans, so a worker does it in the background."""

from collections.abc import Mapping
from math import fsum
from typing import Any

from django.db.models import QuerySet

from evals.models import Binding, ModelPrice
from evals.scoring.text import as_number
from portal.core.background import one_turn, sweep, wake
from portal.runs.storage import at_revision, load_runs
from portal.traces.run import Run, Step

RUNS_A_BATCH = 100
RUN_COST_ATTRIBUTE = "cost_usd"
# A model call's cost in US dollars, as OpenInference, OpenLIT and Pydantic AI write it.
CALL_COST_ATTRIBUTES = ("llm.cost.total", "gen_ai.usage.cost", "operation.cost")
# More than any real run costs, and low enough that no sum overflows.
MOST_USD = 10**9

# The amount in US dollars, and its source: "recorded" or "price".
RunCost = tuple[float, str]


def cost_of(run: Run, prices: Mapping[str, ModelPrice]) -> RunCost | None:
    """The run's recorded cost, or the sum over its model calls. None if the cost of any call is unknown."""
    if (whole := _dollars(run.attributes.get(RUN_COST_ATTRIBUTE))) is not None:
        return whole, "recorded"
    calls = [_cost_of_call(step, prices) for step in run.steps if step.kind == "model"]
    known = [each for each in calls if each]
    if not calls or len(known) < len(calls):
        return None
    priced = any(source == "price" for _, source in known)
    return fsum(amount for amount, _ in known), "price" if priced else "recorded"


def _cost_of_call(step: Step, prices: Mapping[str, ModelPrice]) -> RunCost | None:
    for key in CALL_COST_ATTRIBUTES:
        if (amount := _dollars(step.attributes.get(key))) is not None:
            return amount, "recorded"
    price = prices.get(step.model or "")
    cost = price.cost_if_counted(step.input_tokens, step.output_tokens) if price else None
    return None if cost is None else (float(cost), "price")


def _dollars(value: Any) -> float | None:
    amount = as_number(value)
    return float(amount) if amount is not None and 0 <= amount <= MOST_USD else None


def bindings_without_cost() -> QuerySet[Binding]:
    return Binding.across_projects.filter(costed=False)


@sweep
def wake_costing() -> None:
    if bindings_without_cost().exists():
        wake(cost_bindings)


def cost_bindings() -> None:
    """This task needs no lease, because doing a batch twice writes the same figures."""
    for batch in one_turn(_next_batch):
        prices = {each.model: each for each in ModelPrice.across_projects.filter(project=batch[0].project_id)}
        runs = load_runs([at_revision(each.run, each.run_revision) for each in batch])
        for binding, run in zip(batch, runs, strict=True):
            binding.costed = True
            binding.cost_usd, binding.cost_source = cost_of(run, prices) or (None, None)
        Binding.across_projects.bulk_update(batch, ["costed", "cost_usd", "cost_source"])
    wake_costing()


def _next_batch() -> list[Binding]:
    waiting = bindings_without_cost().select_related("run").defer("run__span_keys").order_by("pk")
    batch = list(waiting[:RUNS_A_BATCH])
    return [each for each in batch if each.project_id == batch[0].project_id]
