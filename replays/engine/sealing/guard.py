"""Decides what one trial's agent may reach, and makes the trial invalid when it tries anything else."""

import errno
import json
import socket
from collections.abc import Sequence
from fnmatch import fnmatchcase
from ipaddress import ip_address
from weakref import WeakValueDictionary

from replays.engine import WHERE_SET
from replays.engine.agent.process_tree import ancestry_of
from replays.engine.sealing.names import (
    DNS_PORT,
    DatagramSink,
    HostNames,
    answer_query,
    name_asked,
    read_query,
)
from replays.engine.sealing.rules import NetworkRules, spelled
from replays.engine.sealing.system_calls import DONE, PROCEED, PausedCall, SocketAddress, sockets_at
from replays.engine.trial_server.log import Fault, TrialLog

# The C library asks these for names and users, and writes its log there. It does without them.
_SYSTEM_SOCKETS = (
    *(
        "*/run/nscd/socket",
        "*/run/avahi-daemon/socket",
        "/var/lib/sss/pipes/*",
        "*/winbindd/pipe",
        "/dev/log",
    ),
    *(f"/run/systemd/{service}/*" for service in ("resolve", "userdb", "machine", "journal")),
    "*/run/uuidd/request",
    # So does `node --import tsx`, which always looks for a `tsx watch` above it.
    "*/tsx-*/*.pipe",
)
MOST_ADDRESSES_LOGGED = 100


