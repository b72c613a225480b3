"""Limits each credential's requests a minute. Counts are kept in memory, so that a read writes nothing."""

from collections import OrderedDict
from dataclasses import dataclass
from math import ceil
from threading import Lock
from time import monotonic
from typing import TypeAlias

from allauth.idp.oidc.models import Token
from django.conf import settings
from django.http import HttpRequest

from portal.core.actors import Channel
from portal.core.models import ApiKey, ConnectedAgent
from replayproof.common.refusals import Refusal

MINUTE = 60
Credential: TypeAlias = ApiKey | ConnectedAgent | Token


@dataclass
class _Minute:
    ends: float
    requests: int = 0


class RequestCounts:
    """A caller's minute starts with its first request after the last one ended."""

    def __init__(self) -> None:
        self._lock = Lock()
        # Each caller's current minute, in the order in which they end.
        self.minutes: OrderedDict[str, _Minute] = OrderedDict()

    def count(self, caller: str, limit: int) -> int:
        """Count a request and return 0. Over the limit, return the seconds to wait instead."""
        with self._lock:
            now = monotonic()
            while self.minutes and next(iter(self.minutes.values())).ends <= now:
                self.minutes.popitem(last=False)
            minute = self.minutes.setdefault(caller, _Minute(now + MINUTE))
            if minute.requests >= limit:
                return min(MINUTE, ceil(minute.ends - now))
            minute.requests += 1
            return 0


COUNTS = RequestCounts()


def count_request(request: HttpRequest, credential: Credential | None, channel: Channel) -> None:
    """Refuse the request if its caller is over the limit. Call this once, after checking the credential."""
    # Ingest is exempt, because an exporter that is refused for long drops its spans.
    if channel is Channel.OTLP or not (caller := _caller(request, credential)):
        return
    limit = settings.REQUESTS_PER_MINUTE
    if wait := COUNTS.count(caller, limit):
        message = (
            f"You have reached the limit of {limit:,} requests a minute, so nothing was done. "
            f"Send this again in {wait} s. The server's operator can raise the limit."
        )
        raise Refusal("rate_limited", message, 429, retry_after=wait)


def _caller(request: HttpRequest, credential: Credential | None) -> str | None:
    if isinstance(credential, ApiKey):
        return f"key:{credential.key_id}"
    if credential is None:
        return f"browser:{request.session.session_key}" if request.user.is_authenticated else None
    if isinstance(credential, ConnectedAgent):
        # Counted by the agent and not by its token, because it can get a new token at any time.
        return f"agent:{credential.agent_id}"
    return f"login:{credential.hash}"
