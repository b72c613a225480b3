"""A dataset version as scenes. It stores nothing, so a reader may ask for it."""

import tempfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from evals.datasets.versions import item_traces
from evals.models import DatasetVersion
from replayproof.common.refusals import Refusal
from replays.engine.scenes.bundle import Bundle
from replays.engine.scenes.toolbox import Toolbox
from replays.suites.composing import Draft, LeftOut, read_case, scene_files

# A confirmation may convert with the project locked. These keep that to seconds.
MAX_CASES = 500
MAX_EVIDENCE_BYTES = 64 * 2**20


@dataclass(frozen=True, slots=True)
class Converted:
    bundle: Bundle
    # By case id, why it has no scene.
    left_out: dict[str, str]


def convert(version: DatasetVersion) -> Converted:
    if version.case_count > MAX_CASES:
        raise _too_large(version, f"{MAX_CASES} cases")
    converted = _convert(version, version.content_hash)
    if not converted.bundle.scenes:
        # Without its id, which may be an attribute's value: the caller need not be one who reads traces.
        first = "".join(f" The first is left out: {why}" for why in list(converted.left_out.values())[:1])
        advice = "Add runs, or cases with an input, and freeze again."
        raise Refusal("no_scenes", f"No case of {version} can be replayed.{first} {advice}", 409)
    return converted


# A version never changes, so its confirmation usually finds what its preview made with no lock held.
@lru_cache(maxsize=2)
def _convert(version: DatasetVersion, content_hash: str) -> Converted:
    with tempfile.TemporaryDirectory() as empty:
        toolbox = Toolbox(Path(empty))
    drafts: dict[str, Draft] = {}
    left_out, size = {}, 0
    for item in version.items.select_related("evidence").order_by("case_id"):
        traces = item_traces(item)
        if (size := size + sum(len(protobuf) for _, protobuf in traces)) > MAX_EVIDENCE_BYTES:
            raise _too_large(version, f"{MAX_EVIDENCE_BYTES >> 20} MiB of traces")
        try:
            draft = read_case(item, traces, toolbox)
            drafts[draft.name(drafts)] = draft
        except LeftOut as why:
            left_out[item.case_id] = str(why)
    tools = toolbox.current()
    scenes = {name: scene_files(drafts[name], tools) for name in sorted(drafts)}
    return Converted(Bundle(toolbox.text(), scenes), left_out)


def _too_large(version: DatasetVersion, limit: str) -> Refusal:
    message = f"A dataset's suite is made from up to {limit}, and {version} has more."
    return Refusal("too_large", f"{message} Put the cases to replay in a smaller dataset.", 413)
