"""A stored replay in the engine's form, so that the portal and the command count with the same code."""

from uuid import UUID

from portal.core.models import Project
from portal.core.refusals import not_found
from replays.engine.trials.result import RunRecord
from replays.models import Replay, ReplayTest, Trial


def find_replay(project: Project, replay_id: UUID) -> Replay:
    if replay := Replay.of(project).select_related("suite", "project").filter(replay_id=replay_id).first():
        return replay
    raise not_found("replay with this id", "Use an id from `replayproof replays list`.")


def run_record(replay: Replay) -> RunRecord:
    """With the trials that have finished."""
    scenes = {
        test.pk: {"name": test.name, "production": test.production or [], "trials": []}
        for test in ReplayTest.of(replay.project).filter(replay=replay).order_by("name")
    }
    finished = Trial.of(replay.project).filter(test__replay=replay, result__isnull=False)
    for test, result in finished.order_by("number").values_list("test", "result"):
        scenes[test]["trials"].append(result)
    copied = ("agent", "model_answers", "customer", "stopped", "model_calls", "cost_usd")
    return RunRecord.model_validate(
        {
            "run_id": str(replay.replay_id),
            "started_at": replay.created_at.isoformat(timespec="seconds"),
            "scenes": list(scenes.values()),
            **{name: getattr(replay, name) for name in copied},
        }
    )
