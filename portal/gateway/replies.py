"""Reads a provider's HTTP response as a reply or a failure, with its token counts and cost."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from replayproof.common.text import decode_text


@dataclass(frozen=True, slots=True)
class ModelUsage:
    """What the provider reported. None means unknown, not zero."""

    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: Decimal | None = None


@dataclass(frozen=True, slots=True)
class ModelReply:
    content: str
    usage: ModelUsage


@dataclass(frozen=True, slots=True)
class ModelFailure:
    code: str
    message: str
    # "no" only with proof that no byte of the request left; "yes" when the provider answered.
    sent: Literal["no", "yes", "maybe"]
    retryable: bool = False
    retry_after_seconds: float | None = None
    # A failed call may still be billed.
    usage: ModelUsage = ModelUsage()
    # The provider's answer proves that it generated nothing, so the call cost nothing.
    turned_away: bool = False


MAX_TOKENS = 2**31 - 1
MAX_MODEL_CHARACTERS = 200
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
    "judge_prompt_cut": "The provider's count ({}) suggests that it read only a part of the prompt, "
    "so its answer is not used. Give the model a larger context (OLLAMA_CONTEXT_LENGTH on Ollama), "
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
_NO_CREDIT = re.compile(
    r"insufficient_quota|budget_exceeded|budget has been exceeded|exceededbudget"
    r"|credit balance is too low to access|reached your (specified )?(workspace )?api usage limits"
)
_BAD_KEY = re.compile(r"api_key_invalid|api key (not valid|expired)|pass a valid api key|incorrect api key")
_OLDER_CAP_REFUSED = re.compile(
    r"max_completion_tokens|unsupported|not (supported|permitted|allowed)|unknown|unrecognized"
)
_FILTERED = re.compile(r"content_filter|content_policy_violation|flagged_input|\brefusal\b")
_TRANSIENT = re.compile(r"rate_limit|server_error|overloaded|provider_unavailable|timeout")
# Providers answer with these before a model runs. After a timeout or a server error, one may have run.
_TURNED_AWAY = frozenset({*range(300, 408), 410, 413, 415, 422, 429})


def read_answer(
    status: int, retry_after: str | None, body: bytes, key: str | None = None
) -> ModelReply | ModelFailure:
    document = _document(body)
    usage, wait = read_usage(document, key), _seconds(retry_after)

    def failure(code: str, retryable: bool = False) -> ModelFailure:
        message = _MESSAGES[code].format(f"HTTP {status}")
        free = was_turned_away(status, body)
        return ModelFailure(code, message, "yes", retryable, wait if retryable else None, usage, free)

    if not 200 <= status < 300:
        return failure(*_by_status(status, _error(body), wait))
    choices = member(document, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    finish = member(choice, "finish_reason")
    if (error := member(document, "error") or member(choice, "error")) or finish == "error":
        return failure(*_error_in_200(error, wait))
    if finish in ("content_filter", "refusal") or member(choice, "message", "refusal"):
        return failure("judge_refused")
    if finish == "length":
        return failure("judge_reply_cut")
    content = _text(member(choice, "message", "content"))
    return ModelReply(content, usage) if content.strip() else failure("judge_reply_invalid")


def was_turned_away(status: int, body: bytes) -> bool:
    """Whether the response proves that nothing was generated, so that the call cost nothing."""
    if status not in _TURNED_AWAY:
        return False
    error, usage = _error(body), read_usage(_document(body))
    used = usage.input_tokens or usage.output_tokens or usage.cost_usd
    # A filter may have stopped the output, and Groq answers 400 to output that misses the schema.
    return not (used or _FILTERED.search(_labels(error)) or member(error, "failed_generation") is not None)


def refuses_key(status: int, body: bytes) -> bool:
    return status == 401 or (status == 400 and bool(_BAD_KEY.search(_error_text(_error(body)))))


def refuses_max_tokens(status: int, body: bytes) -> bool:
    """Whether the provider refuses the max_tokens parameter itself, as OpenAI does, and not its value."""
    if status not in (400, 422) or not was_turned_away(status, body):
        return False
    words = _error_text(_error(body))
    return "max_tokens" in words and bool(_OLDER_CAP_REFUSED.search(words)) and not _TOO_LONG.search(words)


def prompt_cut(usage: ModelUsage) -> ModelFailure:
    message = _MESSAGES["judge_prompt_cut"].format(f"{usage.input_tokens:,} tokens")
    return ModelFailure("judge_prompt_cut", message, "yes", usage=usage)


def _document(body: bytes) -> Any:
    # Gemini puts an error in a list.
    document = parse_json(body)
    return document[0] if isinstance(document, list) and document else document


def _error(body: bytes) -> Any:
    document = _document(body)
    return member(document, "error") or document


def _by_status(status: int, error: Any, wait: float | None) -> tuple[str, bool]:
    """Returns the failure's code, and whether the same call could succeed later."""
    labels, words = _labels(error), _error_text(error)
    if status == 402:
        return "judge_out_of_credit", wait is not None
    # For spent credit, OpenAI answers 429, Anthropic 400, and LiteLLM 422 or 400. From other servers, 422
    # means a malformed request.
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
    # Gemini answers 400 to a bad key.
    if status in (401, 403) or _BAD_KEY.search(words):
        return "judge_unauthorized", False
    return "judge_request_rejected", status == 408


