"""Validate uploaded scenes by reading them as a replay would, so that a stored suite can always be played."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter, model_validator

from portal.core.registry.arguments import Arguments
from portal.traces.values import safe_value
from replayproof.common.refusals import Refusal
from replays.engine.compression import decompress_fields
from replays.engine.files import damaged_file, expecting_format, read_document, read_lines
from replays.engine.importer.conversations import ExistingScenes
from replays.engine.scenes.bundles import Bundle
from replays.engine.scenes.check_results import regrade
from replays.engine.scenes.folders import IMPORTED, PRODUCTION, PROVENANCE, SCENE, TOOLS
from replays.engine.scenes.scene import Check
from replays.engine.scenes.validation import scene_warnings
from replays.engine.trials.loaded_scenes import SceneLoader
from replays.engine.trials.sandbox import check_replayable


class Packable(Arguments):
    """Arguments that a client may send compressed, because they can exceed the API's limit on a body."""

    packed: str | None = Field(
        None, description="Any of the other fields as one JSON object, compressed with Zstandard, in base64."
    )

    # This runs before the validators of `Arguments`, so packed fields meet every check that plain ones do.
    @model_validator(mode="before")
    @classmethod
    def _unpack(cls, raw: Any) -> Any:
        if isinstance(raw, Mapping) and raw.get("packed") is not None:
            return {**decompress_fields(raw["packed"]), **raw, "packed": None}
        return raw


@contextmanager
def upload_refusals(scratch: object = None) -> Iterator[None]:
    """Give the engine's refusals an HTTP status, and name files as they are on the sender's machine."""
    try:
        yield
    except Refusal as refused:
        message = refused.message.replace(f"{scratch}/", "") if scratch else refused.message
        status = {"too_large": 413, "file_unwritable": 503}.get(refused.code, 400)
        raise Refusal(refused.code, message, status) from None


# YAML is slow to parse, so its size is limited.
MAX_SCENE_YAML = 256 * 2**10
MAX_SUITE_YAML = 4 * 2**20
# One line of production.jsonl can repeat every message before it, so a small file can expand hugely.
MAX_REPEATED_MESSAGES = 1_000_000

TraceIds = list[Annotated[str, StringConstraints(pattern=r"^[^\x00-\x1f]{1,200}$")]]
_TRACE_IDS = TypeAdapter(TraceIds)


class CheckDetail(BaseModel):
    model_config = ConfigDict(strict=True)

    description: str
    held: bool | None
    observed: str | None


class CheckResult(BaseModel):
    """The engine's result of one check, as far as reports and gates rely on it."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    name: Annotated[str, Field(min_length=1)]
    kind: str
    digest: str
    status: Literal["passed", "failed", "not_graded", "skipped"]
    passed: bool | None
    score: float | None
    reason: str | None = None
    level: str | None = None
    details: list[CheckDetail] = []

    def model_post_init(self, _: Any) -> None:
        if self.kind not in (kinds := [key for key in Check.known_keys() if key != "name"]):
            raise ValueError(f"A check's `kind` must be one of {', '.join(kinds)}.")
        if self.passed is not {"passed": True, "failed": False}.get(self.status):
            raise ValueError("A check's `status` and `passed` disagree.")
        if self.status == "skipped" and self.kind != "judge":
            raise ValueError("Only a judged check can be skipped.")


def check_bundle(bundle: Bundle) -> list[str]:
    """Return the warnings, or raise a Refusal that names the file at fault."""
    with tempfile.TemporaryDirectory(prefix="replayproof-suite-") as scratch, upload_refusals(scratch):
        _refuse_long_yaml(bundle)
        root = Path(scratch)
        bundle.write(root)
        with expecting_format(TOOLS):
            loader = SceneLoader(root)
        warnings = [f"{name}: {doubt}" for name in bundle.scenes for doubt in _check(loader, root, name)]
        try:
            ExistingScenes(root)
        except AttributeError:
            raise damaged_file(f"A {PROVENANCE}") from None
        return warnings


def _refuse_long_yaml(bundle: Bundle) -> None:
    sizes = {name: len(files[SCENE].encode()) for name, files in bundle.scenes.items()}
    if long := [name for name, size in sizes.items() if size > MAX_SCENE_YAML]:
        raise Refusal("too_large", f"{long[0]}: {SCENE} is over {MAX_SCENE_YAML >> 10} KiB. Shorten it.")
    if sum(sizes.values()) > MAX_SUITE_YAML:
        message = f"The {SCENE} files are over {MAX_SUITE_YAML >> 20} MiB together."
        raise Refusal("too_large", f"{message} Split them into several suites.")


def _check(loader: SceneLoader, root: Path, name: str) -> list[str]:
    folder = root / IMPORTED / name
    with expecting_format(folder / PRODUCTION):
        repeated = sum(abs(line.get("repeats", 0)) for _, line in read_lines(folder / PRODUCTION))
    if repeated > MAX_REPEATED_MESSAGES:
        message = f"{name}: its model calls repeat over {MAX_REPEATED_MESSAGES:,} messages."
        raise Refusal("too_large", f"{message} Leave this scene out.")
    with expecting_format(folder / PROVENANCE):
        _TRACE_IDS.validate_python(read_document(folder / PROVENANCE)["trace_ids"])
    try:
        with expecting_format(folder):
            loaded = loader.read(folder)
            # Recorded model answers are parsed only when first asked for.
            check_replayable(loaded)
            for result in regrade(folder, loaded.scene, loaded.production.runs):
                CheckResult.model_validate(result)
                if safe_value(result["name"]) != result["name"]:
                    raise damaged_file(folder / SCENE)
    except (AttributeError, IndexError):
        raise damaged_file(folder) from None
    return list(scene_warnings(loaded.scene))
