"""Seals a trial with macOS's sandbox, and reads what it blocked from the system's log. It is untested there.

The log arrives late. So `conclude` makes one blocked attempt of its own and waits for that line, and a trial
whose line never comes is invalid. The same wait at the start refuses a Mac on which any of this fails.
"""

import errno
import json
import re
import secrets
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from replays.engine.sealing.guard import ConnectionGuard
from replays.engine.sealing.names import HostNames
from replays.engine.sealing.rules import NetworkRules
from replays.engine.trial_server.log import Fault, TrialLog

SANDBOX, SYSTEM_LOG, CONNECT = "/usr/bin/sandbox-exec", "/usr/bin/log", "/usr/bin/nc"
TRIES, SECONDS_A_TRY = 10, 0.5

_DENIED = re.compile(r"deny\(\d+\) network-outbound ?(?P<address>[^\n]*)\n+(?P<tag>replayproof-[\w-]+)")
_LOCAL_PORT = re.compile(r"(?:localhost|127\.0\.0\.1|\[::1\]):(\d+|\*)")
_UNSEEN = "macOS did not report a blocked connection"


class MacSeal:
    """Raises OSError where the system cannot seal."""

    can_fork = False

    def __init__(self, rules: NetworkRules, hidden: Sequence[Path], kept: Sequence[Path]) -> None:
        local = [_LOCAL_PORT.fullmatch(pattern) for pattern in rules.settings.allow]
        if not all(local):
            raise OSError(errno.ENOTSUP, "on macOS, network.allow can list only localhost:PORT")
        self._file_rules = _file_rules(hidden, kept) if hidden else ""
        self.environment: Mapping[str, str] = {}
        self._rules, self._ports = rules, [found[1] for found in local if found]
        self._prefix = f"replayproof-{secrets.token_hex(8)}"
        self._tags: WeakKeyDictionary[ConnectionGuard, str] = WeakKeyDictionary()
        self._denied: dict[str, list[str]] = {}
        self._changed = threading.Condition()
        words = [SYSTEM_LOG, "stream", "--style", "ndjson", "--predicate"]
        self._log = subprocess.Popen(
            [*words, f'eventMessage CONTAINS "{self._prefix}"'],
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        threading.Thread(target=self._read_log, daemon=True).start()
        if not self._catch_up():
            self.close()
            raise OSError(errno.ENOTSUP, _UNSEEN)

    def guard(self, log: TrialLog, port: int) -> ConnectionGuard:
        guard = ConnectionGuard(log, self._rules, HostNames(), port)
        self._tags[guard] = self._new_tag()
        return guard

    def start(self, words: Sequence[str], guard: ConnectionGuard, **options: Any) -> subprocess.Popen[bytes]:
        profile = _profile(self._tags[guard], [str(guard.port), *self._ports]) + self._file_rules
        return subprocess.Popen([SANDBOX, "-p", profile, *words], **options)

    def conclude(self, guard: ConnectionGuard) -> None:
        if not self._catch_up():
            guard.spoil(Fault("harness", "connection_unreadable", f"{_UNSEEN}. Replay again."))
        # An allowed connection leaves no line, so each allowed address counts as reached.
        for pattern in self._rules.settings.allow:
            guard.note(pattern, allowed=True)
        for address in self._denied.pop(self._tags[guard], []):
            host, _, port = address.removeprefix("remote:").rpartition(":")
            if port.isdigit():
                guard.block([host], int(port))
            else:
                guard.block([address], None)

    def close(self) -> None:
        self._log.kill()
        self._log.wait()

    def _new_tag(self) -> str:
        return f"{self._prefix}-{secrets.token_hex(8)}"

    def _catch_up(self) -> bool:
        tag = self._new_tag()
        with socket.create_server(("127.0.0.1", 0)) as own:
            attempt = [SANDBOX, "-p", _profile(tag, []), CONNECT, "-z", *map(str, own.getsockname())]
            for _ in range(TRIES):
                subprocess.run(attempt, stdin=subprocess.DEVNULL, capture_output=True, check=False)
                with self._changed:
                    if self._changed.wait_for(lambda: self._denied.pop(tag, None), SECONDS_A_TRY):
                        return True
        return False

    def _read_log(self) -> None:
        assert self._log.stdout
        with self._log.stdout as lines:
            # The first line is a heading.
            for line in (line for line in lines if line.startswith(b"{")):
                if found := _DENIED.search(json.loads(line).get("eventMessage", "")):
                    with self._changed:
                        self._denied.setdefault(found["tag"], []).append(found["address"])
                        self._changed.notify_all()


def _profile(tag: str, ports: Sequence[str]) -> str:
    opened = ['(literal "/private/var/run/syslog")', *(f'(remote ip "localhost:{port}")' for port in ports)]
    return (
        f'(version 1) (allow default) (deny network-outbound (with message "{tag}")) '
        f"(allow network-outbound {' '.join(opened)})"
    )


def _file_rules(hidden: Sequence[Path], kept: Sequence[Path]) -> str:
    def rule(action: str, paths: Sequence[Path]) -> str:
        quoted = (json.dumps(str(path), ensure_ascii=False) for path in paths)
        return "".join(f" ({action} file-read-data file-write* (subpath {path}))" for path in quoted)

    processes = (
        ' (deny process-info* (target others)) (deny sysctl-read (sysctl-name-prefix "kern.procargs"))'
    )
    return rule("deny", hidden) + rule("allow", kept) + processes