class ConnectionGuard:
    def __init__(self, log: TrialLog, rules: NetworkRules, names: HostNames, port: int) -> None:
        """`port` is the trial's own, on 127.0.0.1."""
        self.log, self.port = log, port
        self._rules, self._names = rules, names
        self._own_sockets: set[int] = set()
        self._sink: DatagramSink | None = None
        self._logged: set[str] = set()
        self._looked_up: set[str] = set()
        # These count only if they are still here at the end: a look-up that no connection followed, and a
        # local address where nothing listened, unless a server of the agent's own has come up there since.
        self._undecided: dict[SocketAddress, SocketAddress] = {}
        self._forks: WeakValueDictionary[str | int, ConnectionGuard] = WeakValueDictionary()
        self._fork_server: ConnectionGuard | None = None

    def hand_over(self, known_by: str | int, guard: "ConnectionGuard") -> None:
        """The fork server's guard gets its forks' calls too. A fork is known by its marker or its session."""
        self._forks[known_by], guard._fork_server = guard, self

    def decide(self, call: PausedCall) -> int:
        signs = ancestry_of(call.thread) if self._forks else ()
        if fork := next(filter(None, map(self._forks.get, signs)), None):
            return fork.decide(call)
        try:
            if call.name == "bind":
                self._own_sockets.add(call.inode())
                return PROCEED
            answers = [self._decide_address(call, address) for address in call.addresses()]
            return next((answer for answer in answers if answer != PROCEED), PROCEED)
        except (FileNotFoundError, ProcessLookupError):
            return errno.EBADF
        except PermissionError:
            message = (
                "A process of the agent used the network, and the system did not let the trial see the "
                "address. Keep the agent's processes in the foreground and under one user, or use --unsealed."
            )
            self.spoil(Fault("harness", "connection_unreadable", message))
        except Exception as error:
            self.spoil(self.log.spoil_by_error(error))
        return errno.EACCES

    def conclude(self) -> None:
        # The fork server imports libraries on behalf of every trial, so its attempts count for each.
        shared = self._fork_server
        if self._sink:
            self._sink.close()
        for address in [*self._undecided.values(), *(shared._undecided.values() if shared else ())]:
            if address.port is None and self._rules.allows_name(address.host):
                self.spoil(_unreachable(address.host, "looked it up and never connected"))
            else:
                self.block(self._hosts(address), address.port)
        if shared:
            for event in shared.log.of_kind("connection"):
                self.note(event["address"], allowed=event["allowed"], ignored=event["ignored"])
            if shared.log.fault:
                self.spoil(shared.log.fault)

    def block(self, hosts: Sequence[str], port: int | None) -> None:
        address, ignored = spelled(hosts[0], port), self._rules.ignores(hosts, port)
        self.note(address, allowed=False, ignored=ignored)
        if not ignored:
            self.spoil(_not_allowed(address, self._rules.provider_advice(hosts, port)))

    def _decide_address(self, call: PausedCall, address: SocketAddress) -> int:
        if address == ("127.0.0.1", self.port):
            return PROCEED
        protocol = call.protocol()
        is_udp = protocol.startswith("UDP")
        # Look-ups come to us even if their server is allowed, or we would not know the hosts' names.
        is_look_up = is_udp and address.port == DNS_PORT
        if is_udp and call.name == "connect" and (is_look_up or not self._is_open(address, protocol)):
            self._sink = self._sink or DatagramSink(self._receive_datagram)
            with self._sink.socket_for(address, is_ipv6=protocol == "UDPv6") as replacement:
                call.replace_socket(replacement)
            return DONE
        if is_look_up and (query := read_query(call.payload())):
            # Such a resolver checks who answers, so only the real one can, and only for an allowed name.
            name = name_asked(query)
            is_allowed = name and self._look_up(name) and self._rules.allows_name(name)
            return PROCEED if is_allowed else errno.ECONNREFUSED
        if address.port is None and any(fnmatchcase(address.host, each) for each in _SYSTEM_SOCKETS):
            return errno.ENOENT
        if self._is_open(address, protocol):
            return PROCEED
        # A client that is told "localhost" may try the trial's port over IPv6 first.
        if _is_local(address) and address.port == self.port:
            return errno.ECONNREFUSED
        if not _is_local(address) or sockets_at(address, protocol):
            self._block_address(address)
        else:
            self._undecided.pop(SocketAddress(self._hosts(address)[0]), None)
            self._undecided.setdefault(_on_any_loopback(address), address)
        return errno.ECONNREFUSED

    def _is_open(self, address: SocketAddress, protocol: str) -> bool:
        """Whether the address is allowed or the agent's own."""
        if self._rules.allows(hosts := self._hosts(address), address.port):
            host = next(each for each in hosts if self._rules.allows([each], address.port))
            self._undecided.pop(SocketAddress(host), None)
            self.note(spelled(host, address.port), allowed=True)
            return True
        if not (self._own_sockets and _is_local(address)):
            return False
        there = sockets_at(address, protocol)
        # A Unix socket's accepted connections have its path too.
        if is_own := bool(there & self._own_sockets) and (address.port is None or there <= self._own_sockets):
            self._undecided.pop(_on_any_loopback(address), None)
        return is_own

    def _hosts(self, address: SocketAddress) -> list[str]:
        """The address and its names, with the one that says most first."""
        names = self._names.of(address.host)
        asked = [name for name in names if name in self._looked_up]
        return [*asked, address.host, *names] if _is_local(address) else [*asked, *names, address.host]

    def _block_address(self, address: SocketAddress) -> None:
        hosts = self._hosts(address)
        self._undecided.pop(SocketAddress(hosts[0]), None)
        self.block(hosts, address.port)

    def _receive_datagram(self, meant: SocketAddress, data: bytes) -> bytes | None:
        if query := read_query(data) if meant.port == DNS_PORT else None:
            return answer_query(query, self._look_up)
        self._block_address(meant)
        return None

    def _look_up(self, name: str) -> list[str]:
        if name in ("localhost", socket.gethostname().lower()) or name.endswith(".localhost"):
            return ["127.0.0.1"]
        is_allowed = self._rules.allows_name(name)
        if name not in self._looked_up and (is_allowed or not self._rules.ignores_name(name)):
            self._undecided[SocketAddress(name)] = SocketAddress(name)
        self._looked_up.add(name)
        if not is_allowed:
            return [self._names.make_up(name)]
        if not (addresses := self._names.resolve(name)):
            self.spoil(_unreachable(name, "could not look it up"))
        return addresses

    def note(self, address: str, *, allowed: bool, ignored: bool = False) -> None:
        if address not in self._logged and (allowed or len(self._logged) < MOST_ADDRESSES_LOGGED):
            self._logged.add(address)
            self.log.add("connection", address=address, allowed=allowed, ignored=ignored)

    def spoil(self, fault: Fault) -> None:
        # An attempt also counts when the agent makes it as it exits.
        self.log.spoil(fault)
        self.log.invalidate(fault)


def _is_local(address: SocketAddress) -> bool:
    return address.port is None or (found := ip_address(address.host)).is_loopback or found.is_unspecified


def _on_any_loopback(address: SocketAddress) -> SocketAddress:
    return address if address.port is None else SocketAddress("localhost", address.port)


def _not_allowed(address: str, provider_advice: str | None) -> Fault:
    quoted = json.dumps(address)
    advice = (
        f"That is a model provider, whose calls must go through the trial. {provider_advice}"
        if provider_advice
        else f"If a tool makes that call, wrap the tool. Otherwise add one of these lines to {WHERE_SET}. "
        f"To reach it for real: network: {{allow: [{quoted}]}} "
        f"If the agent works without it, as with telemetry: network: {{ignore: [{quoted}]}}"
    )
    message = f"The agent tried to reach {quoted}, outside the trial, and was blocked. {advice}"
    return Fault("harness", "network_not_allowed", message)


def _unreachable(name: str, what: str) -> Fault:
    message = (
        f"network.allow lists {json.dumps(name)}, but the agent {what}. Check the name and this machine's "
        "network, or give the agent the address and allow that."
    )
    return Fault("harness", "network_unreachable", message)
