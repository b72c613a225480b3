"""Convert a dataset version into scenes with the importer's own code. It asks no model and stores nothing."""

import io
import json
import tempfile
from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from evals.datasets.cases import CaseTraces, case_traces
from evals.models import DatasetItem, DatasetVersion
from evals.scoring.config import InvalidConfig
from portal.traces.fragments import split_by_trace
from portal.traces.spool import GatheredRuns
from replayproof.common.refusals import Refusal
from replays.engine.files import VERSION, json_document
from replays.engine.importer.conversations import PlannedScene, load_conversation
from replays.engine.importer.customer import CustomerWriter
from replays.engine.importer.effects import DecidedEffect, infer_effect
from replays.engine.importer.person import read_person
from replays.engine.importer.scene_files import SceneComposer, choose_checks
from replays.engine.importer.secrets import Redaction, find_secrets
from replays.engine.scenes.bundles import Bundle
from replays.engine.scenes.check_results import grade, results_text
from replays.engine.scenes.folders import OBSERVATIONS, PRODUCTION, PROVENANCE, RESULTS, SCENE, scene_name
from replays.engine.scenes.production import Definition, Production, ToolsFile
from replays.engine.scenes.scene import Check
from replays.engine.yaml_files import dump_yaml, load_yaml, update_yaml

# A confirmation may convert a dataset while the project is locked. These limits keep that to seconds.
MAX_CASES = 500
MAX_EVIDENCE_BYTES = 64 * 2**20

_SAME_ANSWER = "The agent's last answer agrees in substance with this expected answer: “{}”"
_NOT_RECORDED = {"code": "no_recording", "message": "The case has an input and no recorded run."}


@dataclass(frozen=True, slots=True)
class ConvertedDataset:
    bundle: Bundle
    left_out: dict[str, str]


def convert_dataset(version: DatasetVersion) -> ConvertedDataset:
    if version.case_count > MAX_CASES:
        raise _too_large(version, f"{MAX_CASES} cases")
    converted = _convert(version, version.content_hash)
    if not converted.bundle.scenes:
        # The case's id is left out, because it may come from a trace and the caller may not read traces.
        first = "".join(f" The first is left out: {why}" for why in list(converted.left_out.values())[:1])
        advice = "Add runs, or cases with an input, and freeze again."
        raise Refusal(
            "no_scenes", f"No case of {version} can be replayed.{first} {advice}", 409, field="suite"
        )
    return converted


# A version never changes, so a confirmation can usually reuse what its preview converted without the lock.
@lru_cache(maxsize=2)
def _convert(version: DatasetVersion, content_hash: str) -> ConvertedDataset:
    with tempfile.TemporaryDirectory() as empty:
        tools_file = ToolsFile(Path(empty))
    drafts: dict[str, SceneDraft] = {}
    left_out, size = {}, 0
    for item in version.items.select_related("evidence").order_by("case_id"):
        traces = case_traces(item)
        if (size := size + sum(len(protobuf) for _, protobuf in traces)) > MAX_EVIDENCE_BYTES:
            raise _too_large(version, f"{MAX_EVIDENCE_BYTES >> 20} MiB of traces")
        try:
            draft = read_case(item, traces, tools_file)
            drafts[draft.name(drafts)] = draft
        except CaseLeftOut as why:
            left_out[item.case_id] = str(why)
    tools = tools_file.current()
    effects = {name: infer_effect(tool) for name, tool in tools.items()}
    scenes = {name: scene_files(drafts[name], tools, effects) for name in sorted(drafts)}
    return ConvertedDataset(Bundle(tools_file.text(), scenes), left_out)


def _too_large(version: DatasetVersion, limit: str) -> Refusal:
    message = f"A dataset's suite is made from up to {limit}, and {version} has more."
    return Refusal(
        "too_large", f"{message} Put the cases to replay in a smaller dataset.", 413, field="suite"
    )


class CaseLeftOut(Exception):
    """A case cannot become a scene. The message says why."""


@dataclass(frozen=True, slots=True)
class SceneDraft:
    case_id: str
    # None for a case that has only an input.
    production: Production | None
    opening: str
    expected: list[Check]

    def name(self, taken: Container[str]) -> str:
        """Name the scene as `import` would, so that a local replay can be compared with one in the portal."""
        opening = Redaction(find_secrets([self.opening]))(self.opening)
        if self.production and (name := scene_name(opening, self.production.runs[0].run_id, ())) not in taken:
            return name
        return scene_name(opening, f"case {self.case_id}", taken)


