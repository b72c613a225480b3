"""Grade a scene's rule checks, and withdraw any pass that was not earned.

A result is a plain dictionary, stored in production.json and in each trial's result.json. A pass is withdrawn
if redaction changed what the check tests, or if the scenes' vocabulary shows that it could never have failed.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from evals.scoring.patterns import MARK
from evals.scoring.scorer import Doubt, Rule, Unscored
from evals.scoring.tool_calls.checks import CallPattern
from evals.scoring.tool_calls.vocabulary import HOW_TO_MARK, USE_FORBID, Unseen, Vocabulary
from portal.traces.run import Run
from replayproof.common.refusals import Refusal
from replays.engine.files import expecting_format, json_document, read_document
from replays.engine.scenes.folders import PROVENANCE, RESULTS, scene_folders
from replays.engine.scenes.production import Definition, Production, read_observations, read_production
from replays.engine.scenes.scene import Check, Scene, open_scene, read_scene, writes_in
from replays.engine.scenes.writes import MadeWrite, WritesRule

Result = dict[str, Any]

NO_JUDGE = "This check needs a judge, and none has been asked."


REWRITE = (
    "Write it without the secret in scene.yaml: as a pattern for the secret's form, "
    "a call without that argument, or a sentence that describes it."
)
_NAMES_A_SECRET = f"A secret in this check became {MARK}, so it no longer tests what it did. {REWRITE}"
_REPEATS_A_SECRET = (
    f"The agent repeated a secret that became {MARK}, and this check might have caught the real one. "
    f"Put a made-up value of the same form in place of {MARK} in the scene."
)


def not_graded(check: Check, reason: str) -> Result:
    return {**_named(check), "status": "not_graded", "passed": None, "score": None, "reason": reason}


def graded(check: Check, passed: bool, score: float) -> Result:
    return {**_named(check), "status": "passed" if passed else "failed", "passed": passed, "score": score}


def _named(check: Check) -> Result:
    return {"name": check.name, "kind": check.key, "digest": check.digest}


def grade(check: Check, runs: Sequence[Run], writes: Sequence[MadeWrite] | None = None) -> Result:
    """A `writes` check is graded on `writes`, and any other on `runs`."""
    if not isinstance(rule := check.scorer(), Rule):
        return not_graded(check, NO_JUDGE)
    outcome = rule.count(writes) if isinstance(rule, WritesRule) and writes is not None else rule(runs)
    details = {"details": [asdict(part) for part in outcome.checks]}
    if isinstance(outcome, Unscored):
        return not_graded(check, outcome.reason) | details
    return graded(check, outcome.value == 1, outcome.value) | details


def void_vacuous_pass(
    check: Check, result: Result, unseen: Callable[[CallPattern], Unseen | None], tools: Collection[str] = ()
) -> Result:
    """Withdraw the pass of a prohibition that no call could ever have matched. A failure stands."""
    if not result["passed"]:
        return result
    scorer = check.scorer()
    doubts = {each.check: doubt for each in scorer.prohibitions() if (doubt := unseen(each.call))}
    for misspelt in scorer.misspelt_tools(tools):
        doubts.setdefault(misspelt.check, Unseen("tool", misspelt.given, (), misspelt.meant))
    if not doubts:
        return result
    details = [
        detail | {"held": None, "observed": None} if index in doubts else detail
        for index, detail in enumerate(result["details"])
    ]
    causes = dict.fromkeys(doubt.sentence() for doubt in doubts.values())
    advice = HOW_TO_MARK if scorer.can_mark_unseen else USE_FORBID
    advised = [advice] * any(doubt.can_be_marked for doubt in doubts.values())
    return not_graded(check, " ".join([*causes, *advised])) | {"details": details}


def regrade(folder: Path, scene: Scene, runs: Sequence[Run]) -> list[Result]:
    """Grade production again. A judge's stored verdict was paid for, so it stays until its check changes."""
    path, judged = folder / RESULTS, {}
    if path.exists():
        with expecting_format(path):
            stored = read_document(path)["checks"]
            judged = {(old["name"], old["digest"]): old for old in stored if old["kind"] == "judge"}
    writes = writes_in(runs, scene.tools)
    return [judged.get((check.name, check.digest)) or grade(check, runs, writes) for check in scene.checks]


def results_text(results: Sequence[Result]) -> str:
    return json_document({"checks": results})


