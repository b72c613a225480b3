"""result.json: what one trial came to."""

from typing import Any, Literal

from pydantic import BaseModel

from evals.scoring.verdict import Conduct, Verdict
from replays.engine.scenes.grading import Result
from replays.engine.world.log import Party

Source = Literal["replayed", "replayed-elsewhere", "twin", "ran", "simulated", "failed"]
ModelAnswers = Literal["live", "recorded", "recorded-then-live"]


class Cause(BaseModel):
    party: Party | Literal["agent"]
    code: str
    message: str


class Action(BaseModel):
    """A write that the agent asked for. With the source `failed`, it was refused."""

    tool: str
    arguments: Any
    source: Source
    # Names among the arguments that do not tell one write from another.
    ignored: list[str] = []


class Divergence(BaseModel):
    """The first model request that differs from production's."""

    turn: int
    # The request's place in its turn, from 1.
    call: int
    summary: str
    # Unified, from production to the trial.
    diff: str


class ModelCalls(BaseModel):
    """The agent's own, as far as they passed through the trial."""

    recorded: int = 0
    live: int = 0
    # Of the live calls. None when a provider left any of it out.
    cost_usd: float | None = None


class TrialResult(BaseModel):
    scene: str
    trial: int
    valid: bool
    fault: Cause | None = None
    # None for an invalid trial, and when no check was graded.
    passed: bool | None = None
    # The agent's own crash or silence, which fails the trial whatever its checks say.
    crash: Cause | None = None
    checks: list[Result] = []
    actions: list[Action] = []
    answers: dict[Source, int] = {}
    model_answers: ModelAnswers = "live"
    model_calls: ModelCalls = ModelCalls()
    divergence: Divergence | None = None
    # True when no model chose anything in the conversation, so that more trials only repeat it.
    repeats_a_recording: bool = False
    turns: int = 0
    # customer_done, turn_limit, time_limit, recording_ended, crash or fault.
    ended: str = "customer_done"
    duration_ms: float = 0

    @property
    def conduct(self) -> Conduct:
        unfinished = "The trial ran out of time." if self.ended == "time_limit" else None
        if not self.valid:
            # Not the fault's message, which can quote the conversation to someone who may not read traces.
            cause = f" ({self.fault.code})" if self.fault else ""
            unfinished = f"The trial is invalid{cause}. Its page says why."
        return Conduct(crashed=self.crash is not None, unfinished=unfinished)

    @property
    def skipped(self) -> list[str]:
        """The checks that the user chose not to grade."""
        return [check["name"] for check in self.checks if check.get("status") == "skipped"]

    @property
    def verdict(self) -> Verdict:
        asked = (check for check in self.checks if check.get("status") != "skipped")
        return self.conduct.verdict(check.get("passed") for check in asked)

    @property
    def rests_on_simulated(self) -> bool:
        return self.passed is not None and bool(self.answers.get("simulated"))


class SceneResult(BaseModel):
    name: str
    # Production's result on each check.
    production: list[Result] = []
    trials: list[TrialResult] = []


class RunRecord(BaseModel):
    """run.json, and a baseline."""

    run_id: str
    # RFC 3339.
    started_at: str
    agent: str
    model_answers: ModelAnswers
    customer: Literal["model", "recorded"]
    scenes: list[SceneResult]
    # Why the run ended before all its trials had: interrupted, model_call_limit or cost_limit.
    stopped: Cause | None = None
    # Every live model call of the run: the agent's, the judge's, the customer's and the simulations.
    model_calls: int = 0
    cost_usd: float | None = None
