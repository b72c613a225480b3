"""A seccomp filter that pauses each Linux system call with an address, until this process has answered it."""

import ctypes
import errno
import fcntl
import os
import select
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv6Address
from pathlib import Path
from typing import NamedTuple

# From linux/seccomp.h and linux/prctl.h.
_SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _SPEC_ALLOW, _NEW_LISTENER = 38, 1, 4, 8
_RECEIVE, _ANSWER, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_CONTINUE = _AT_THIS_NUMBER = 1
_NOTIFICATION, _RESPONSE, _DESCRIPTOR = map(struct.Struct, ("QIIiIQ6Q", "QqiI", "QIIII"))
# The start of a `msghdr`, and the size of an `mmsghdr`.
_MESSAGE_NAME, _MESSAGE_BYTES = struct.Struct("PI"), struct.calcsize("PIPNPNi0PI0P")
_MOST_MESSAGES, _LONGEST_ADDRESS, _LONGEST_QUERY = 1024, 128, 4096

_WATCHED = ("bind", "connect", "sendto", "sendmsg", "sendmmsg")


class SocketAddress(NamedTuple):
    # An IP address, or the path of a Unix socket, which has no port.
    host: str
    port: int | None = None


class SeccompFilter:
    """Raises OSError where the kernel or libseccomp cannot do it."""

    def __init__(self) -> None:
        try:
            import pyseccomp as seccomp
        except RuntimeError:
            raise OSError(errno.ENOENT, "the library libseccomp is not installed") from None
        rules = seccomp.SyscallFilter(seccomp.ALLOW)
        for name in _WATCHED:
            # `send` is `sendto` without an address.
            rules.add_rule(seccomp.NOTIFY, name, *[seccomp.Arg(4, seccomp.NE, 0)] * (name == "sendto"))
        # No filter sees what goes through io_uring, and its users fall back to ordinary calls.
        rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "io_uring_setup")
        # A packet socket sends without naming an address.
        rules.add_rule(seccomp.ERRNO(errno.EPERM), "socket", seccomp.Arg(0, seccomp.EQ, socket.AF_PACKET))
        # libseccomp keeps one listener for a whole process, so it only compiles, and `install` loads.
        with os.fdopen(os.memfd_create("filter"), "w+b") as file:
            rules.export_bpf(file)
            file.seek(0)
            self._program = file.read()
        numbers = {
            name: seccomp.resolve_syscall(seccomp.Arch.NATIVE, name) for name in (*_WATCHED, "seccomp")
        }
        self._seccomp, self._names = numbers["seccomp"], {number: name for name, number in numbers.items()}
        self._libc = ctypes.CDLL(None, use_errno=True)

    def install(self) -> int:
        """Filters the calling thread for good, with all that it starts. Returns what to listen on."""
        code = ctypes.create_string_buffer(self._program)
        program = struct.pack("HP", len(self._program) // 8, ctypes.addressof(code))
        self._libc.prctl(*map(ctypes.c_ulong, (_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
        words = map(ctypes.c_long, (self._seccomp, _SET_MODE_FILTER, _SPEC_ALLOW | _NEW_LISTENER))
        if (listener := int(self._libc.syscall(*words, program))) < 0:
            raise OSError(ctypes.get_errno(), f"seccomp answered: {os.strerror(ctypes.get_errno())}")
        return listener

    def listen(self, listener: int, decide: Callable[["PausedCall"], int]) -> None:
        """`decide` returns PROCEED, DONE or an errno. Without a listener, every watched call fails."""
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        with os.fdopen(listener, "rb", buffering=0):
            # Only the hang-up is left once the last filtered process has gone.
            while waiting.poll()[0][1] & select.POLLIN:
                # These fail if the caller was killed meanwhile.
                with suppress(FileNotFoundError):
                    received = fcntl.ioctl(listener, _RECEIVE, bytes(_NOTIFICATION.size))
                    number, thread, _, call, _, _, *arguments = _NOTIFICATION.unpack(received)
                    answer = decide(PausedCall(listener, number, thread, self._names[call], arguments))
                    error, flags = (0, _CONTINUE) if answer == PROCEED else (-answer, 0)
                    fcntl.ioctl(listener, _ANSWER, _RESPONSE.pack(number, 0, error, flags))


# The kernel makes the call, or the call succeeds without having been made.
PROCEED, DONE = -1, 0


@dataclass(frozen=True, slots=True)
class PausedCall:
    """Its methods raise OSError if the caller has gone, or the system does not let us look at it."""

    listener: int
    number: int
    thread: int
    name: str
    arguments: list[int]

    def addresses(self) -> Iterator[SocketAddress]:
        _, second, third, _, fifth, sixth = self.arguments
        places = [(second, third)] if self.name == "connect" else [(fifth, sixth)]
        if self.name in ("sendmsg", "sendmmsg"):
            count = 1 if self.name == "sendmsg" else min(third & 0xFFFFFFFF, _MOST_MESSAGES)
            headers = self._read(second, count * _MESSAGE_BYTES - (_MESSAGE_BYTES - _MESSAGE_NAME.size))
            places = [_MESSAGE_NAME.unpack_from(headers, at * _MESSAGE_BYTES) for at in range(count)]
        for pointer, length in places:
            raw = self._read(pointer, min(length & 0xFFFFFFFF, _LONGEST_ADDRESS)) if pointer else b""
            if address := _parse_address(raw):
                yield address

    def payload(self) -> bytes:
        _, pointer, length, *_ = self.arguments
        return self._read(pointer, min(length, _LONGEST_QUERY)) if self.name == "sendto" else b""

    def protocol(self) -> str:
        """The kernel's name for it, such as TCP, UDPv6 or UNIX-STREAM."""
        return os.getxattr(self._socket, "system.sockprotoname").rstrip(b"\0").decode()

    def inode(self) -> int:
        return self._socket.stat().st_ino

    def replace_socket(self, other: socket.socket) -> None:
        """Puts `other` in the place of the caller's socket."""
        descriptor = self.arguments[0] & 0xFFFFFFFF
        flags = int(Path(f"/proc/{self.thread}/fdinfo/{descriptor}").read_text().split()[3], 8)
        other.setblocking(not flags & os.O_NONBLOCK)
        added = _DESCRIPTOR.pack(
            self.number, _AT_THIS_NUMBER, other.fileno(), descriptor, flags & os.O_CLOEXEC
        )
        fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, added)

    @property
    def _socket(self) -> Path:
        return Path(f"/proc/{self.thread}/fd/{self.arguments[0] & 0xFFFFFFFF}")

    def _read(self, pointer: int, size: int) -> bytes:
        with Path(f"/proc/{self.thread}/mem").open("rb", buffering=0) as memory:
            if len(found := os.pread(memory.fileno(), max(size, 0), pointer)) < size:
                raise ProcessLookupError
        return found


def _parse_address(raw: bytes) -> SocketAddress | None:
    """None for an address that leads only to the kernel, or for none at all."""
    (family,), port = struct.unpack("H", raw[:2].ljust(2, b"\0")), int.from_bytes(raw[2:4])
    if family == socket.AF_NETLINK or (family == socket.AF_UNSPEC and not port):
        return None
    if family == socket.AF_UNIX:
        # An abstract name begins with a NUL. /proc/net/unix shows each of them as @.
        path = raw[2:].replace(b"\0", b"@") if raw[2:3] == b"\0" else raw[2:].partition(b"\0")[0]
        return SocketAddress(path.decode(errors="replace"))
    # UDP takes AF_UNSPEC for AF_INET.
    if family in (socket.AF_INET, socket.AF_UNSPEC) and len(raw) >= 8:
        return SocketAddress(socket.inet_ntoa(raw[4:8]), port)
    if family == socket.AF_INET6 and len(raw) >= 24:
        address = IPv6Address(raw[8:24])
        return SocketAddress(str(address.ipv4_mapped or address), port)
    return SocketAddress(f"a socket of family {family}")


def sockets_at(address: SocketAddress, protocol: str) -> set[int]:
    """The inodes of this machine's sockets that wait at the port, or have the path."""
    if address.port is None:
        lines = Path("/proc/net/unix").read_text(errors="replace").split("\n")[1:]
        return {int(row[6]) for row in (line.split(None, 7) for line in lines) if row[7:] == [address.host]}
    table, waiting = ("udp", "07") if protocol.startswith("UDP") else ("tcp", "0A")
    paths = [path for path in (Path("/proc/net", table), Path("/proc/net", f"{table}6")) if path.exists()]
    rows = (line.split() for path in paths for line in path.read_text().splitlines()[1:])
    return {int(row[9]) for row in rows if row[3] == waiting and row[1].endswith(f":{address.port:04X}")}
