"""Write a decision and its evidence as one JSON file, and verify such a file without a server."""

import hashlib
import json
from collections import Counter
from math import isclose
from typing import Any

from pydantic import ValidationError

from evals.scoring.gates import format_1
from evals.scoring.gates.decision import decide
from evals.scoring.gates.definition import GateConditions
from evals.scoring.gates.records import (
    OUTCOME_WORDS,
    ROUNDING,
    Decision,
    DecisionRecord,
    GateEvidence,
    GateFinding,
)
from evals.scoring.text import clip
from replayproof.common.refusals import Refusal

FORMAT = "replayproof-gate-decision"
# Increase this when the layout changes, or when the same evidence would give a different decision.
FORMAT_VERSION = 3
_BEFORE_SEALING = (
    "This decision was made before trials were sealed, so its trials ran unsealed: the agent could reach any "
    "address, and a real write may have gone unseen."
)
_EXPORT_AGAIN = "Export the decision again."


class DecisionFile(DecisionRecord):
    # This also says which rules the decision was made under.
    format_version: int = FORMAT_VERSION
    decision_id: str
    project: str
    gate_id: str
    gate_version: int
    gate_name: str
    release: str | None
    decided_at: str
    origin: str
    channel: str
    requested_by: str
    rules: GateConditions
    decision: Decision
    evidence: GateEvidence

    @property
    def cautions(self) -> list[str]:
        played = (side for _, side in self.evidence if side and not side.sandbox)
        unsealed = self.format_version < 3 and any(
            each.trial for side in played for rows in side.readings.values() for each in rows
        )
        older = [format_1.NOTICE] * (self.format_version == 1) + [_BEFORE_SEALING] * unsealed
        return older + self.decision.cautions


def digest_of(document: dict[str, Any]) -> str:
    """A hash of the parsed content, so that indentation and line endings do not matter."""
    content = {name: value for name, value in document.items() if name != "digest"}
    return hashlib.sha256(json.dumps(content, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def serialise(file: DecisionFile) -> tuple[str, str]:
    """The file's text and its digest."""
    content = file.model_dump(mode="json", exclude={"evidence"})
    content["evidence"] = file.evidence.model_dump(mode="json", exclude_defaults=True)
    head = {"format": FORMAT, "format_version": file.format_version}
    digest = digest_of(head | content)
    return json.dumps(head | {"digest": digest} | content, indent=1) + "\n", digest


def read_file(document: dict[str, Any]) -> DecisionFile:
    envelope = ("format", "digest")
    return DecisionFile.model_validate(
        {name: part for name, part in document.items() if name not in envelope}
    )


def verify(data: bytes, expected_digest: str | None = None) -> tuple[DecisionFile, str]:
    """Decide again from the file's evidence. Returns the file and its digest, or refuses if they differ."""
    document = _document(data)
    digest = digest_of(document)
    if document.get("digest") != digest:
        message = f"The file was changed after it was exported: it no longer has its digest. {_EXPORT_AGAIN}"
        raise Refusal("digest_mismatch", message)
    if expected_digest is not None and expected_digest.strip().lower() != digest:
        message = (
            f"The file's digest is {digest}, not the one given. It is another decision, or a forged one."
        )
        raise Refusal("digest_unexpected", message)
    try:
        file = read_file(document)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        place = clip(".".join(map(str, error["loc"])))
        raise Refusal("not_a_decision", f"{place}: {clip(error['msg'])}. {_EXPORT_AGAIN}") from None
    again = (format_1.decide if file.format_version == 1 else decide)(file.rules, file.evidence)
    if difference := _difference(file.decision, again):
        raise Refusal("decision_mismatch", f"{difference} Do not rely on this file.")
    return file.model_copy(update={"decision": again}), digest


def _document(data: bytes) -> dict[str, Any]:
    try:
        document = json.loads(data, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise Refusal("not_a_decision", f"The file is not valid JSON ({error}). {_EXPORT_AGAIN}") from None
    version = document.get("format_version") if isinstance(document, dict) else None
    if type(version) is not int or version < 1 or document.get("format") != FORMAT:
        message = "This is not a gate decision. Make one with `replayproof evals gates export`."
        raise Refusal("not_a_decision", message)
    if version > FORMAT_VERSION:
        message = (
            f"The file has format version {version}, and this Replayproof reads up to {FORMAT_VERSION}. "
            "Upgrade Replayproof to verify it."
        )
        raise Refusal("format_unsupported", message)
    return dict(document)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # With a repeated key, a person would read the first outcome while the digest covers only the last.
    if len(found := dict(pairs)) < len(pairs):
        repeated = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {clip(repeated, 40)} is given twice")
    return found


def _difference(stated: Decision, again: Decision) -> str | None:
    """Wording is not compared, because it may change between releases and `verify` prints its own."""
    if stated.outcome != again.outcome:
        said, found = OUTCOME_WORDS[stated.outcome], OUTCOME_WORDS[again.outcome]
        return f"The file says “{said}”, but its evidence gives “{found}”."
    if len(stated.findings) != len(again.findings):
        return "The file does not have the findings that its gate and evidence give."
    for number, (old, new) in enumerate(zip(stated.findings, again.findings, strict=True), 1):
        if not _same(old, new):
            return (
                f"Condition {number} does not follow from the file's evidence, which gives: {new.explanation}"
            )
    return None


def _same(old: GateFinding, new: GateFinding) -> bool:
    before, after = (
        [number for number in (each.value, *(each.interval or ())) if number is not None]
        for each in (old, new)
    )
    read = [[(each.side, each.metric, each.count, each.rows) for each in side.figures] for side in (old, new)]
    return (old.outcome, read[0], len(before)) == (new.outcome, read[1], len(after)) and all(
        isclose(one, other, abs_tol=ROUNDING) for one, other in zip(before, after, strict=True)
    )
