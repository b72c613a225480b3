"""Answers a sealed agent's name look-ups, and remembers which host each address stands for."""

import socket
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import TYPE_CHECKING

from replays.engine.sealing.system_calls import SocketAddress

if TYPE_CHECKING:
    from dns.message import Message

DNS_PORT = 53
# A blocked name gets an address from this range, which is reserved for tests. The connection that follows
# then tells the port.
_MADE_UP = ip_network("198.18.0.0/15")
_LAST_DATAGRAMS_SECONDS = 5


class HostNames:
    """A replay's trials share it, because a preloaded library may keep an address that it looked up."""

    def __init__(self) -> None:
        self._names: defaultdict[str, list[str]] = defaultdict(list)
        self._made_up: dict[str, str] = {}
        self._lock = threading.Lock()
        with suppress(OSError):
            for line in Path("/etc/hosts").read_text(errors="replace").lower().splitlines():
                if fields := line.partition("#")[0].split():
                    self._names[fields[0]] += fields[1:]

    def of(self, address: str) -> list[str]:
        """The latest name comes first."""
        with self._lock:
            return list(self._names.get(address, ()))

    def resolve(self, name: str) -> list[str]:
        try:
            found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            return []
        return [self._note(str(entry[4][0]), name) for entry in found]

    def make_up(self, name: str) -> str:
        with self._lock:
            place = 1 + len(self._made_up) % (_MADE_UP.num_addresses - 2)
            address = self._made_up.setdefault(name, str(_MADE_UP[place]))
        return self._note(address, name)

    def _note(self, address: str, name: str) -> str:
        with self._lock:
            self._names[address] = [name, *(each for each in self._names[address] if each != name)]
        return address


def read_query(wire: bytes) -> "Message | None":
    """None if it is not a DNS query."""
    # Most agents never look a name up, and this import is slow.
    from dns import exception, flags, message

    with suppress(exception.DNSException, ValueError):
        query = message.from_wire(wire)
        return query if len(query.question) == 1 and not query.flags & flags.QR else None
    return None


def name_asked(query: "Message") -> str | None:
    """None if it asks for the name of an address, as a server does for its own when it starts."""
    (question,) = query.question
    return None if question.rdtype.name == "PTR" else question.name.to_text(omit_final_dot=True).lower()


def answer_query(query: "Message", look_up: Callable[[str], list[str]]) -> bytes:
    from dns import flags, message, rcode, rdatatype, rrset

    reply, (question,) = message.make_response(query), query.question
    addresses = look_up(name) if (name := name_asked(query)) else []
    version = {rdatatype.A: 4, rdatatype.AAAA: 6}.get(question.rdtype)
    if fitting := [each for each in addresses if ip_address(each).version == version]:
        reply.answer.append(rrset.from_text_list(question.name, 0, "IN", question.rdtype, fitting[:8]))
    reply.flags |= flags.RA
    reply.set_rcode(rcode.NOERROR if addresses else rcode.NXDOMAIN)
    return reply.to_wire()


class DatagramSink:
    """Receives what an agent sends on its connected UDP sockets, and sends back what `receive` returns.

    Connecting such a socket sends nothing, and the C library does it just to sort addresses. So only what
    arrives here is an attempt.
    """

    def __init__(self, receive: Callable[[SocketAddress, bytes], bytes | None]) -> None:
        self._receive = receive
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.bind(("127.0.0.1", 0))
        self._port: int = self._socket.getsockname()[1]
        self._meant: dict[int, SocketAddress] = {}
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def socket_for(self, meant: SocketAddress, *, is_ipv6: bool) -> socket.socket:
        made = socket.socket(socket.AF_INET6 if is_ipv6 else socket.AF_INET, socket.SOCK_DGRAM)
        made.connect(("::ffff:127.0.0.1" if is_ipv6 else "127.0.0.1", self._port))
        self._meant[made.getsockname()[1]] = meant
        return made

    def close(self) -> None:
        """Reads all that was sent first."""
        self._socket.sendto(b"", ("127.0.0.1", self._port))
        self._thread.join(_LAST_DATAGRAMS_SECONDS)

    def _serve(self) -> None:
        with self._socket:
            while (received := self._socket.recvfrom(65536))[1][1] != self._port:
                data, sender = received
                if (meant := self._meant.get(sender[1])) and (reply := self._receive(meant, data)):
                    self._socket.sendto(reply, sender)
