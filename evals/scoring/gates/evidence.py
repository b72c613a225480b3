"""Everything that a decision reads. It is stored with the decision, so that it can be made again."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field


class Record(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class SeenCall(Record):
    tool: str
    # Only those that the gate names. None when they were not recorded.
    arguments: dict[str, Any] | None = None
    failed: bool = False


class Reading(Record):
    """What one run, trial or conversation gave for one metric, or why it gave nothing."""

    # A test, an experiment's case or, in production, the conversation. Readings of one are not independent.
    case: str
    trial: int | None = None
    run_id: str | None = None
    # Set when the subject is the whole conversation.
    conversation_id: str | None = None
    run_revisions: dict[str, int] = {}
    value: float | None = Field(None, ge=0, le=1)
    missing: str | None = None
    # A stored score that does not count, because the run grew, was erased or did not reach its end.
    set_aside: float | None = Field(None, ge=0, le=1)
    # The run grew after it was scored.
    stale: bool = False
    # When the stored result was made.
    evaluated_at: str | None = None
    # Identifies the checks behind a trial's verdict, which are comparable only while it stays the same.
    rule: str | None = None
    simulated: bool = False
    # For a corrected rate: whether the audit drew it, and what people said.
    sampled: bool = False
    human: bool | None = None
    # For write conditions. With `missing`, there may have been more.
    calls: list[SeenCall] = []
    # It made calls of which not even the tool is known any more.
    calls_lost: bool = False
    # The agent crashed or never answered.
    crashed: bool = False
    # It was not seen to its end, through no fault of the agent's.
    unfinished: bool = False
    erased: bool = False


class Side(Record):
    """A candidate or a baseline."""

    kind: Literal["replay", "experiment", "production"]
    title: str
    # As the check named it.
    selection: dict[str, Any]
    client_reported: bool = False
    sandbox: bool = False
    running: bool = False
    # Why it ended before all its trials had.
    stopped: str | None = None
    repeats_a_recording: bool = False
    # The names of its trials' checks, and of those that were skipped on purpose.
    checks: list[str] = []
    skipped: list[str] = []
    # Tests that the client had, and did not run.
    tests_left_out: int = 0
    # A release that knew neither today's matcher nor unwrapped tools graded its checks.
    graded_earlier: bool = False
    # And some such trial saw no model request, so that a call of an unwrapped tool would have gone unseen.
    unwatched: bool = False
    # By a prohibition's key, why it could never fire. It quotes no recorded value.
    unseen: dict[str, str] = {}
    # Only in format 1: the tools known to exist, with the arguments that a suite declares.
    known_tools: dict[str, list[str]] = {}
    # For each corrected metric, the audit whose sample stands for these runs.
    audits: dict[str, str] = {}
    # By metric.
    readings: dict[str, list[Reading]] = {}

    @property
    def has_cases(self) -> bool:
        return self.kind != "production"


class Evidence(Record):
    candidate: Side
    baseline: Side | None = None