def _error_in_200(error: Any, wait: float | None) -> tuple[str, bool]:
    own = str(member(error, "code"))
    status = int(own) if re.fullmatch("[45][0-9][0-9]", own) else None
    code, retryable = _by_status(status or 400, error, wait)
    if code in ("evidence_too_long", "judge_refused"):
        return code, False
    return "judge_error", retryable if status else bool(_TRANSIENT.search(_labels(error)))


def _error_text(error: Any) -> str:
    return f"{_labels(error)} {error if isinstance(error, str) else member(error, 'message')}".lower()


def _labels(error: Any) -> str:
    """The parts of an error that are meant for programs, and so do not echo the request."""
    labels = [member(error, "code"), member(error, "type"), member(error, "metadata", "error_type")]
    if isinstance(details := member(error, "details"), list):
        labels += [member(each, "reason") for each in details]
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


def read_usage(document: Any, key: str | None = None) -> ModelUsage:
    usage = member(document, "usage")
    read, written, total = (
        token_count(member(usage, f"{part}_tokens")) for part in ("prompt", "completion", "total")
    )
    # Gemini bills thinking as output, and counts it only in the total.
    if read and total and total - read > (written or 0):
        written = total - read
    return ModelUsage(
        model=_model(member(document, "model"), key),
        input_tokens=read,
        output_tokens=written,
        cost_usd=_cost(usage),
    )


def _model(value: Any, key: str | None) -> str | None:
    if not isinstance(value, str):
        return None
    # The model's name is the only provider text that is stored, so the key is removed from it.
    if key and key in _printable(value):
        value = _printable(value).replace(key, "[key]")
    return _printable(value[:MAX_MODEL_CHARACTERS]).strip() or None


def _printable(text: str) -> str:
    return "".join(filter(str.isprintable, text))


def token_count(value: Any) -> int | None:
    whole = isinstance(value, Decimal) and 0 <= value <= MAX_TOKENS and value == int(value)
    return int(value) if whole else None


def _cost(usage: Any) -> Decimal | None:
    cost = _amount(member(usage, "cost"))
    if cost is None or member(usage, "is_byok") is not True:
        return cost
    # With the operator's own upstream key, OpenRouter's cost is only its fee.
    upstream = _amount(member(usage, "cost_details", "upstream_inference_cost"))
    try:
        return None if upstream is None else cost + upstream
    except ArithmeticError:
        return None


def _amount(value: Any) -> Decimal | None:
    return value.copy_abs() if isinstance(value, Decimal) and value >= 0 else None


def parse_json(body: bytes) -> Any:
    """Returns None if the body is not JSON. Numbers are finite Decimals, so that no cost is ever a float."""
    try:
        text = decode_text(body, "replace")
        return json.loads(text, parse_float=_number, parse_int=_number, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return None


def member(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _number(text: str) -> Decimal | None:
    try:
        return Decimal(text)
    except ArithmeticError:
        return None


# Faults of the account, which every further call would meet too.
ACCOUNT_FAULTS = ("judge_unauthorized", "judge_out_of_credit")
# Faults of one prompt, which say little about whether the next call will work.
PROMPT_FAULTS = ("evidence_too_long", "judge_prompt_cut", "judge_refused")


def too_many_failures(codes: Sequence[str]) -> bool:
    """Whether further calls are pointless. `codes` are the failures since the last reply, newest first."""
    if codes[0] in ACCOUNT_FAULTS or len(codes) >= 10:
        return True
    if codes[0] in PROMPT_FAULTS:
        return False
    # Other failures also happen by chance, so it takes several of them.
    return codes.count("judge_request_rejected") >= 3 or sum(code not in PROMPT_FAULTS for code in codes) >= 5


def failures_in_words(codes: Sequence[str]) -> str:
    calls = "a call" if len(codes) == 1 else f"{len(codes)} calls in a row"
    return f"{calls} failed with {' or '.join(sorted(set(codes)))}"
