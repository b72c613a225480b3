"""What the operations that take uploads share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from pydantic import Field, model_validator

from portal.core.registry.arguments import Arguments
from replayproof.common.refusals import Refusal
from replays.engine.packing import unpacked


class Packable(Arguments):
    packed: str | None = Field(
        None, description="Any of the other fields as one JSON object, compressed with Zstandard, in base64."
    )

    # A subclass's validator runs first, so what was packed meets every check that a plain field does.
    @model_validator(mode="before")
    @classmethod
    def _unpack(cls, raw: Any) -> Any:
        if isinstance(raw, Mapping) and raw.get("packed") is not None:
            return {**unpacked(raw["packed"]), **raw, "packed": None}
        return raw


@contextmanager
def as_refusal(scratch: object = None) -> Iterator[None]:
    """The engine's refusal becomes the portal's, with paths as they are on the sender's machine."""
    try:
        yield
    except Refusal as refused:
        message = refused.message.replace(f"{scratch}/", "") if scratch else refused.message
        status = {"too_large": 413, "file_unwritable": 503}.get(refused.code, 400)
        raise Refusal(refused.code, message, status) from None