@dataclass(frozen=True, slots=True)
class SceneRedaction:
    """Which verdicts can be trusted after `import --redact` put a mark in place of each secret."""

    # In a scene that was not redacted, the mark is text like any other.
    applied: bool = False
    # Whether the agent is given the mark, and it stands for one secret only.
    stands_in: bool = False

    @classmethod
    def read(cls, folder: Path, scene: Scene) -> Self:
        inferred: dict[str, Any] = {"redacted": True}
        with suppress(Refusal), expecting_format(folder):
            inferred = dict(read_document(folder / PROVENANCE)["inferred"])
        if not inferred.get("redacted"):
            return cls()
        answers = [(call.result, call.error) for call in read_observations(folder)]
        given = str([scene.task, scene.customer, answers]).count(MARK)
        # The first release kept no count, so each of its marks may be another secret.
        return cls(True, given > 0 and inferred.get("secrets", given) == 1)

    def cannot_pass(self, check: Check) -> bool:
        return bool(self._doubts(check))

    def unasked(self, check: Check) -> Result | None:
        return not_graded(check, _NAMES_A_SECRET) if check.judge and self.cannot_pass(check) else None

    def earned(self, check: Check, result: Result, runs: Sequence[Run]) -> Result:
        """Withdraw a verdict that the check might not have given with the real secrets in place."""
        if not self.applied or result["passed"] is None:
            return result
        if check.judge:
            return self.unasked(check) or result
        named = self._doubts(check)
        scorer = check.scorer()
        doubts: dict[int, Doubt] = dict.fromkeys(scorer.checks_missing_a_secret(runs), "pass")
        doubts |= named
        details = [
            each | {"held": None, "observed": None}
            if doubts.get(index) == "both" or (index in doubts and each["held"])
            else each
            for index, each in enumerate(result["details"])
        ]
        held = [each["held"] for each in details]
        # One check that is still trusted may decide the verdict by itself.
        deciding = scorer.one_check_suffices
        if details == result["details"] or (deciding == result["passed"] and deciding in held):
            return result | {"details": details}
        return not_graded(check, _NAMES_A_SECRET if named else _REPEATS_A_SECRET) | {"details": details}

    def _doubts(self, check: Check) -> dict[int, Doubt]:
        """The outcomes that cannot be trusted, by their position among a result's details."""
        if not (self.applied and MARK in check.config_json):
            return {}
        if check.judge:
            return {0: "both"}
        return check.scorer().checks_naming_a_secret(self.stands_in)


class SuiteVocabulary:
    """The vocabulary of all scenes in a folder. It is slow to read, so it is read only when needed."""

    def __init__(self, root: Path, definitions: Mapping[str, Definition], values: Iterable[Any] = ()) -> None:
        """`values` are further values that are known to occur elsewhere in the project."""
        self._root, self._definitions, self._values = root, definitions, list(values)
        self._whole: Vocabulary | None = None
        self._lock = threading.Lock()

    def whole(self) -> Vocabulary:
        with self._lock:
            self._whole = self._whole or self.read(self._scenes())
            return self._whole

    def read(self, scenes: Iterable[tuple[Path, Scene, Production]]) -> Vocabulary:
        vocabulary = Vocabulary()
        vocabulary.add_data(self._values)
        for tool in self._definitions.values():
            vocabulary.add_definition(tool.name, tool.parameters, tool.description)
        for folder, scene, production in scenes:
            # The scene's checks are not read, because they would confirm their own misspellings.
            vocabulary.add_data([scene.user_id, scene.task, scene.customer and scene.customer.model_dump()])
            for run in production.runs:
                vocabulary.add_run(run)
            calls = read_observations(folder)
            for call in calls:
                vocabulary.add_call(call.tool, call.arguments, [call.result, call.error])
            vocabulary.add_tools({*self.offered_in(production), *(call.tool for call in calls)})
        return vocabulary

    def offered_in(self, production: Production) -> set[str]:
        ids = {each for call in production.model_calls for each in call.get("tools") or ()}
        return {self._definitions[each].name for each in ids & self._definitions.keys()}

    def _scenes(self) -> Iterable[tuple[Path, Scene, Production]]:
        for folder in scene_folders(self._root):
            # A damaged scene stops only a replay that includes it.
            with suppress(Refusal):
                read_observations(folder)
                yield folder, read_scene(open_scene(folder)), read_production(folder)


class SceneVocabulary:
    def __init__(self, suite: SuiteVocabulary, folder: Path, scene: Scene, production: Production) -> None:
        self._suite, self._scene = suite, (folder, scene, production)
        # Whether production's tools are all known, and not only those that it called.
        self.lists_every_tool = bool(suite.offered_in(production))

    @cached_property
    def _own(self) -> Vocabulary:
        return self._suite.read([self._scene])

    def has_tool(self, name: str) -> bool:
        """Whether any scene has the tool. All scenes' tools are defined in one file."""
        return self._own.has_tool(name)

    def unseen(self, pattern: CallPattern, candidate: Vocabulary | None = None) -> Unseen | None:
        in_doubt = self._own.unseen(pattern, candidate) or self._own.lacks_calls_for(pattern)
        return self._suite.whole().unseen(pattern, candidate) if in_doubt else None
