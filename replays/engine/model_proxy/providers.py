"""The providers that a trial serves, and which of them an agent's request is for."""

import re
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from replays.engine.model_proxy.apis.anthropic_messages import Anthropic
from replays.engine.model_proxy.apis.azure_openai import AzureOpenAi
from replays.engine.model_proxy.apis.bedrock_converse import Bedrock
from replays.engine.model_proxy.apis.gemini import Gemini, VertexAi
from replays.engine.model_proxy.apis.openai_chat import OpenAi, OpenAiCompatible
from replays.engine.model_proxy.apis.provider import (
    PREFIX_VARIABLE,
    Environ,
    Provider,
    first_set,
    not_configured,
)
from replays.engine.trial_server.http import AgentRequest
from replays.engine.trial_server.log import Fault

PROVIDERS: tuple[Provider, ...] = (
    OpenAi(),
    AzureOpenAi(),
    Anthropic(),
    Gemini(),
    VertexAi(),
    Bedrock(),
    OpenAiCompatible(),
)

_PREFIX_SERVICE = "https"
# The trial's services, each with the variable that leads a client to it.
SERVICES = {service: name for each in PROVIDERS for name, service in each.url_variables.items()} | {
    _PREFIX_SERVICE: PREFIX_VARIABLE
}


@dataclass(frozen=True, slots=True)
class Route:
    provider: Provider
    # The variable from which the agent's client took the trial's address.
    variable: str
    # The host that the agent named after the prefix.
    host: str | None = None

    def url(self, request: AgentRequest, environ: Environ) -> str:
        """Where a live call goes. Raises Fault unless its key is known to be meant for that place."""
        self.provider.check_credentials(request, environ)
        if self.host:
            url = f"https://{self.host}/{request.path}"
        else:
            url = self.provider.url(request, self.variable, environ)
        return f"{url}?{request.query}" if request.query else url


def find_route(variable: str, request: AgentRequest, environ: Environ) -> tuple[Route, AgentRequest]:
    """Also returns the request without the host that it may name. Raises Fault if that is not a provider."""
    if variable == PREFIX_VARIABLE:
        host, _, path = request.path.partition("/")
        if not (known := _known_host(host)):
            # To forward it would let a sealed agent reach any host.
            raise not_configured(
                f"{PREFIX_VARIABLE} leads only to known model providers, and {host[:100]!r} is not one. "
                "Export OPENAI_BASE_URL with its address, and have the client read that."
            )
        return Route(known[0], variable, host), replace(request, path=path)
    provider = next(each for each in PROVIDERS if variable in each.url_variables)
    claimant = next((each for each in PROVIDERS if each.claims(request)), None)
    # Outside a trial the client would have read the user's own value, which may well be a gateway to it.
    own = first_set(environ, variable)
    if claimant and isinstance(provider, OpenAi) and (not own or _is_anothers(own, claimant, environ)):
        provider = claimant
    return Route(provider, variable), request


def trial_environment(trial_url: str, environ: Environ, *, is_recorded: bool) -> dict[str, str]:
    given = {PREFIX_VARIABLE: f"{trial_url}/{_PREFIX_SERVICE}/"}
    for provider in PROVIDERS:
        given |= provider.environment(trial_url, environ, is_recorded=is_recorded)
    return given


def without_withheld(environ: Environ) -> dict[str, str]:
    withheld = {name for provider in PROVIDERS for name in provider.withheld_variables}
    return {name: value for name, value in environ.items() if name not in withheld}


def own_hosts(environ: Environ) -> set[str]:
    """The "host:port" of each base URL that the user has set, such as a gateway's or a local model's."""
    found = set()
    for name in SERVICES.values():
        try:
            url = urlsplit(first_set(environ, name))
            if url.hostname:
                found.add(f"{url.hostname}:{url.port or (80 if url.scheme == 'http' else 443)}")
        except ValueError:
            continue
    return found


def base_url_advice(host: str) -> str | None:
    """The one-line fix for an agent that tried to reach a model provider's host directly."""
    known = _known_host(host)
    return known[0].advice(_plain(host) + known[1]) if known else None


def client_fault(last_words: str) -> Fault | None:
    """A crash is not the agent's failure if its model client could not work with the trial's address."""
    advice = next(filter(None, (provider.advice_for_crash(last_words) for provider in PROVIDERS)), None)
    return not_configured(advice) if advice else None


def _known_host(host: str) -> tuple[Provider, str] | None:
    """The host's provider, and the path that a base URL has there."""
    hosts = ((each, pattern, path) for each in PROVIDERS for pattern, path in each.hosts.items())
    return next(((each, path) for each, pattern, path in hosts if re.fullmatch(pattern, _plain(host))), None)


def _is_anothers(url: str, provider: Provider, environ: Environ) -> bool:
    """An unknown host is taken for a gateway to the provider only if that has no address of its own."""
    known = _known_host(url.partition("://")[2].partition("/")[0])
    return known[0] is not provider if known else bool(first_set(environ, *provider.url_variables))


def _plain(host: str) -> str:
    return host.lower().removesuffix(".")
