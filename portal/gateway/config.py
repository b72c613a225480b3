"""Reads the model provider's address, key and timeout from the operator's environment."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import httpx

OPENROUTER_URL = "https://openrouter.ai/api/v1"
DEFAULT_TIMEOUT_SECONDS = 120.0
MAX_TIMEOUT_SECONDS = 240.0

# These providers read max_completion_tokens, and some refuse a request that also has max_tokens.
_NEWER_CAP_ONLY = ("openai.com", "azure.com", "googleapis.com", "anthropic.com")

_URL = "REPLAYPROOF_JUDGE_BASE_URL"
_KEY = "REPLAYPROOF_JUDGE_API_KEY"
_MODEL = "REPLAYPROOF_JUDGE_MODEL"
_TIMEOUT = "REPLAYPROOF_JUDGE_TIMEOUT_SECONDS"
_OPENROUTER_KEY = "OPENROUTER_API_KEY"


@dataclass(frozen=True, slots=True)
class Gateway:
    base_url: str
    api_key: str | None = field(repr=False)
    default_model: str | None
    timeout_seconds: float
    # The models for which this process has seen max_tokens refused.
    refusing_max_tokens: set[str] = field(default_factory=set, compare=False, repr=False)

    @property
    def host(self) -> str:
        return httpx.URL(self.base_url).netloc.decode()

    @property
    def is_openrouter(self) -> bool:
        return _is_under(self.base_url, "openrouter.ai")


def may_need_max_tokens(base_url: str) -> bool:
    """Whether to send max_tokens too. Ollama reads no other cap, and it may be at any address."""
    return not any(_is_under(base_url, domain) for domain in _NEWER_CAP_ONLY)


def _is_under(url: str, domain: str) -> bool:
    return f".{httpx.URL(url).host}".endswith(f".{domain}")


def gateway_from(environ: Mapping[str, str]) -> Gateway | None:
    """Returns None if no model is set. No error quotes a value, since a key may be in the wrong variable."""
    url = environ.get(_URL, "").strip().rstrip("/")
    key = _key(environ, _KEY)
    if key and not url:
        # Falling back would send traces to a provider that the operator did not mean.
        raise ValueError(f"{_KEY} is set without {_URL}. Set the address too, or remove the key.")
    if url:
        _check_url(url)
    if not key and url in ("", OPENROUTER_URL):
        key = _key(environ, _OPENROUTER_KEY)
    if not url and not key:
        return None
    model = environ.get(_MODEL, "").strip()
    if len(model) > 200 or not model.isprintable():
        raise ValueError(f"{_MODEL} must be a model's name, of at most 200 printable characters.")
    return Gateway(url or OPENROUTER_URL, key, model or None, _timeout(environ.get(_TIMEOUT, "").strip()))


def _key(environ: Mapping[str, str], name: str) -> str | None:
    key = environ.get(name, "").strip()
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise ValueError(f"{name} holds a space or a character that no key has. Copy the key again.")
    return key or None


def _check_url(text: str) -> None:
    try:
        url = httpx.URL(text)
        usable = url.scheme in ("http", "https") and url.host and (url.port or 0) in range(65_536)
    except (httpx.InvalidURL, ValueError):
        usable = False
    if not usable or any(character in text for character in "?# "):
        raise ValueError(f"{_URL} must be an http or https address with no query, like https://HOST/v1.")
    if url.userinfo:
        # httpx logs addresses, and would send these in place of the key.
        raise ValueError(f"{_URL} must hold no user name or password. Put the key in {_KEY}.")
    if url.path.endswith("/chat/completions"):
        raise ValueError(f"{_URL} must end before /chat/completions, usually in /v1.")


def _timeout(text: str) -> float:
    try:
        seconds = float(text or DEFAULT_TIMEOUT_SECONDS)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= MAX_TIMEOUT_SECONDS:
        raise ValueError(f"{_TIMEOUT} must be a number above 0 and at most {MAX_TIMEOUT_SECONDS:g}.")
    return seconds
