"""How a provider's clients find the trial, and where their live calls go."""

import re
from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import parse_qs

from replays.engine.model_proxy.apis.interface import ModelApi
from replays.engine.trial_server.http import AgentRequest
from replays.engine.trial_server.log import Fault

DUMMY_KEY = "replayproof-recorded-answers"
# Stands in for "https://" before a base URL that is set in code.
PREFIX_VARIABLE = "REPLAYPROOF_MODELS_URL"

Environ = Mapping[str, str]

_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")


class Provider:
    title: ClassVar[str]
    # The first also reads the tools and the usage of requests to the provider's other endpoints.
    apis: ClassVar[tuple[type[ModelApi], ...]]
    # Each variable from which clients read a base URL, with the name of the trial's service for it.
    url_variables: ClassVar[dict[str, str]]
    # The variables without which its clients do not start. With recorded answers they get a dummy.
    key_variables: ClassVar[tuple[str, ...]] = ()
    # The variables that the agent must not inherit, because the proxy uses them in its place.
    withheld_variables: ClassVar[tuple[str, ...]] = ()
    # Each pattern for a host of the provider's, with the path that a base URL has there.
    hosts: ClassVar[dict[str, str]]
    # The argument by which its Python client takes a base URL, with {} for the value.
    url_argument: ClassVar[str] = "base_url={}"
    # Where a call goes if the user has set no URL variable, and what a key that is meant for it begins with.
    default_url: ClassVar[str]
    key_shape: ClassVar[re.Pattern[str]]
    # The beginnings of the names of its own response headers, which the agent gets too.
    response_headers: ClassVar[tuple[str, ...]] = ()

    def environment(self, trial_url: str, environ: Environ, *, is_recorded: bool) -> dict[str, str]:
        """What a trial's agent gets. `environ` is what it would have had outside a trial."""
        addresses = {name: f"{trial_url}/{service}" for name, service in self.url_variables.items()}
        return addresses | dict.fromkeys(self.key_variables if is_recorded else (), DUMMY_KEY)

    def claims(self, request: AgentRequest) -> bool:
        """Whether this is its client's request, though that read another provider's URL variable."""
        return False

    def url(self, request: AgentRequest, variable: str, environ: Environ) -> str:
        """Where the request would have gone outside a trial, less its query. Raises Fault if unsure."""
        # A client that finds one variable unset may read the other.
        if not (own := first_set(environ, variable, *self.url_variables).rstrip("/")):
            return self.default_destination(request, variable, environ)
        if not first_set(environ, variable) and not self._may_borrow(own, request, variable, environ):
            other = next(name for name in self.url_variables if first_set(environ, name))
            raise not_configured(
                f"The agent's client reads {variable}, and only {other} is set, so its key may be for "
                f"another provider. The call was not sent. Export {variable} too, with the address that "
                f"the call is for. For {self.title} that is {self.default_url}."
            )
        return f"{own}/{request.path}"

    def _may_borrow(self, url: str, request: AgentRequest, variable: str, environ: Environ) -> bool:
        """The client may have had a fallback of its own, so only the key exported with `url` goes there."""
        keys = _keys_in(request)
        is_providers = any(map(self.key_shape.match, keys))
        # The official client reads only the main variable, and would have kept this key from that address.
        if is_providers and (variable == next(iter(self.url_variables)) or url == self.default_url):
            return url == self.default_url
        return set(keys) <= {first_set(environ, name) for name in self.key_variables}

    def default_destination(self, request: AgentRequest, variable: str, environ: Environ) -> str:
        # The trial's variable hides the client's fallback, which may be another provider: one in a .env
        # file, or in os.environ.get(variable, "https://..."). Only the key shows whom the call is for.
        keys = _keys_in(request)
        if not keys or not all(map(self.key_shape.match, keys)):
            found = f"a key that does not look like {self.title}'s" if keys else "no key"
            message = (
                f"The agent's model call has {found}, and {variable} is not set, so it was not sent. "
                f"Export {variable} with the address of the provider that the call is for. "
                f"For {self.title} that is {self.default_url}."
            )
            raise not_configured(message)
        return f"{self.default_url}/{request.path}"

    def authorized(
        self, request: AgentRequest, url: str, headers: dict[str, str], body: bytes, environ: Environ
    ) -> dict[str, str]:
        """The headers to send. They are the agent's own, and so is the key in them."""
        return headers

    def check_credentials(self, request: AgentRequest, environ: Environ) -> None:
        """Raises Fault if `authorized` could not vouch for the request."""

    def advice(self, base_url: str) -> str:
        """The one-line fix for a client that went past the trial. `base_url` has no scheme."""
        value = f'os.environ.get("{PREFIX_VARIABLE}", "https://") + "{base_url}"'
        return f"Give the model's client {self.url_argument.format(value)}, so that the trial serves it."

    def advice_for_crash(self, message: str) -> str | None:
        """The fix, if the message is that of a client which the trial's variables kept from starting."""
        return None


def first_set(environ: Environ, *names: str) -> str:
    return next(filter(None, (environ.get(name, "").strip() for name in names)), "")


def not_configured(message: str) -> Fault:
    return Fault("harness", "provider_not_configured", message)


def _keys_in(request: AgentRequest) -> list[str]:
    given = [request.headers.get(name, "") for name in _KEY_HEADERS] + parse_qs(request.query).get("key", [])
    return [key for each in given if (key := re.sub(r"(?i)^bearer\b", "", each).strip())]
