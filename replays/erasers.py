"""Erase the scenes made from an erased run and the trials that played them, but keep their verdicts."""

import json
from collections.abc import Sequence
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from evals.datasets.erasers import belongs_to_erased
from evals.models import DatasetItem, PaidAttempt
from evals.results.erasers import ERASED
from portal.core.models import Project
from portal.runs.erasure.erasers import (
    WHOLE_ROWS,
    ErasureBatch,
    MentionEraser,
    RunEraser,
    ScanEraser,
    ScanStage,
    eraser,
)
from portal.runs.erasure.id_matcher import IdKind
from portal.runs.erasure.targets import CASE, NAMESAKES, RUN, Targets
from replays.engine.files import json_document
from replays.engine.scenes.folders import PROVENANCE, RESULTS, SCENE
from replays.engine.yaml_files import load_yaml, update_yaml
from replays.executions.records import finish_if_done, production_traces
from replays.models import Replay, ReplayTest, Suite, SuiteScene, Trial, pack
from replays.suites.versions import bundle_of

_KEPT_OF_A_CHECK = ("name", "kind", "digest", "status", "passed", "score")

NAMESAKES += [
    (IdKind.CASE, lambda project, name: ReplayTest.of(project).filter(name=name)),
    (IdKind.OTHER, lambda project, name: Suite.of(project).filter(suite_id=name)),
]


