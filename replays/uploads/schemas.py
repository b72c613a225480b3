"""A local run, as a client reports it. Nothing in it is trusted, and none of it is ever executed."""

import operator
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import BaseModel, ConfigDict, Field, ModelWrapValidatorHandler, model_validator

from portal.core.registry.arguments import Arguments
from portal.core.schemas import Name
from replayproof.common.wire import MAX_EVENTS_AT_ONCE, MAX_TRIALS_AT_ONCE
from replays.engine.run_settings import MAX_TRIALS
from replays.engine.scenes.bundle import MAX_SCENES
from replays.engine.trials.result import Cause, ModelAnswerMode, ModelCallCounts, Source, TrialResult
from replays.storing import MAX_OUTPUT_CHARACTERS
from replays.suites.checking import CheckResult, TraceIds
from replays.suites.requests import Packable
from replays.uploads.events import Count, Dollars, Milliseconds, TrialEvent

MAX_RUN_TRIALS = 10_000

TrialNumber = Annotated[int, Field(ge=1, le=MAX_TRIALS)]


class LocalTest(Arguments):
    name: str = Field(min_length=1, max_length=200)
    trials: list[TrialNumber] = Field(max_length=MAX_TRIALS, description="The trials that will follow.")
    planned: int = Field(
        0, ge=0, le=MAX_TRIALS, description="With those that a stop left unplayed.", exclude_if=operator.not_
    )
    production: list[CheckResult] = []
    trace_ids: TraceIds = []


class LocalRun(Packable):
    run_id: str = Field(min_length=1, max_length=100, description="The name of the run's folder.")
    name: Name | None = Field(None, description="By default, made from `run_id`.")
    agent: str = Field(max_length=10_000, description="The agent's command. It is only ever shown.")
    model_answers: ModelAnswerMode
    customer: Literal["model", "recorded"]
    scenes_left_out: Count = Field(0, description="Of its folder.", exclude_if=operator.not_)
    stopped: Cause | None = None
    model_calls: Count = 0
    cost_usd: Dollars | None = None
    tests: list[LocalTest] = Field(min_length=1, max_length=MAX_SCENES)

    @property
    def trial_count(self) -> int:
        return sum(len(test.trials) for test in self.tests)

    @model_validator(mode="after")
    def _check_tests(self) -> Self:
        if len({test.name for test in self.tests}) < len(self.tests):
            raise ValueError("Give each test a name of its own.")
        if any(len(set(test.trials)) < len(test.trials) for test in self.tests):
            raise ValueError("Give each trial of a test a number of its own.")
        if sum(max(test.planned, len(test.trials)) for test in self.tests) > MAX_RUN_TRIALS:
            raise ValueError(
                f"A run holds up to {MAX_RUN_TRIALS:,} trials. Run fewer scenes or trials at once."
            )
        return self


class ReportedModelCalls(ModelCallCounts):
    recorded: Count = 0
    live: Count = 0
    cost_usd: Dollars | None = None


class ReportedResult(TrialResult):
    model_config = ConfigDict(allow_inf_nan=False)

    trial: TrialNumber
    answers: dict[Source, Count] = {}
    model_calls: ReportedModelCalls = ReportedModelCalls()
    turns: Count = 0
    ended: str = Field("customer_done", pattern=r"^[a-z_]{1,40}$")
    duration_ms: Milliseconds = 0

    @model_validator(mode="wrap")
    @classmethod
    def _check_verdict(cls, given: Any, read: ModelWrapValidatorHandler[Self]) -> Self:
        self = read(given)
        checks = [CheckResult.model_validate(check) for check in self.checks]
        if len({check.name for check in checks}) < len(checks):
            raise ValueError("Give each check a name of its own.")
        if self.valid == bool(self.fault):
            raise ValueError("A trial has a `fault` exactly when it is not `valid`.")
        # The verdict is worked out here, and one that is stricter than the client's is no contradiction.
        claimed = given.get("passed") if isinstance(given, dict) else self.passed
        if None not in (claimed, self.passed) and claimed != self.passed:
            raise ValueError("`passed` does not follow from `valid`, `crash` and the checks.")
        return self


class LocalTrial(Arguments):
    result: ReportedResult = Field(description="The trial's result.json.")
    events: list[TrialEvent] = Field(max_length=MAX_EVENTS_AT_ONCE, description="Its trace.jsonl.")
    output: str = Field("", max_length=MAX_OUTPUT_CHARACTERS, description="The end of its agent.log.")


class LocalTrials(Packable):
    replay_id: UUID
    trials: list[LocalTrial] = Field(min_length=1, max_length=MAX_TRIALS_AT_ONCE)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if sum(len(trial.events) for trial in self.trials) > MAX_EVENTS_AT_ONCE:
            raise ValueError(f"Send up to {MAX_EVENTS_AT_ONCE:,} events at once.")
        return self


class UploadState(BaseModel):
    replay_id: UUID
    status: str = Field(description="`running` until every trial has arrived.")
    trials: int
    trials_missing: int
    proof_url: str


class BegunUpload(UploadState):
    missing: dict[str, list[int]] = Field(description="By a test's name, the trials still to send.")
