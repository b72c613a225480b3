"""Which addresses `network.allow` opens and `network.ignore` excuses."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from replays.engine.model_proxy.providers import base_url_advice
from replays.engine.settings import NetworkSettings

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_READ_THE_VARIABLE = "Have the client take its base URL from the variable that holds this address."


def is_listed(patterns: Sequence[str], hosts: Sequence[str], port: int | None) -> bool:
    """Whether a pattern of `network.allow` or `network.ignore` names one of an address's hosts."""
    hosts = [*hosts, *_LOOPBACK] if any(host in _LOOPBACK for host in hosts) else hosts
    spellings = [each.lower() for host in hosts for each in (host, spelled(host, port))]
    # Only `*` is special, since an IPv6 address has brackets.
    return any(
        fnmatchcase(each, pattern.lower().replace("[", "[[]")) for each in spellings for pattern in patterns
    )


def spelled(host: str, port: int | None) -> str:
    return host if port is None else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True, slots=True)
class NetworkRules:
    """No setting opens or ignores a model provider, since its calls would pass the limits and the guards."""

    settings: NetworkSettings
    # The `host:port` of each base URL that the user has set.
    own_providers: Sequence[str] = ()

    def allows(self, hosts: Sequence[str], port: int | None) -> bool:
        return is_listed(self.settings.allow, hosts, port) and not self.provider_advice(hosts, port)

    def ignores(self, hosts: Sequence[str], port: int | None) -> bool:
        return is_listed(self.settings.ignore, hosts, port) and not self.provider_advice(hosts, port)

    def allows_name(self, name: str) -> bool:
        return _lists_name(self.settings.allow, name)

    def ignores_name(self, name: str) -> bool:
        return _lists_name(self.settings.ignore, name)

    def provider_advice(self, hosts: Sequence[str], port: int | None) -> str | None:
        advice = next(filter(None, map(base_url_advice, hosts)), None)
        return advice or (_READ_THE_VARIABLE if is_listed(self.own_providers, hosts, port) else None)


def _lists_name(patterns: Sequence[str], name: str) -> bool:
    """Whether the name is listed, with any port."""
    hosts = [pattern.partition(":")[0] for pattern in patterns]
    return is_listed(hosts, [name], None) and not base_url_advice(name)
