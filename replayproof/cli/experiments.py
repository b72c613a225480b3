"""An experiment's report as a person reads it."""

from collections.abc import Callable
from typing import Any

from replayproof.cli.output import table

Answer = dict[str, Any]

_VERDICTS = {"better": "better", "worse": "worse", "could_be_chance": "could be chance"}


def _report(report: Answer) -> str:
    dataset, progress = report["dataset"], report["progress"]
    name = report["experiment_id"]
    parts = [f"{name}: {report['cases']:,} case(s) of {dataset['dataset_id']} version {dataset['version']}."]
    if report["status"] == "running":
        parts.append(
            f"Running: {progress['finished']:,} of {progress['total']:,} evaluations. "
            f"Read it with `replayproof evals experiments get {name}`."
        )
    else:
        parts += [_scores(report, place, each) for place, each in enumerate(report["evaluators"])]
        rows = [
            [
                variant["name"],
                variant["trials"],
                _amount(variant["cost_usd"], "mean", "${:.5f}"),
                _amount(variant["total_tokens"], "mean", "{:,.0f}"),
                _amount(variant["latency_ms"], "median", "{:,.0f} ms"),
            ]
            for variant in report["variants"]
        ]
        parts.append(table(["variant", "runs", "mean cost", "mean tokens", "median latency"], rows))
    return "\n\n".join([*parts, f"Proof: {report['proof_url']}"])


def _scores(report: Answer, place: int, evaluator: Answer) -> str:
    rows, notes = [], []
    for variant in report["variants"]:
        metric = variant["metrics"][place]
        chances = " ".join(f"{chance:.3f}" for chance in metric["pass_hat_k"].values())
        mean = "no score"
        if metric["interval"]:
            mean = "{:.3f} ({:.3f} to {:.3f})".format(metric["mean"], *metric["interval"])
        rows.append([variant["name"], metric["scored"], metric["missing"], mean, chances])
        notes += [
            f"{variant['name']}, {why['count']:,} missing: {why['reason']}" for why in metric["why_missing"]
        ]
    notes += [_compared(each) for each in report["comparisons"] if each["evaluator"] == evaluator]
    title = f"{evaluator['evaluator_id']} version {evaluator['version']}"
    return "\n".join(
        [title, table(["variant", "scored", "missing", "mean (95%)", "pass^1, ^2, …"], rows), *notes]
    )


def _compared(each: Answer) -> str:
    names = f"{each['variant']} against {each['baseline']}"
    if not each["cases"]:
        return f"{names}: no case has a score on both sides."
    interval = " ({:+.3f} to {:+.3f})".format(*each["interval"]) if each["interval"] else ""
    return (
        f"{names}: {each['difference']:+.3f}{interval} on {each['cases']:,} paired case(s), "
        f"{each['regressed']:,} regressed, {each['improved']:,} improved, "
        f"p = {each['p_value']:.2g}: {_VERDICTS[each['verdict']]}."
    )


def _amount(amount: Answer, figure: str, form: str) -> str:
    if not amount["known"]:
        return "unknown"
    return form.format(amount[figure]) + (
        f" (unknown for {amount['unknown']:,})" if amount["unknown"] else ""
    )


DESCRIPTIONS: dict[str, Callable[[Answer], str]] = {
    f"evals experiments {verb}": _report for verb in ("create", "get", "cancel")
}
