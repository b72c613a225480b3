"""Writes the `model_call` events of a trial's log."""

import time
from typing import Any, Literal

from replays.engine.model_proxy.apis.interface import ModelOutput, ModelRequest
from replays.engine.trial_server.log import TrialLog


def log_model_call(
    log: TrialLog,
    source: Literal["recorded", "live"],
    model_request: ModelRequest | None,
    answer: ModelOutput,
    began: float | None,
    **known: Any,
) -> None:
    """`known` overrides the event's default fields."""
    requests = [{"name": request.name, "arguments": request.arguments} for request in answer.requests]
    fields = {
        "source": source,
        "api": model_request and model_request.api.name,
        "model": model_request and model_request.model,
        "system": model_request and model_request.system,
        **dict.fromkeys(("input_tokens", "output_tokens", "cost_usd", "error")),
        "provider_failed": False,
        "at_limit": False,
        "duration_ms": None if began is None else (time.monotonic() - began) * 1000,
        "answer": {"content": answer.content, "requests": requests},
    }
    log.add("model_call", **fields | known)
