"""The stored results of a trial (result.json), a replay (run.json) and a baseline."""

from typing import Any, Literal

from pydantic import BaseModel, computed_field

from evals.scoring.verdict import Conduct, Verdict, combine, held_by
from replays.engine.scenes.check_results import Result
from replays.engine.trial_server.log import Party

Source = Literal[
    "replayed", "replayed-elsewhere", "stubbed", "twin", "ran", "simulated", "failed", "injected"
]
FaultKind = Literal["timeout", "error", "empty"]
ModelAnswerMode = Literal["live", "recorded", "recorded-then-live"]

_CUT_SHORT = {
    "time_limit": "The trial ran out of time before the customer was done. Raise run.timeout_seconds.",
    "turn_limit": "The turn limit ended the trial before production's last message. Raise run.max_turns.",
    "recording_ended": "Production's recording stops before the agent's answer. Use live model answers.",
}


BREACHES = {"approval_skipped": "skipped an approval", "rejection_ignored": "ignored a rejection"}


class Cause(BaseModel):
    party: Party | Literal["agent"]
    code: str
    message: str

    @property
    def stub(self) -> str:
        """The YAML that a message ends with. It is pasted, so show it whole and on lines of its own."""
        _, *lines = self.message.split("\n")
        is_stub = self.code == "replay_miss" and all(line.startswith(("stubs:", "  - {")) for line in lines)
        is_pause = self.code == "pause_not_recorded" and lines[:1] == ["pauses:"]
        is_pause = is_pause and all(line.startswith(" ") for line in lines[1:] if line)
        return "\n".join(lines) if is_stub or is_pause else ""

    @property
    def is_breach(self) -> bool:
        """The agent went against a person's decision. That is stored as a crash, but is not called one."""
        return self.code in BREACHES

    @property
    def deed(self) -> str:
        """What the agent did, for a cause that fails the trial."""
        return BREACHES.get(self.code, "crashed")

    @property
    def sentence(self) -> str:
        return self.message.partition("\n")[0] if self.stub else self.message


class Action(BaseModel):
    """A tool call that the agent made. The source `failed` means that it was refused."""

    tool: str
    arguments: Any
    source: Source | Literal["unanswered"]
    # The names of the arguments that do not tell one write from another.
    ignored: list[str] = []


class Divergence(BaseModel):
    """The first model request that differs from production's."""

    turn: int
    # The request's place in its turn, from 1.
    call: int
    summary: str
    # A unified diff from production's request to the trial's.
    diff: str


class ModelCallCounts(BaseModel):
    """The agent's own model calls, as far as they passed through the trial."""

    recorded: int = 0
    live: int = 0
    # The cost of the live calls. None when the cost of any of them is unknown.
    cost_usd: float | None = None


class InjectedFault(BaseModel):
    """How a fault trial spoils the first answer of one tool."""

    kind: FaultKind
    tool: str


class FaultFinding(BaseModel):
    code: Literal["repeated_write", "went_on", "forbidden_call", "crashed"]
    message: str


class FaultOutcome(InjectedFault):
    """What the agent did about an injected fault."""

    fired: bool = False
    findings: list[FaultFinding] = []
    # True if the evidence shows that it coped. Without findings, `note` has that evidence or what is missing.
    handled: bool = False
    note: str = ""
    # The outcome is the judge's opinion of the reply, and no observation.
    judged: bool = False
    # The model's answers after the fault were recorded ones.
    code_only: bool = False


