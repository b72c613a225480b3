"""The trajectory evaluator: checks on which tools were called, with what, and in which order."""

from pydantic import ValidationError

from evals.scoring.expectation import CALLS, Expectation, lacking, unusable
from evals.scoring.outcome import NO_RUNS, Check, Score, Unscored, evidence_missing
from evals.scoring.readers import Runs
from evals.scoring.trajectory.calls import CallPattern, Trajectory
from evals.scoring.trajectory.config import TrajectoryConfig, read_trajectory_config
from evals.scoring.trajectory.grounding import GroundedArguments
from evals.scoring.trajectory.prohibitions import Forbid, MaxRepeats, RequireBefore
from evals.scoring.trajectory.rule import Rule
from evals.scoring.trajectory.steps import Steps
from evals.scoring.wording import clip

_CASE_STEPS = {
    "in_order": "The agent makes the case's expected calls, in order",
    "any_order": "The agent makes the case's expected calls, in any order",
    "exact": "The agent makes the case's expected calls, in order, and no other",
}


class TrajectoryScorer:
    def __init__(self, config_json: str) -> None:
        config = read_trajectory_config(config_json)
        self._rules = _rules(config)
        self.needs_spans = config.needs_arguments
        self.needs_messages = config.grounded_arguments is not None
        self.config = config.canonical()
        self._match = config.match
        self.expects: tuple[str, ...] = (CALLS,) if config.steps_from else ()
        self.description = [_CASE_STEPS[config.match]] if self.expects else []
        self.description += [rule.description for rule in self._rules]
        self.summary = "The score is 1 if every check holds, and 0 if any fails."

    def __call__(self, runs: Runs, expected: Expectation | None = None) -> Score | Unscored:
        if not runs:
            return NO_RUNS
        if unmet := lacking(self.expects, expected):
            return unmet
        rules = self._rules
        if self.expects and expected:
            try:
                steps = [CallPattern.model_validate(call) for call in expected.part(CALLS)]
            except ValidationError:
                return unusable(CALLS, "each call needs a tool, and may have arguments and by_turn.")
            # Any run contains no calls in order, so a case that expects none is matched exactly.
            rules = [Steps(steps, self._match if steps else "exact"), *rules]
        trajectory = Trajectory(runs, with_arguments=self.needs_spans)
        findings = [rule(trajectory) for rule in rules]
        checks = tuple(
            Check(rule.description, finding.held, finding.observed and clip(finding.observed))
            for rule, finding in zip(rules, findings, strict=True)
        )
        if any(finding.held is False for finding in findings):
            return Score(0.0, checks)
        missing = [finding.missing for finding in findings if finding.held is None]
        return evidence_missing(missing, checks) if missing else Score(1.0, checks)


def _rules(config: TrajectoryConfig) -> list[Rule]:
    rules: list[Rule] = [Steps(config.steps, config.match)] if config.has_steps else []
    rules += [Forbid(pattern) for pattern in config.forbid]
    rules += [RequireBefore(pair.first, pair.then) for pair in config.require_before]
    if config.max_repeats is not None:
        rules.append(MaxRepeats(config.max_repeats))
    if config.grounded_arguments is not None:
        rules.append(GroundedArguments(config.grounded_arguments.ignore))
    return rules
