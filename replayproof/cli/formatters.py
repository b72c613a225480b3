"""Writes previews, experiments, replays and review figures as text, where a plain outline would not do."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from replayproof.cli.output import outline, short_name, table
from replayproof.common.text import counted

MOST_SUBJECTS_SHOWN = 10


def describe_preview(details: dict[str, Any]) -> str:
    parts = ["Preview"]
    if details["before"]:
        parts += ["Before:", outline(details["before"], "  ")]
    if details["proposed"]:
        parts += ["Proposed:", outline(details["proposed"], "  ")]
    parts += ["Effects:", *(f"  - {effect}" for effect in details["effects"])]
    parts.append(f"Needs: {', '.join(details['required_scopes'])}")
    if "will_erase" in details:
        heading = "What will go:" if details["counted_everything"] else "What will go, at least:"
        parts += [heading, outline(details["will_erase"], "  ")]
    if typed := details.get("typed_text"):
        heading = "What people typed, and will lose for good"
        parts += [f"{heading}{'' if details['counted_everything'] else ', at least'}:", outline(typed, "  ")]
    elif "typed_text" in details and details["counted_everything"]:
        parts.append("Nothing that people typed will go.")
    for loss, named in details.get("cases_and_scenes", {}).items():
        parts += [
            f"{loss.capitalize()}: {named['count']:,}",
            *(f"  {name}" for name in named["first"]),
        ]
        if named["first"] and (more := named["count"] - len(named["first"])):
            parts.append(f"  and {more:,} more")
    if "dry_run" in details:
        parts += _describe_dry_run(details["dry_run"])
        if hidden := details["dry_run"]["hidden"]:
            parts.append(f"{hidden:,} are left out until you have done your part in a blind queue.")
    if "forecast" in details:
        parts += ["Estimates (- is unknown):", outline(details["forecast"], "  ")]
    if picked := details.get("picks_already_stored"):
        parts.append(f"Of what is already stored, it picks {picked}.")
    parts += details.get("costs", ())
    if "judge_request" in details:
        parts += _describe_request(details["judge_request"])
    return "\n".join(parts)


def _describe_request(request: dict[str, Any]) -> list[str]:
    heading = f"For {request['subject_ref']}, {request['bytes']:,} bytes would go to {request['host']}"
    # Show the messages as text, because inside the body's JSON the evidence is escaped twice.
    settings = dict(request["body"])
    messages = {message["role"]: message["content"] for message in settings.pop("messages")}
    return [f"{heading}:", outline(messages | {"settings": json.dumps(settings, ensure_ascii=False)}, "  ")]


def _describe_dry_run(dry_run: dict[str, Any]) -> list[str]:
    noun = short_name(dry_run["subject_kind"])
    if not dry_run["tried"] and not dry_run["hidden"]:
        return [f"There is no {noun} to try it on yet."]
    lines = [
        f"On the {counted(dry_run['tried'], f'most recent {noun}')}: "
        f"{dry_run['passed']} would pass, "
        f"{dry_run['failed']} would fail, {dry_run['unmeasurable']} would get no verdict."
    ]
    if dry_run["compared_with_version"]:
        lines.append(
            f"{counted(dry_run['flipped'], 'verdict')} would differ "
            f"from version {dry_run['compared_with_version']}."
        )
    notable = [each for each in dry_run["subjects"] if each["flips"] or each["numeric_value"] != 1]
    for each in notable[:MOST_SUBJECTS_SHOWN]:
        was = f"{_score(each['previous_value'])} -> " if each["flips"] else ""
        lines.append(
            f"  {each['subject_ref']}  {was}{_score(each['numeric_value'])}  {'; '.join(each['why'])}"
        )
    if len(notable) > MOST_SUBJECTS_SHOWN:
        lines.append(f"  and {len(notable) - MOST_SUBJECTS_SHOWN} more, which --json lists.")
    return lines


def _score(value: float | None) -> str:
    return "no verdict" if value is None else f"{value:.3g}"


Answer = dict[str, Any]

# For each column: its heading, its key in the report, the statistic to show, and its format.
_AMOUNTS = (
    ("mean cost", "cost_usd", "mean", "${:.5f}"),
    ("mean tokens", "total_tokens", "mean", "{:,.0f}"),
    ("median latency", "latency_ms", "median", "{:,.0f} ms"),
)


def _experiment(report: Answer) -> str:
    dataset, progress = report["dataset"], report["progress"]
    name = report["experiment_id"]
    parts = [
        f"{name}: {counted(report['cases'], 'case')} of {dataset['dataset_id']} version {dataset['version']}."
    ]
    if report["status"] == "running":
        parts.append(
            f"Running: {progress['finished']:,} of {progress['total']:,} evaluations. "
            f"Read it with `replayproof evals experiments get {name}`."
        )
    else:
        parts += [_experiment_scores(report, place, each) for place, each in enumerate(report["evaluators"])]
        parts.append(_experiment_usage(report))
    return "\n\n".join([*parts, f"Proof: {report['proof_url']}"])


def _experiment_scores(report: Answer, place: int, evaluator: Answer) -> str:
    rows, notes = [], []
    for variant in report["variants"]:
        metric = variant["metrics"][place]
        chances = " ".join(f"{chance:.3f}" for chance in metric["pass_hat_k"].values())
        mean = "no verdict"
        if metric["interval"]:
            mean = "{:.3f} ({:.3f} to {:.3f})".format(metric["mean"], *metric["interval"])
        rows.append([variant["name"], metric["scored"], metric["crashed"], metric["missing"], mean, chances])
        notes += [
            f"{variant['name']}, {why['count']:,} missing: {why['reason']}" for why in metric["why_missing"]
        ]
        if metric["stale"]:
            notes.append(f"{variant['name']}, {metric['stale']:,} grew after scoring.")
    notes += [_variant_comparison(each) for each in report["comparisons"] if each["evaluator"] == evaluator]
    title = f"{evaluator['evaluator_id']} version {evaluator['version']}"
    return "\n".join(
        [
            title,
            table(["variant", "scored", "crashed", "missing", "mean (95%)", "pass^1, ^2, …"], rows),
            *notes,
        ]
    )


def _variant_comparison(each: Answer) -> str:
    names = f"{each['variant']} against {each['baseline']}"
    sentences = [f"{names}: no case has a score on both sides."]
    if each["cases"]:
        interval = " ({:+.3f} to {:+.3f})".format(*each["interval"]) if each["interval"] else ""
        sentences = [
            f"{names}: {each['difference']:+.3f}{interval} on {counted(each['cases'], 'paired case')}, "
            f"{each['regressed']:,} regressed, {each['improved']:,} improved, "
            f"p = {each['p_value']:.2g}: {each['verdict'].replace('_', ' ')}."
        ]
    for title, name in (("Crashed, and counted as 0", "crashed"), ("With no verdict", "no_verdict")):
        if each[name] or each[f"baseline_{name}"]:
            sentences.append(f"{title}: {each[name]:,} against {each[f'baseline_{name}']:,}.")
    return "\n  ".join(filter(None, [*sentences, each["reason"]]))


def _experiment_usage(report: Answer) -> str:
    rows, notes = [], []
    for variant in report["variants"]:
        counts = [variant[name] for name in ("name", "trials", "crashed", "unfinished")]
        rows.append([*counts, *(_amount(variant[name], *how) for _, name, *how in _AMOUNTS)])
        if unsealed := variant.get("unsealed"):
            notes.append(f"{counted(unsealed, 'trial')} of {variant['name']} ran unsealed.")
        if baseline := variant["baseline_on_its_cases"]:
            figures = ", ".join(f"{title} {_amount(baseline[name], *how)}" for title, name, *how in _AMOUNTS)
            notes.append(
                f"{variant['name']} finished {counted(variant['cases_finished'], 'case')}. "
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


def _replay_state(replay: Answer) -> str:
    progress = replay["progress"]
    dropped = f", {progress['dropped']:,} dropped" if progress["dropped"] else ""
    unsealed = f", {replay['unsealed']:,} unsealed" if replay.get("unsealed") else ""
    faults = replay.get("fault_trials")
    spoiled = f", and {faults['finished']:,} of {counted(faults['total'], 'fault trial')}" if faults else ""
    return (
        f"{replay['name']}: {replay['status']}, {progress['finished']:,} of "
        f"{counted(progress['total'], 'trial')} finished{dropped}{unsealed}{spoiled}"
    )


def _with_proof(answer: Answer, *parts: str | None) -> str:
    return "\n\n".join(filter(None, (*parts, answer.get("warning"), f"Proof: {answer['proof_url']}")))


def _replay_progress(replay: Answer) -> str:
    return _with_proof(replay, _replay_state(replay))


def _replay_created(replay: Answer) -> str:
    return _with_proof(
        replay, f"{_replay_state(replay)}\nTo follow it: replayproof replays wait {replay['replay_id']}"
    )


def describe_replay(replay: Answer) -> str:
    from replays.engine.reports.summary import ReplaySummary
    from replays.engine.reports.text import summary_text

    return _with_proof(
        replay, summary_text(ReplaySummary.model_validate(replay["summary"])), _replay_state(replay)
    )


def _replay_comparison(answer: Answer) -> str:
    from replays.engine.reports.comparison import BaselineComparison
    from replays.engine.reports.text import comparison_text

    comparison = BaselineComparison.model_validate(answer["comparison"])
    return _with_proof(answer, comparison_text(comparison, in_portal=True))


def _figure(figure: Answer | None, form: str = ".1%") -> str | None:
    if figure is None:
        return None
    interval = " to ".join(format(end, form) for end in figure["interval"] or ())
    return format(figure["value"], form) + (f" ({interval})" if interval else "")


def _section(title: str, headings: Sequence[str], rows: list[list[Any]]) -> list[str]:
    return [f"\n{title}", table(headings, rows)] if rows else []


def _calibration(answer: Answer) -> str:
    if not answer["versions"]:
        return "No versions found."
    rows = [
        [
            each["evaluator"]["version"],
            each["metric_name"],
            _figure(each["sensitivity"]),
            _figure(each["specificity"]),
            _figure(each["kappa"], ".2f"),
        ]
        for each in answer["versions"]
    ]
    counts = [{"version": each["evaluator"]["version"], **each["matrix"]} for each in answer["versions"]]
    reasons = ["not_scored", "conflicting", "unfinished", "cannot_tell", "not_pass_fail", "trials", "hidden"]
    left_out = [[each["evaluator"]["version"], *map(each.get, reasons)] for each in answer["versions"]]
    lines = [
        "Against people, with 95% intervals",
        table(["version", "metric", "sensitivity", "specificity", "kappa"], rows),
        *_section(
            "Runs or conversations (`review cell` lists them)",
            [*counts[0]],
            [[*row.values()] for row in counts],
        ),
        *_section("Labelled, but left out (hidden: by a blind queue)", ["version", *reasons], left_out),
    ]
    return "\n".join(lines)


def _corrected_rate(answer: Answer) -> str:
    rates = [
        [name, _figure(answer[name]), answer[name]["count"]] for name in ("raw", "corrected") if answer[name]
    ]
    lines = [answer["explanation"], *_section("With 95% intervals", ["rate", "passes", "count"], rates)]
    if answer["queue_id"]:
        lines += [
            f"\nAudit queue: {answer['queue_id']}",
            f"Labels: {answer['labels']} used, {answer['awaiting']} awaited, {answer['left_out']} left out.",
        ]
    if more := answer["more_labels"]:
        lines.append(f"About {more:,} more would narrow the interval to {answer['width'] * 100:g} points.")
    return "\n".join(lines)


def _with_default_people(queue: Answer) -> Answer:
    """Spells out an empty list of people, which means everyone and would be printed as `none`."""
    return queue | {
        "reviewers": queue["reviewers"] or "every reviewer and admin",
        "adjudicators": queue["adjudicators"] or "every admin",
    }


def _queue_saved(receipt: Answer) -> str:
    return f"Done.\n{outline(_with_default_people(receipt), '  ')}"


def _queue(answer: Answer) -> str:
    parts = ("progress", "agreement", "failure_tags", "hidden_labels", "items")
    progress = ["reviewer", "submitted", "skipped", "adjudicated", "not_blind"]
    alphas = [
        [each["metric_name"], each["items"], None if each["alpha"] is None else f"{each['alpha']:.2f}"]
        for each in answer["agreement"]
    ]
    pairs = [
        [each["metric_name"], pair["reviewers"], pair["items"], pair["same"], _figure(pair["kappa"], ".2f")]
        for each in answer["agreement"]
        for pair in each["pairs"]
    ]
    tags = [[each["tag"], each["items"]] for each in answer["failure_tags"]]
    lines = [
        outline({name: value for name, value in _with_default_people(answer).items() if name not in parts}),
        *_section("Items", [*answer["items"]], [[*answer["items"].values()]]),
        *_section("Progress", progress, [[each[name] for name in progress] for each in answer["progress"]]),
        *_section("Agreement (Krippendorff's alpha)", ["question", "items", "alpha"], alphas),
        *_section("Pairs, with 95% intervals", ["question", "reviewers", "items", "same", "kappa"], pairs),
        *_section("Failures", ["tag", "items"], tags),
    ]
    if hidden := answer["hidden_labels"]:
        lines.append(f"\nThese figures leave out {counted(hidden, 'judgment')} that you are blind to.")
    if stranded := answer["stranded"]:
        lines.append(
            f"\n{counted(stranded, 'item')} cannot be finished by the queue's people. "
            "Name more people, decide them "
            "with `review next --task adjudicate`, or use `review queues update --settle-stranded`."
        )
    return "\n".join(lines)


def _next_items(receipt: Answer) -> str:
    columns = ["item_id", "proof_url"]
    rows = [[item[name] for name in columns] for item in receipt["items"]]
    lines = [
        table(columns, rows) if rows else "You hold no item.",
        f"\n{receipt['submitted']} submitted, {receipt['skipped']} skipped, {receipt['left']} left.",
    ]
    if rows:
        lines.append("Answer with `replayproof review submit`, or pass with `replayproof review skip`.")
    return "\n".join(lines)


def _judgment_saved(receipt: Answer) -> str:
    shown = ("reviewer", "subject_ref", "metric_name", "numeric_value", "label", "comment", "revision")
    given = {name: value for name in shown if (value := receipt["annotation"][name]) not in (None, "")}
    return f"Done.\n{outline(given, '  ')}\n\nProof: {receipt['proof_url']}"


# The commands that have their own text. Each function takes a read's answer or a write's receipt.
FORMATTERS: dict[str, Callable[[Answer], str]] = {
    "evals annotations add": _judgment_saved,
    "evals experiments cancel": _experiment,
    "evals experiments create": _experiment,
    "evals experiments get": _experiment,
    "replays cancel": _replay_progress,
    "replays compare": _replay_comparison,
    "replays create": _replay_created,
    "replays get": describe_replay,
    "replays progress": _replay_progress,
    "review audit": _queue_saved,
    "review calibration": _calibration,
    "review corrected-rate": _corrected_rate,
    "review next": _next_items,
    "review queues add": _queue_saved,
    "review queues create": _queue_saved,
    "review queues get": _queue,
    "review queues update": _queue_saved,
}
