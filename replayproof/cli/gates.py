"""The `evals gates check` and `verify` commands. Both exit with the decision's code: 0, 1 or 3."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from replayproof.cli.client import call, connect, parsed_json, path_segment, project_query, write_headers
from replayproof.cli.output import AsJson, Project, added_to_refusals, report, warn
from replayproof.common.refusals import Refusal

MOST_FILE_BYTES = 512 * 2**20
LONGEST_PAUSE_SECONDS = 10


def _text(help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar)


_FILTER = 'as JSON: {"from", "to", "attributes", "tool"}, each optional.'


def check(
    gate_id: Annotated[str, typer.Argument(metavar="GATE_ID")],
    replay_id: Annotated[str | None, _text("The candidate is this replay.", "ID")] = None,
    variant: Annotated[str | None, _text("Or an experiment's variant.", "EXPERIMENT/NAME")] = None,
    production: Annotated[str | None, _text(f"Or production runs, {_FILTER}", "JSON")] = None,
    baseline_replay_id: Annotated[str | None, _text("The baseline is this replay.", "ID")] = None,
    baseline_variant: Annotated[str | None, _text("Or an experiment's variant.", "EXPERIMENT/NAME")] = None,
    baseline_production: Annotated[str | None, _text(f"Or production runs, {_FILTER}", "JSON")] = None,
    version: Annotated[int | None, typer.Option(help="The gate's version. By default, the newest.")] = None,
    release: Annotated[str | None, _text("What is being released, such as a commit.", "NAME")] = None,
    wait: Annotated[
        int, typer.Option(min=0, metavar="SECONDS", help="Wait this long for a running replay or experiment.")
    ] = 0,
    junit: Annotated[Path | None, typer.Option(help="Write JUnit XML here.")] = None,
    markdown: Annotated[Path | None, typer.Option(help="Write Markdown for a pull request here.")] = None,
    export: Annotated[Path | None, typer.Option(help="Write the file that `verify` checks here.")] = None,
    idempotency_key: Annotated[str | None, typer.Option(help="A repeat gives the first decision.")] = None,
    project: Project = None,
    as_json: AsJson = False,
) -> None:
    """Check a release against a gate, and record the decision with no prompt.

    Exits with 0 for a pass, 1 for a fail and 3 for not enough evidence. Needs evals:write, evals:read.
    """
    from evals.scoring.gates.records import exit_code
    from evals.scoring.gates.reports import as_junit, as_markdown, as_text

    candidate = _selection("", replay_id, variant, production)
    if not candidate:
        raise Refusal("invalid_usage", "Name the candidate with --replay-id, --variant or --production.")
    baseline = _selection("baseline-", baseline_replay_id, baseline_variant, baseline_production)
    body = json.dumps({"candidate": candidate, "baseline": baseline, "version": version, "release": release})
    headers, query = write_headers(idempotency_key), project_query(project)
    route = f"/api/v1/evaluation/gates/{path_segment(gate_id)}/decisions"
    with connect() as client:
        request = partial(call, client, "POST", route, content=body, headers=headers)
        token = _token_once_finished(partial(request, params=query), wait)
        answer = request(params=query | {"confirm_token": token})
        decision = answer["structuredContent"]["receipt"]
        with added_to_refusals(f"The decision was recorded: {decision['proof_url']}"):
            for path, form in ((junit, as_junit), (markdown, as_markdown)):
                if path:
                    _write(path, form(decision))
            if export:
                route = f"/api/v1/evaluation/gate-decisions/{decision['decision_id']}/export"
                _write(export, call(client, "GET", route, params=query)["content"])
    report(answer, as_text(decision), as_json)
    raise typer.Exit(exit_code(decision["outcome"]))


def _selection(
    prefix: str, replay_id: str | None, variant: str | None, production: str | None
) -> dict[str, Any] | None:
    """Builds a candidate or baseline. An empty value is a script's unset variable, and never means absent."""
    selection: dict[str, Any] = {} if replay_id is None else {"replay_id": replay_id}
    if variant is not None:
        experiment_id, _, name = variant.partition("/")
        if not (experiment_id and name):
            raise Refusal("invalid_usage", f"Give --{prefix}variant as EXPERIMENT/NAME.")
        selection |= {"experiment_id": experiment_id, "variant": name}
    if production is not None:
        selection["production"] = parsed_json(production, f"--{prefix}production")
    return selection or None


def _token_once_finished(preview: Callable[[], dict[str, Any]], wait: int) -> str:
    """If `wait` runs out before the candidate finishes, the decision is still made, and it cannot pass."""
    deadline, pause = time.monotonic() + wait, 0.0
    while True:
        shown = preview()["structuredContent"]["preview"]
        left = deadline - time.monotonic()
        if left <= 0 or not shown["details"].get("as_it_stands", {}).get("running"):
            return str(shown["confirm_token"])
        if not pause:
            warn(f"It is still running. Waiting up to {wait:,} seconds.")
        pause = min(pause + 0.5, LONGEST_PAUSE_SECONDS)
        time.sleep(min(pause, left))


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Refusal("unwritable_file", f"Cannot write {path}: {error}.") from None


def verify(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="From `evals gates export`.")],
    digest: Annotated[str | None, typer.Option(help="The digest that the portal shows for it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check an exported gate decision, and make it again from its evidence. Needs no portal.

    Exits with 2 if the file does not hold up, and otherwise with its decision: 0, 1 or 3.
    """
    from evals.scoring.gates import decision_file
    from evals.scoring.gates.records import exit_code
    from evals.scoring.gates.reports import as_text

    try:
        if file.stat().st_size > MOST_FILE_BYTES:
            raise Refusal("not_a_decision", f"{file} is larger than any decision. Give an exported one.")
        checked, found = decision_file.verify(file.read_bytes(), digest)
    except OSError as error:
        raise Refusal("unreadable_file", f"Cannot read {file}: {error}. Give an exported decision.") from None
    candidate, baseline = checked.evidence.candidate, checked.evidence.baseline
    shown = {
        "verified": True,
        "digest": found,
        "digest_pinned": digest is not None,
        "version": checked.gate_version,
        "candidate_title": candidate.title,
        "baseline_title": baseline.title if baseline else None,
        **checked.model_dump(exclude={"rules", "decision", "evidence", "gate_version"}),
        **checked.decision.model_dump(exclude={"findings": {"__all__": {"figures"}}}),
        "cautions": checked.cautions,
    }
    source = (
        "It has the digest that you gave."
        if digest
        else "The digest is no signature. To show that the portal made this file, give its --digest."
    )
    follows = f"this follows from the file's evidence, under the rules of format {checked.format_version}"
    report(shown, f"{as_text(shown)}\n\nVerified: {follows}. {source}", as_json)
    raise typer.Exit(exit_code(checked.decision.outcome))
