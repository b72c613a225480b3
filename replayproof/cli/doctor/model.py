"""The doctor's check of the model that `import` and `run` ask from this machine. A portal has its own."""

import os
from contextlib import suppress

import httpx

from portal.gateway.chat import request_body, send, ssl_context
from portal.gateway.config import Gateway, gateway_from
from portal.gateway.replies import ModelFailure, member, parse_json, refuses_key
from replayproof.cli.doctor.findings import PATIENCE_SECONDS, Finding, not_configured, ok
from replayproof.common.refusals import Refusal
from replays.engine.model_client import local_model_client
from replays.engine.model_proxy.upstream import UNPROXIED
from replays.engine.spending import Spending

_QUESTION = [{"role": "user", "content": 'Answer with the level "ready".'}]
_SCHEMA = {
    "type": "object",
    "properties": {"level": {"type": "string", "enum": ["ready"]}},
    "required": ["level"],
    "additionalProperties": False,
}
# Reasoning counts against it.
_MOST_TOKENS = 1000


def check_model(ask: bool) -> Finding:
    try:
        models = local_model_client(os.environ, Spending(None, None, {}))
    except Refusal as refused:
        return Finding("failed", refused.code, refused.message)
    gateway = gateway_from(os.environ)
    if not (models and gateway and gateway.default_model):
        unset = "" if gateway else "OPENROUTER_API_KEY or REPLAYPROOF_JUDGE_BASE_URL, and "
        return not_configured(
            "`run` leaves judged checks ungraded, and the customer repeats production. "
            f"For a model, set {unset}REPLAYPROOF_JUDGE_MODEL."
        )
    return (_asked if ask else _listed)(gateway, gateway.default_model)


def _listed(gateway: Gateway, model: str) -> Finding:
    """Listing the models is free, but not every server can, or checks the key for it."""
    headers = {"Authorization": f"Bearer {gateway.api_key}"} if gateway.api_key else {}
    try:
        with httpx.Client(mounts=UNPROXIED, timeout=PATIENCE_SECONDS, verify=ssl_context()) as client:
            response = client.get(f"{gateway.base_url}/models", headers=headers)
    except httpx.HTTPError as error:
        message = (
            f"No answer from {gateway.host} ({type(error).__name__}). "
            "Start that server, or correct REPLAYPROOF_JUDGE_BASE_URL."
        )
        return Finding("failed", "judge_unreachable", message)
    if refuses_key(response.status_code, response.content):
        variable = "OPENROUTER_API_KEY" if gateway.is_openrouter else "REPLAYPROOF_JUDGE_API_KEY"
        message = (
            f"{gateway.host} refused the key (HTTP {response.status_code}). Set {variable} to a valid one."
        )
        return Finding("failed", "judge_unauthorized", message)
    to_be_sure = "--try-model asks it once, which may cost money."
    with suppress(ValueError, KeyError, TypeError):
        if model in [each["id"] for each in response.json()["data"]]:
            return ok(f"{gateway.host} lists {model}. {to_be_sure}")
        message = f"{gateway.host} does not list {model}. Check REPLAYPROOF_JUDGE_MODEL. {to_be_sure}"
        return Finding("warning", "model_not_listed", message)
    message = (
        f"{gateway.host} answers, but with no list of models (HTTP {response.status_code}). "
        f"Check that its address ends in /v1. {to_be_sure}"
    )
    return Finding("warning", "model_not_listed", message)


def _asked(gateway: Gateway, model: str) -> Finding:
    answer = send(gateway, request_body(gateway, model, _QUESTION, _SCHEMA, _MOST_TOKENS))
    if isinstance(answer, ModelFailure):
        return Finding("failed", answer.code, answer.message)
    if member(parse_json(answer.content.encode(errors="replace")), "level") != "ready":
        message = f"{model} at {gateway.host} answered, but ignored the JSON schema. Choose another model."
        return Finding("warning", "judge_reply_invalid", message)
    return ok(f"{model} at {gateway.host} answered one call, in the JSON schema that it was given.")
