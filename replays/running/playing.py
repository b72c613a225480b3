"""One trial on a worker. Its two slow steps run in a thread, and the task stores what they return."""

import json
import re
import time
from dataclasses import dataclass, replace

from evals.models import ContentPolicy
from evals.scoring.judge.judge import Judge
from replayproof.common.refusals import Refusal
from replays.engine.scenes.grading import Result, not_graded
from replays.engine.spending import Spending
from replays.engine.trials.case import LoadedScene
from replays.engine.trials.judging import grade_production
from replays.engine.trials.result import TrialResult
from replays.engine.trials.sandbox import check_replayable
from replays.engine.trials.trial import run_trial
from replays.engine.trials.verdict import cause_of
from replays.engine.world.log import Event, Fault, TrialLog
from replays.models import Trial
from replays.running.asking import NEEDED, PortalModels
from replays.running.bench import AgentUnavailable, Bench

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|CREDENTIAL", re.IGNORECASE)
# A shorter value, such as `unused`, is no secret and may well be a word of the conversation.
_SHORTEST_SECRET = 12


@dataclass(frozen=True, slots=True)
class Played:
    result: TrialResult
    events: list[Event]
    output: str = ""


class Play:
    def __init__(self, bench: Bench, trial: Trial, policy: ContentPolicy) -> None:
        self.trial, self.log, self.started = trial, TrialLog(), time.monotonic()
        self._bench, self._name, self._allowed = bench, trial.test.name, {*NEEDED, *policy.allow}
        self.given_up = False
        self.spending = Spending(None, None, bench.agent.prices if bench.agent else {})
        self.models = (
            PortalModels(bench.replay, self._name, policy.redact, self.spending)
            if bench.replay.model
            else None
        )

    def end(self, fault: Fault) -> None:
        if self.models:
            self.models.abandoned = True
        self.log.spoil(fault)

    def give_up(self) -> None:
        """Whatever it still comes to is not stored."""
        self.given_up = True
        self.end(Fault("harness", "interrupted", "The trial was cancelled, or another worker took it over."))

    def invalid(self, fault: Fault) -> Played:
        result = TrialResult(
            scene=self._name, trial=self.trial.number, valid=False, fault=cause_of(fault), ended="fault"
        )
        return Played(result, [])

    def grade_production(self) -> list[Result]:
        case, withheld = self._case()
        return grade_production(case, None if self._bench.replay.skip_judged else self.models) + withheld

    def play(self) -> Played:
        case, withheld = self._case()
        if not (agent := self._bench.agent):
            return Played(*check_replayable(case))
        stage = replace(self._bench.stage(), models=self.models, spending=self.spending)
        path = self._bench.root / f"trial-{self.trial.pk}-{self.trial.attempts}.log"
        try:
            result = run_trial(stage, case, self.trial.number, self.log, path)
        except Refusal as refusal:
            raise AgentUnavailable(agent.name, refusal) from None
        result.checks += withheld
        output = path.read_text(errors="replace") if path.exists() else ""
        path.unlink(missing_ok=True)
        return _without_secrets(Played(result, list(self.log.events), output), agent.environment)

    def _case(self) -> tuple[LoadedScene, list[Result]]:
        """Without the judged checks that read more than the policy lets leave, which are not graded."""
        case, asked, withheld = self._bench.case(self._name), [], []
        judging = self.models and not self._bench.replay.skip_judged
        for check in case.scene.checks:
            reads = Judge(check.config_json).evidence if judging and check.judge is not None else ()
            if denied := [each for each in reads if each not in self._allowed]:
                reason = f"The content policy does not let {' or '.join(denied)} go to a judge."
                withheld.append(not_graded(check, reason))
            else:
                asked.append(check)
        return replace(case, scene=case.scene.model_copy(update={"checks": asked})), withheld


def _without_secrets(played: Played, environment: dict[str, str]) -> Played:
    """An agent's traceback, or its provider's error, may quote the key that the operator gave it."""
    secrets = [
        json.dumps(value)[1:-1]
        for name, value in environment.items()
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_SECRET
    ]
    if not secrets:
        return played
    text = json.dumps([played.result.model_dump(mode="json"), played.events, played.output])
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "[redacted]")
    result, events, output = json.loads(text)
    return Played(TrialResult.model_validate(result), events, output)
