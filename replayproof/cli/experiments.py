"""An experiment's report as a person reads it."""

from collections.abc import Callable
from typing import Any

from replayproof.cli.output import table

Answer = dict[str, Any]

# Each one's heading, its name in the report, the figure shown and how.
_AMOUNTS = (
    ("mean cost", "cost_usd", "mean", "${:.5f}"),
    ("mean tokens", "total_tokens", "mean", "{:,.0f}"),
    ("median latency", "latency_ms", "median", "{:,.0f} ms"),
)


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
        parts.append(_usage(report))
    return "\n\n".join([*parts, f"Proof: {report['proof_url']}"])


def _scores(report: Answer, place: int, evaluator: Answer) -> str:
    rows, notes = [], []
    for variant in report["variants"]:
        metric = variant["metrics"][place]
        chances = " ".join(f"{chance:.3f}" for chance in metric["pass_hat_k"].values())
        mean = "no score"
        if metric["interval"]:
            mean = "{:.3f} ({:.3f} to {:.3f})".format(metric["mean"], *metric["interval"])
        rows.append([variant["name"], metric["scored"], metric["crashed"], metric["missing"], mean, chances])
        notes += [
            f"{variant['name']}, {why['count']:,} missing: {why['reason']}" for why in metric["why_missing"]
        ]
        if metric["stale"]:
            notes.append(f"{variant['name']}, {metric['stale']:,} grew after scoring.")
    notes += [_compared(each) for each in report["comparisons"] if each["evaluator"] == evaluator]
    title = f"{evaluator['evaluator_id']} version {evaluator['version']}"
    return "\n".join(
        [
            title,
            table(["variant", "scored", "crashed", "missing", "mean (95%)", "pass^1, ^2, …"], rows),
            *notes,
        ]
    )


def _compared(each: Answer) -> str:
    names = f"{each['variant']} against {each['baseline']}"
    sentences = [f"{names}: no case has a score on both sides."]
    if each["cases"]:
        interval = " ({:+.3f} to {:+.3f})".format(*each["interval"]) if each["interval"] else ""
        sentences = [
            f"{names}: {each['difference']:+.3f}{interval} on {each['cases']:,} paired case(s), "
            f"{each['regressed']:,} regressed, {each['improved']:,} improved, "
            f"p = {each['p_value']:.2g}: {each['verdict'].replace('_', ' ')}."
        ]
    for title, name in (("Crashed, and counted as 0", "crashed"), ("With no verdict", "no_verdict")):
        if each[name] or each[f"baseline_{name}"]:
            sentences.append(f"{title}: {each[name]:,} against {each[f'baseline_{name}']:,}.")
    return "\n  ".join(filter(None, [*sentences, each["reason"]]))


def _usage(report: Answer) -> str:
    rows, notes = [], []
    for variant in report["variants"]:
        counts = [variant[name] for name in ("name", "trials", "crashed", "unfinished")]
        rows.append([*counts, *(_amount(variant[name], *how) for _, name, *how in _AMOUNTS)])
        if baseline := variant["baseline_on_its_cases"]:
            figures = ", ".join(f"{title} {_amount(baseline[name], *how)}" for title, name, *how in _AMOUNTS)
            notes.append(
                f"{variant['name']} finished {variant['cases_finished']:,} case(s). "
                f"The baseline on those: {figures}."
            )
    if any(variant["crashed"] or variant["unfinished"] for variant in report["variants"]):
        notes.insert(0, "Cost, tokens and latency are those of the trials that ran to their end.")
    headings = ["variant", "runs", "crashed", "unfinished", *(title for title, *_ in _AMOUNTS)]
    return "\n".join([table(headings, rows), *notes])


def _amount(amount: Answer, figure: str, form: str) -> str:
    if not amount["known"]:
        return "unknown"
    return form.format(amount[figure]) + (
        f" (unknown for {amount['unknown']:,})" if amount["unknown"] else ""
    )


DESCRIPTIONS: dict[str, Callable[[Answer], str]] = {
    f"evals experiments {verb}": _report for verb in ("create", "get", "cancel")
}