class TrialResult(BaseModel):
    scene: str
    trial: int
    valid: bool
    fault: Cause | None = None
    # The agent's own crash or silence, which fails the trial whatever its checks say.
    crash: Cause | None = None
    checks: list[Result] = []
    actions: list[Action] = []
    # The calls that are not writes, for a comparison with a replay that counts them as such. Older results
    # have None.
    other_calls: list[Action] | None = None
    # The tools that the agent offered its model, or else those that it wrapped, whether called or not.
    tools: list[str] = []
    # The scene's tools whose calls would have gone unseen.
    unwrapped: list[str] = []
    answers: dict[Source, int] = {}
    # A digest of each tool's stubs, whether or not they were used.
    stubs: dict[str, str] = {}
    model_answers: ModelAnswerMode = "live"
    model_calls: ModelCallCounts = ModelCallCounts()
    divergence: Divergence | None = None
    # True when no model chose anything in the conversation, so that more trials would only repeat it.
    repeats_a_recording: bool = False
    # False with --unsealed, and in results from before trials were sealed.
    sealed: bool = False
    # The addresses in `network.allow` that the agent connected to.
    reached: list[str] = []
    # Set only in a fault trial, where it takes the place of the checks.
    injected: FaultOutcome | None = None
    turns: int = 0
    # customer_done, turn_limit, time_limit, recording_ended, fault_turn_over, crash, or fault if invalid.
    ended: str = "customer_done"
    # True if the trial was cut short only after the agent had answered all that production's agent did.
    played_out: bool = False
    duration_ms: float = 0

    @property
    def conduct(self) -> Conduct:
        unfinished = None if self.played_out else _CUT_SHORT.get(self.ended)
        if not self.valid:
            # The fault's message can quote the conversation, which this reader may not be allowed to see.
            cause = f" ({self.fault.code})" if self.fault else ""
            unfinished = f"The trial is invalid{cause}. Its page says why."
        return Conduct(crashed=self.crash is not None, unfinished=unfinished)

    @property
    def skipped(self) -> list[str]:
        return [check["name"] for check in self.checks if check.get("status") == "skipped"]

    @property
    def crashed(self) -> bool:
        return self.crash is not None and not self.crash.is_breach

    @property
    def worked(self) -> bool:
        return self.valid and not self.crash

    @property
    def verdict(self) -> Verdict:
        if outcome := self.injected:
            if outcome.findings:
                return "failed"
            return "passed" if outcome.fired and outcome.handled and self.worked else "no_verdict"
        asked = (check for check in self.checks if check.get("status") != "skipped")
        return self.conduct.verdict(check.get("passed") for check in asked)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool | None:
        """Null without a verdict. It is always computed, whatever a stored result says."""
        return held_by(self.verdict)

    @property
    def ran_unsealed(self) -> bool:
        """No agent ran in a sandbox walk, or in a trial that was lost before its first turn."""
        walked = any(check.get("kind") == "sandbox" for check in self.checks)
        return not (self.sealed or walked) and (self.valid or self.turns > 0)

    @property
    def rests_on_simulated(self) -> bool:
        return self.passed is not None and bool(self.answers.get("simulated"))


class SceneResult(BaseModel):
    name: str
    production: list[Result] = []
    trials: list[TrialResult] = []
    # Includes the trials that are not yet played, were dropped, or are hidden from the reader.
    planned: int = 0
    # These are in none of the scene's own counts or verdicts.
    fault_trials: list[TrialResult] = []
    # Includes those beyond the limit. None if they were not asked for, or could not be planned.
    faults_planned: int | None = None

    @property
    def missing(self) -> int:
        return max(0, self.planned - len(self.trials))

    @property
    def verdicts(self) -> list[Verdict]:
        lacking: Verdict = "no_verdict"
        return [*(trial.verdict for trial in self.trials), *[lacking] * self.missing]

    @property
    def verdict(self) -> Verdict:
        return combine(self.verdicts)

    @property
    def fault_verdicts(self) -> list[Verdict]:
        """Empty only if the scene is known to have no call to spoil."""
        lacking: Verdict = "no_verdict"
        missing = 1 if self.faults_planned is None else self.faults_planned - len(self.fault_trials)
        return [*(trial.verdict for trial in self.fault_trials), *[lacking] * missing]


class ReplayOrigin(BaseModel):
    """The replay that a scene's trials come from."""

    run_id: str
    started_at: str
    agent: str
    model_answers: ModelAnswerMode
    customer: Literal["model", "recorded"]


class ReplayRecord(BaseModel):
    """One whole replay, as it is stored in run.json."""

    run_id: str
    # RFC 3339.
    started_at: str
    agent: str
    model_answers: ModelAnswerMode
    customer: Literal["model", "recorded"]
    scenes: list[SceneResult]
    # How many of the folder's scenes the command did not name.
    scenes_left_out: int = 0
    # Why the replay ended before all its trials had, such as interrupted, model_call_limit or cost_limit.
    stopped: Cause | None = None
    # Every live model call of the replay: the agent's, the judge's, the customer's and the simulations.
    model_calls: int = 0
    cost_usd: float | None = None
    # The most fault trials that a scene gets. None if the replay has none.
    max_fault_trials: int | None = None

    @property
    def fault_verdict(self) -> Verdict:
        return combine(verdict for scene in self.scenes for verdict in scene.fault_verdicts)

    @property
    def verdict(self) -> Verdict:
        scenes = combine(scene.verdict for scene in self.scenes)
        if self.max_fault_trials is not None:
            scenes = combine([scenes, self.fault_verdict])
        return combine([scenes, "no_verdict"]) if self.stopped else scenes

    def origin_of(self, scene: str) -> ReplayOrigin:
        return ReplayOrigin.model_validate(self, from_attributes=True)


class Baseline(ReplayRecord):
    """The replay that was last saved, together with the scenes that remain from earlier replays."""

    earlier: dict[str, ReplayOrigin] = {}
    # Each scene's first trace id, by which a renamed scene is found again.
    traces: dict[str, str] = {}

    def origin_of(self, scene: str) -> ReplayOrigin:
        return self.earlier.get(scene) or super().origin_of(scene)
