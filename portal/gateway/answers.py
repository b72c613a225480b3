"""Turns a provider's HTTP answer into a reply or a failure."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from portal.gateway.documents import member, parse
from portal.gateway.replies import Failure, Reply
from portal.gateway.usage import read_usage

MAX_RETRY_AFTER_SECONDS = 86_400.0

_MESSAGES = {
    "judge_rate_limited": "The provider is limiting calls ({}). Try again later, or judge fewer runs.",
    "judge_unavailable": "The provider is unavailable ({}). Try again later.",
    "judge_unauthorized": "The provider refused the key ({}). Ask the operator to check the judge's key.",
    "judge_out_of_credit": "The provider's credit or budget is spent ({}). Ask the operator to add to it.",
    "judge_request_rejected": "The provider rejected the request ({}). Check the judge's address, "
    "the model's name and that the model supports JSON schemas.",
    "evidence_too_long": "The evidence is too long for the model ({}). Choose a model with more context, "
    'or lower max_input_bytes and set when_too_long to "cut".',
    "judge_error": "The provider reported an error in place of an answer ({}). "
    "Try again, or choose another model.",
    "judge_refused": "The model or a content filter refused to judge this ({}). Choose another model.",
    "judge_reply_cut": "The model ran out of tokens before it finished ({}). "
    "Raise max_completion_tokens; reasoning counts against it.",
    "judge_reply_invalid": "The provider's reply holds no readable answer ({}). "
    "Check that the judge's address is an OpenAI-compatible API.",
}
_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|contextwindowexceeded|maximum context length"
    r"|exceeds? the (available |model's )?context|(prompt|input) is too long|input token count.{0,40}exceeds"
)
_NO_CREDIT = re.compile(r"insufficient_quota|budget_exceeded|budget has been exceeded|exceededbudget")
_FILTERED = re.compile(r"content_filter|content_policy_violation|flagged_input|\brefusal\b")
_PASSING = re.compile(r"rate_limit|server_error|overloaded|provider_unavailable|timeout")


def read_answer(status: int, retry_after: str | None, body: bytes, key: str | None = None) -> Reply | Failure:
    document = parse(body)
    usage, wait = read_usage(document, key), _seconds(retry_after)

    def failure(code: str, retryable: bool = False) -> Failure:
        message = _MESSAGES[code].format(f"HTTP {status}")
        return Failure(code, message, "yes", retryable, wait if retryable else None, usage)

    if not 200 <= status < 300:
        return failure(*_by_status(status, member(document, "error") or document, wait))
    choices = member(document, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    finish = member(choice, "finish_reason")
    if (error := member(document, "error") or member(choice, "error")) or finish == "error":
        return failure(*_inside_a_success(error, wait))
    if finish in ("content_filter", "refusal") or member(choice, "message", "refusal"):
        return failure("judge_refused")
    if finish == "length":
        return failure("judge_reply_cut")
    content = _text(member(choice, "message", "content"))
    return Reply(content, usage) if content.strip() else failure("judge_reply_invalid")


def _by_status(status: int, error: Any, wait: float | None) -> tuple[str, bool]:
    """The code, and whether the same call could succeed later."""
    labels = _labels(error)
    words = f"{labels} {error if isinstance(error, str) else member(error, 'message')}".lower()
    if status == 402:
        return "judge_out_of_credit", wait is not None
    # OpenAI says it with a 429, LiteLLM with a 422 or a 400. Other servers' 422 is a malformed request.
    if _NO_CREDIT.search(words) or (status == 422 and "budget" in words):
        return "judge_out_of_credit", False
    if status == 429:
        return "judge_rate_limited", True
    if status == 413 or _TOO_LONG.search(words):
        return "evidence_too_long", False
    if status >= 500:
        return "judge_unavailable", True
    if _FILTERED.search(labels):
        return "judge_refused", False
    if status in (401, 403):
        return "judge_unauthorized", False
    return "judge_request_rejected", status == 408


def _inside_a_success(error: Any, wait: float | None) -> tuple[str, bool]:
    own = str(member(error, "code"))
    status = int(own) if re.fullmatch("[45][0-9][0-9]", own) else None
    code, retryable = _by_status(status or 400, error, wait)
    if code in ("evidence_too_long", "judge_refused"):
        return code, False
    return "judge_error", retryable if status else bool(_PASSING.search(_labels(error)))


def _labels(error: Any) -> str:
    """The parts of an error that are meant for programs, and so do not echo the request."""
    labels = [member(error, "code"), member(error, "type"), member(error, "metadata", "error_type")]
    if member(error, "metadata", "flagged_input"):
        labels.append("flagged_input")
    return " ".join(label for label in labels if isinstance(label, str)).lower()


def _text(content: Any) -> str:
    # Some servers answer in parts, with the reasoning as a part of its own.
    parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
    texts = [member(part, "text") for part in parts if member(part, "type") == "text"]
    return "".join(text for text in texts if isinstance(text, str))


def _seconds(retry_after: str | None) -> float | None:
    if retry_after is None:
        return None
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        return min(float(retry_after), MAX_RETRY_AFTER_SECONDS)
    try:
        moment = parsedate_to_datetime(retry_after)
        wait = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)
    except (ValueError, OverflowError):
        return None
    return min(max(wait.total_seconds(), 0.0), MAX_RETRY_AFTER_SECONDS)
