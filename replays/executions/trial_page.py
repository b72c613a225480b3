"""A trial's part of its run's proof page."""

from collections.abc import Iterator, Sequence
from typing import Any

from evals.results.blind_review import hidden_among
from portal.core.actors import Actor
from portal.core.pages.routes import page_url
from portal.core.pages.template_tags import text
from portal.runs.extensions import Panel, TrialParts
from portal.runs.links import conversation_path
from portal.runs.models import StoredRun
from replays.engine.reports import fault_summary, wording
from replays.engine.reports.summary import observed, trial_status
from replays.engine.scenes.check_results import Result
from replays.engine.trial_server.log import Event
from replays.engine.trials.result import TrialResult
from replays.executions.views import BADGES
from replays.models import Trial

MOST_WRITES_LISTED = 50
MOST_CONVERSATIONS_LINKED = 3
_OUTCOMES = {True: "passed", False: "failed", None: "not_graded"}


def trial_parts(actor: Actor, row: StoredRun) -> TrialParts:
    trial = Trial.of(actor.project).select_related("test__replay").get(run=row)
    scene, result = trial.test, trial.outcome
    assert result
    production = StoredRun.production(actor.project).filter(run_id__in=scene.trace_ids)
    conversations = (
        production.order_by("conversation_id").values_list("conversation_id", flat=True).distinct()
    )
    unseen = hidden_among(actor, {row.run_id, *scene.trace_ids})
    hidden, production_hidden = row.run_id in unseen, not unseen.isdisjoint(scene.trace_ids)
    heading = {
        "number": trial.number,
        "injected": result.injected and fault_summary.fault_title(result.injected),
        "unsealed": result.ran_unsealed and wording.UNSEALED,
        "reached": result.reached and wording.reached(result.reached),
        "scene": scene,
        "replay": scene.replay,
        "badge": BADGES["hidden" if hidden else trial_status(result)],
        "replay_url": page_url(actor, "replay", scene.replay.replay_id),
        "production_urls": [
            conversation_path(actor.project, each) for each in conversations[:MOST_CONVERSATIONS_LINKED]
        ],
    }
    verdict = {
        "result": result,
        "fault_remarks": result.injected and fault_summary.fault_remarks(result.injected),
        "code_only": result.injected and result.injected.code_only and fault_summary.CODE_ONLY,
        "hidden": hidden,
        "checks": [_check(each, scene.production or [], production_hidden) for each in result.checks],
        "writes": result.actions[:MOST_WRITES_LISTED],
        "sources": wording.sources(result.answers),
        "ended": wording.ENDED.get(result.ended, result.ended),
    }
    return TrialParts(
        heading=Panel("replays/trial_heading.html", heading),
        verdict=Panel("replays/trial_verdict.html", verdict),
        below=Panel("replays/trial_output.html", {"output": trial.output, "crashed": bool(result.crash)}),
        asides=list(_asides(trial.events, result)),
    )


def _check(check: Result, production: Sequence[Result], production_hidden: bool) -> dict[str, Any]:
    before = next((each for each in production if each["name"] == check["name"]), None)
    if production_hidden:
        then = BADGES["hidden"].word
    elif before and before.get("digest") != check.get("digest"):
        then = "graded on another form of this check"
    else:
        then = BADGES[_OUTCOMES[before.get("passed") if before else None]].word
    passed = check.get("passed")
    return {
        "name": check["name"],
        "badge": BADGES["skipped" if check.get("status") == "skipped" else _OUTCOMES[passed]],
        "production": then,
        "remark": observed(check) if passed is False else check.get("reason"),
    }


def _asides(events: Sequence[Event], result: TrialResult) -> Iterator[tuple[int, Panel]]:
    """Notices of a divergence, a connection or an unanswered call, each with its place in the dialogue."""
    position, divergence = 0, None
    if where := result.divergence:
        # A client may report a divergence without its event. It then stands at the end.
        at = next((index for index, event in enumerate(events) if event["kind"] == "divergence"), len(events))
        stale = any(each["kind"] == "model_call" and each.get("source") == "recorded" for each in events[at:])
        context = {"where": where, "lines": text(where.diff).splitlines(), "stale": stale}
        divergence = Panel("replays/divergence.html", context)
    for event in events:
        if event["kind"] == "tool_call" or (event["kind"] == "message" and event.get("content")):
            position += 1
        elif event["kind"] == "unanswered_call":
            position += 1
            yield position, Panel("replays/unanswered.html", {"event": event})
        elif event["kind"] == "pause":
            yield position, Panel("replays/pause.html", {"text": wording.pause(event)})
        elif event["kind"] == "connection":
            context = {"text": wording.connection(event), "ignored": event.get("ignored")}
            yield position, Panel("replays/connection.html", context)
        elif event["kind"] == "divergence" and divergence:
            yield position, divergence
            divergence = None
    if divergence:
        yield position, divergence
