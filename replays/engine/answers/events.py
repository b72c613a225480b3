"""The model_call line of trace.jsonl."""

import time
from typing import Any, Literal

from replays.engine.answers.asking import ModelRequest
from replays.engine.answers.recording import ModelAnswer
from replays.engine.world.log import TrialLog


def log_model_call(
    log: TrialLog,
    source: Literal["recorded", "live"],
    asked: ModelRequest | None,
    answer: ModelAnswer,
    began: float | None,
    **known: Any,
) -> None:
    requests = [{"name": request.name, "arguments": request.arguments} for request in answer.requests]
    fields = {
        "source": source,
        "api": asked and asked.api,
        "model": asked and asked.model,
        "system": asked and asked.system,
        **dict.fromkeys(("input_tokens", "output_tokens", "cost_usd", "error")),
        "provider_failed": False,
        "at_limit": False,
        "duration_ms": None if began is None else (time.monotonic() - began) * 1000,
        "answer": {"content": answer.content, "requests": requests},
    }
    log.add("model_call", **fields | known)