def read_case(item: DatasetItem, traces: CaseTraces, tools_file: ToolsFile) -> SceneDraft:
    if item.erasure_id:
        raise CaseLeftOut(item.source)
    expected = _expected(item)
    if not traces:
        if not (item.input and item.input.strip()):
            raise CaseLeftOut("It has neither a recorded run nor an input.")
        return SceneDraft(item.case_id, None, item.input, expected)
    gathered = GatheredRuns(io.BytesIO())
    for run_id, protobuf in traces:
        for fragment in split_by_trace(ExportTraceServiceRequest.FromString(protobuf)).fragments.values():
            gathered.add(run_id, fragment)
    conversation = load_conversation(gathered, [run_id for run_id, _ in traces])
    if not conversation.runs:
        raise CaseLeftOut("Its traces hold no model call, tool call or agent's step.")
    production = conversation.production(lambda value: value)
    if not read_person(production).messages:
        raise CaseLeftOut("Its traces do not record the person's message.")
    for tool in conversation.tools:
        tools_file.add(tool)
    return SceneDraft(item.case_id, production, production.runs[0].input or "", expected)


def scene_files(
    draft: SceneDraft, tools: Mapping[str, Definition], effects: Mapping[str, DecidedEffect]
) -> dict[str, str]:
    if not draft.production:
        return _task_files(draft, [{"name": name, "effect": each.effect} for name, each in effects.items()])
    runs = draft.production.runs
    # With no earlier scene, the composer reads only how the runs were grouped.
    planned = PlannedScene([], [], "dataset case", 0, 0, draft.opening, existing=None)
    files = SceneComposer(tools, effects, (), CustomerWriter(None), False).files(planned, draft.production)
    files[PROVENANCE] = json_document(json.loads(files[PROVENANCE]) | {"case_id": draft.case_id})
    if draft.expected:
        # As with --expect, what the case expects takes the place of the default check.
        derived = [each.check for each in choose_checks(runs, (), (), {}) if each.source != "default"]
        checks = [*draft.expected, *derived]
        fields = load_yaml(files[SCENE]) | {"checks": _written(checks)}
        files[SCENE] = update_yaml(files[SCENE], fields)
        files[RESULTS] = results_text([grade(check, runs) for check in checks])
    return files


def _task_files(draft: SceneDraft, tools: list[dict[str, str]]) -> dict[str, str]:
    checks = draft.expected or [each.check for each in choose_checks((), (), (), {})]
    fields = {"task": draft.opening, "checks": _written(checks), "tools": tools, "agent": {"input": "once"}}
    provenance = {
        "trace_ids": [],
        "session_id": None,
        "observed": {"model_calls": 0, "tool_calls": 0},
        "inferred": {"grouped_by": "dataset case", "checks": {}, "tools": {}, "redacted": False},
        "missing": [_NOT_RECORDED],
        "case_id": draft.case_id,
    }
    return {
        SCENE: dump_yaml({"version": VERSION, **fields}),
        OBSERVATIONS: "",
        PRODUCTION: "",
        RESULTS: results_text([grade(check, []) for check in checks]),
        PROVENANCE: json_document(provenance),
    }


def _expected(item: DatasetItem) -> list[Check]:
    checks = []
    if (calls := item.expected_calls) is not None:
        # An empty list forbids every call. That needs `exact`, since `in_order` would always hold.
        config = {"match": "in_order" if calls else "exact", "steps": calls}
        checks.append(Check(name="expected_calls", trajectory=config))
    if item.expected_output and item.expected_output.strip():
        checks.append(Check(name="expected_output", judge=_SAME_ANSWER.format(item.expected_output)))
    for check in checks:
        try:
            check.scorer()
        except InvalidConfig as invalid:
            raise CaseLeftOut(
                f"Its {check.name.replace('_', ' ')} cannot be a check: {invalid.cause}"
            ) from None
    return checks


def _written(checks: list[Check]) -> list[dict[str, Any]]:
    return [check.model_dump(exclude_unset=True) for check in checks]