def _verdicts(checks: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [
        {name: check[name] for name in _KEPT_OF_A_CHECK if name in check} | {"reason": ERASED}
        for check in checks
    ]


@eraser
class TrialEraser(RunEraser[Trial]):
    place = "trials"
    clears = {Trial: ("result", "amendments", "packed_events", "output")}

    def find(self, batch: ErasureBatch) -> list[Trial]:
        return list(Trial.across_projects.filter(run__in=batch.pks).only("result", "amendments"))

    def erase(self, batch: ErasureBatch, found: Sequence[Trial]) -> None:
        for trial in found:
            result = (trial.result or {}) | (trial.amendments or {})
            result |= {
                part: result[part] | {"message": ERASED} for part in ("fault", "crash") if result.get(part)
            }
            result |= {
                "checks": _verdicts(result.get("checks", [])),
                **{
                    part: [each | {"arguments": ERASED, "ignored": []} for each in result[part]]
                    for part in ("actions", "other_calls")
                    if result.get(part)
                },
                # A host that a pattern allows may be named after a person.
                "reached": [ERASED] if result.get("reached") else [],
                "divergence": (where := result.get("divergence")) and where | {"summary": ERASED, "diff": ""},
            }
            if outcome := result.get("injected"):
                findings = [each | {"message": ERASED} for each in outcome["findings"]]
                result["injected"] = outcome | {"findings": findings, "note": ERASED}
            self.redact_row(trial, result=result, amendments=None, packed_events=None, output="")


def _provenance(scene: SuiteScene) -> dict[str, Any]:
    """The session, case and user that a scene names. An uploaded provenance.json may hold anything."""
    try:
        written = json.loads(scene.files[PROVENANCE])
        named = {"session_id": written.get("session_id"), "case_id": written.get("case_id")}
        named["user_id"] = (written.get("observed") or {}).get("user_id")
    except (AttributeError, LookupError, ValueError, RecursionError):
        return {}
    return {name: value for name, value in named.items() if isinstance(value, str)}


def _title(scene: SuiteScene) -> str:
    return f"{scene.name} in {scene.suite.suite_id} version {scene.suite.version}"


@eraser
class SceneEraser(ScanEraser[SuiteScene]):
    place = "scenes"
    stage = ScanStage.SUITES
    rows_a_batch = 25
    clears = {SuiteScene: (WHOLE_ROWS,), Suite: ("left_out", "content_hash")}

    def rows(self, project: Project) -> QuerySet[SuiteScene]:
        return SuiteScene.of(project)

    def holds(self, targets: Targets, row: SuiteScene) -> int:
        provenance, traces = _provenance(row), production_traces(row)
        theirs = targets.covers("", provenance.get("session_id"), provenance.get("user_id"))
        if not (theirs or targets.names_a_run(traces) or self._of_erased_case(targets, row, provenance)):
            return 0
        # A scene is named after its first message.
        targets.add(CASE, [row.name])
        return 1

    def typed(self, targets: Targets, row: SuiteScene) -> list[str]:
        return [] if row.suite.from_dataset else ["uploaded scenes, with their checks and edits"]

    def named(self, targets: Targets, row: SuiteScene) -> list[tuple[str, str]]:
        return [("scenes that are erased whole", _title(row))]

    def _of_erased_case(self, targets: Targets, row: SuiteScene, provenance: dict[str, Any]) -> bool:
        if "case_id" not in provenance or not (suite := row.suite).from_dataset:
            return False
        cases = DatasetItem.of(targets.project).filter(
            version__dataset__dataset_id=suite.suite_id, version__version=suite.version
        )
        named = cases.filter(case_id__in=[provenance["case_id"], targets.alias(provenance["case_id"])])
        # During a preview the case is still whole.
        return any(
            case.erasure_id or (not case.evidence_id and belongs_to_erased(targets, case)) for case in named
        )

    def erase(self, targets: Targets, row: SuiteScene) -> None:
        self.delete(SuiteScene.across_projects.filter(pk=row.pk))
        suite = Suite.across_projects.get(pk=row.suite_id)
        case = targets.alias(_provenance(row).get("case_id", row.name))
        left_out = suite.left_out | {case: targets.erasure.notice}
        self.redact_row(suite, left_out=left_out, content_hash=bundle_of(suite).content_hash())


@eraser
class SceneIdEraser(ScanEraser[SuiteScene]):
    """Remove erased ids from a scene that has no recording, since it repeats what was typed in its case."""

    place = "ids in scenes"
    stage = ScanStage.SUITES
    rows_a_batch = 25
    clears = {SuiteScene: ("packed_files",), Suite: ("content_hash",)}

    def rows(self, project: Project) -> QuerySet[SuiteScene]:
        return SuiteScene.of(project).filter(suite__from_dataset=True)

    def holds(self, targets: Targets, row: SuiteScene) -> int:
        # A scene that will be deleted still exists during a preview, and must not be counted twice.
        return (
            not production_traces(row)
            and bool(self._changes(targets, row))
            and not SceneEraser().holds(targets, row)
        )

    def named(self, targets: Targets, row: SuiteScene) -> list[tuple[str, str]]:
        return [("scenes that lose only the id", _title(row))]

    def erase(self, targets: Targets, row: SuiteScene) -> None:
        self.redact_row(row, packed_files=pack(row.files | self._changes(targets, row)))
        self.redact_row(row.suite, content_hash=bundle_of(row.suite).content_hash())

    def _changes(self, targets: Targets, row: SuiteScene) -> dict[str, str]:
        files, changes = row.files, {}
        scene, provenance = load_yaml(files[SCENE]), json.loads(files[PROVENANCE])
        if (
            new := scene | {key: targets.scrub_typed(scene[key]) for key in scene.keys() & {"task", "checks"}}
        ) != scene:
            changes = {SCENE: update_yaml(files[SCENE], new), RESULTS: targets.scrub_typed(files[RESULTS])}
        if (case_id := targets.scrub(provenance["case_id"], "case_id", cases=False)) != provenance["case_id"]:
            changes[PROVENANCE] = json_document(provenance | {"case_id": case_id})
        return changes


@eraser
class LeftOutCaseEraser(ScanEraser[Suite]):
    place = "suites' notes"
    stage = ScanStage.SUITES
    clears = {Suite: ("left_out",)}

    def rows(self, project: Project) -> QuerySet[Suite]:
        return Suite.of(project).filter(from_dataset=True).only("left_out")

    def holds(self, targets: Targets, row: Suite) -> int:
        return bool(targets.scrub(row.left_out, "left_out") != row.left_out)

    def erase(self, targets: Targets, row: Suite) -> None:
        self.redact_row(row, left_out=targets.scrub(row.left_out, "left_out"))


@eraser
class ReplayedSceneEraser(ScanEraser[ReplayTest]):
    place = "replayed tests"
    stage = ScanStage.REPLAYS
    rows_a_batch = 100
    clears = {
        ReplayTest: ("name", "production"),
        Trial: ("result", "finished_at"),
        PaidAttempt: ("subject_ref", "reason"),
        Replay: ("stopped",),
    }

    def rows(self, project: Project) -> QuerySet[ReplayTest]:
        return ReplayTest.of(project).select_related("replay").exclude(name__startswith="erased-")

    def holds(self, targets: Targets, row: ReplayTest) -> int:
        if not (targets.names_a_run(row.trace_ids) or self._lost_its_scene(targets, row)):
            return 0
        targets.add(CASE, [row.name])
        targets.add(RUN, row.trials.values_list("run__run_id", flat=True))
        return 1

    def _lost_its_scene(self, targets: Targets, row: ReplayTest) -> bool:
        """Whether the scene was erased from this replay's suite. Another suite may have one of that name."""
        if row.name not in targets.private or not row.replay.suite_id:
            return False
        scene = SuiteScene.across_projects.filter(suite=row.replay.suite_id, name=row.name).first()
        # An erased scene still exists only during a preview.
        return scene is None or bool(SceneEraser().holds(targets, scene))

    def erase(self, targets: Targets, row: ReplayTest) -> None:
        name, replay = targets.alias(row.name), row.replay
        # A worker that is playing one of these trials finds it closed, and stores nothing.
        self.redact(row.trials.filter(finished_at=None), finished_at=timezone.now())
        # Collect the runs again, in case a trial was stored while the update above waited for its row.
        targets.add(RUN, row.trials.values_list("run__run_id", flat=True))
        for trial in row.trials.filter(result__isnull=False).only("result"):
            self.redact_row(trial, result=(trial.result or {}) | {"scene": name})
        self.redact_row(row, name=name, production=_verdicts(row.production or []))
        calls = PaidAttempt.of(targets.project).filter(replay_id=replay.replay_id, subject_ref=row.name)
        self.redact(calls.exclude(reason=None), reason=ERASED)
        self.redact(calls, subject_ref=name)
        if replay.stopped:
            self.redact_row(replay, stopped=replay.stopped | {"message": ERASED})
        finish_if_done(replay)


@eraser
class ReplayNameEraser(MentionEraser):
    place = "replays' names"
    stage = ScanStage.SETTINGS
    clears = {Replay: ("name",)}
