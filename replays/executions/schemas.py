"""What the operations on replays take and return."""

from datetime import datetime
from typing import Annotated, Literal
from uuid import UUID

from pydantic import BaseModel, Field

from portal.core.registry.arguments import Arguments
from replays.engine.reports.comparison import BaselineComparison
from replays.engine.reports.summary import ReplaySummary, TrialStatus
from replays.engine.trials.result import Cause, TrialResult

Status = Literal["running", "stopped", "done"]
AgentName = Annotated[str, Field(min_length=1, max_length=64)]


class ReplayRef(Arguments):
    replay_id: UUID


class ReplayProgress(BaseModel):
    total: int = Field(description="Trials planned.")
    finished: int = Field(description="Those with a result, valid or not.")
    running: int
    waiting: int
    dropped: int = Field(description="Those that the replay's stop left without a result.")


class FaultTrialCounts(BaseModel):
    total: int = Field(description="Those planned so far. Workers plan them after the ordinary trials.")
    finished: int
    passed: int
    failed: int


class SuiteUsed(BaseModel):
    title: str
    suite_id: str = Field(description="The dataset's id, if it is from one.")
    version: int
    from_dataset: bool


class ReplayView(BaseModel):
    replay_id: UUID
    name: str
    kind: Literal["agent", "sandbox", "client"]
    suite: SuiteUsed | None
    agent: str | None
    model_answers: str
    customer: str
    model: str | None = Field(description="The model that judges, plays the customer and simulates, if any.")
    evaluators: list[str] = Field(description="The versions that were added to every scene as checks.")
    skip_judged: bool = Field(False, description="Whether judged checks were skipped on purpose.")
    status: Status
    stopped: Cause | None
    progress: ReplayProgress
    passed: int = Field(description="Trials that passed, of `verdicts`.")
    verdicts: int
    no_verdict: int | None = Field(
        None, description="All other planned trials. A replay with any has not passed."
    )
    invalid: int
    crashed: int | None = None
    unsealed: int = Field(
        0, description="Trials and fault trials whose agent could reach any address unseen."
    )
    fault_trials: FaultTrialCounts | None = Field(None, description="In no pass rate.")
    hidden: int = Field(description="Trials that are left out until you have reviewed them blind.")
    origin: str
    requested_by: str
    created_at: datetime
    finished_at: datetime | None
    proof_url: str


class ReplayReport(ReplayView):
    summary: ReplaySummary = Field(description="Of the trials that have finished.")
    warning: str | None = None


class ReplayComparison(BaseModel):
    baseline: ReplayView
    replay: ReplayView
    comparison: BaselineComparison
    warning: str | None
    proof_url: str


class ReplayTrialView(BaseModel):
    test: str
    number: int
    is_fault_trial: bool = False
    status: TrialStatus | Literal["waiting", "running", "dropped", "hidden"]
    attempts: int
    finished_at: datetime | None
    result: TrialResult | None
    run_id: str | None
    proof_url: str | None


class AgentView(BaseModel):
    name: str
    online: bool = Field(description="Whether a worker that has it was seen in the last two minutes.")
    seen_at: datetime
