"""Starts an agent's processes under the operating system's restrictions, or refuses where it has none."""

import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from httpx import URL, InvalidURL

from replayproof.common.refusals import Refusal
from replays.engine import WHERE_SET
from replays.engine.sealing.guard import ConnectionGuard
from replays.engine.sealing.hidden_files import hide_from_thread
from replays.engine.sealing.macos import MacSeal
from replays.engine.sealing.names import HostNames
from replays.engine.sealing.rules import NetworkRules
from replays.engine.sealing.system_calls import SeccompFilter
from replays.engine.trial_server.log import TrialLog

_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
# These libraries call home by default, which would spoil every trial of an agent that uses one.
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGCHAIN_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LOGFIRE_SEND_TO_LOGFIRE": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "npm_config_update_notifier": "false",
}


class Seal(Protocol):
    # Whether one fork server can serve trials that each have their own port.
    can_fork: bool
    environment: Mapping[str, str]

    def guard(self, log: TrialLog, port: int) -> ConnectionGuard: ...

    def start(
        self, words: Sequence[str], guard: ConnectionGuard, **options: Any
    ) -> subprocess.Popen[bytes]: ...

    def conclude(self, guard: ConnectionGuard) -> None:
        """Call it once the trial's processes have gone."""


class LinuxSeal:
    """Raises OSError where the system cannot seal."""

    can_fork = True

    def __init__(self, rules: NetworkRules, hidden: Sequence[Path], kept: Sequence[Path]) -> None:
        self._rules, self._hidden, self._kept = rules, hidden, kept
        self._filter, self._names = SeccompFilter(), HostNames()
        # A name is asked for as it was written, and through the C library, whose look-ups the guard answers.
        self.environment: Mapping[str, str] = {"RES_OPTIONS": "ndots:0", "GRPC_DNS_RESOLVER": "native"}
        with ThreadPoolExecutor(1) as thread:
            os.close(thread.submit(self._restrict_thread).result())

    def guard(self, log: TrialLog, port: int) -> ConnectionGuard:
        return ConnectionGuard(log, self._rules, self._names, port)

    def start(self, words: Sequence[str], guard: ConnectionGuard, **options: Any) -> subprocess.Popen[bytes]:
        # A process inherits the restrictions of the thread that starts it, so a thread is spent on each.
        with ThreadPoolExecutor(1) as thread:
            listener = thread.submit(self._restrict_thread).result()
            threading.Thread(target=self._filter.listen, args=(listener, guard.decide), daemon=True).start()
            return thread.submit(lambda: subprocess.Popen(words, **options)).result()

    def conclude(self, guard: ConnectionGuard) -> None:
        guard.conclude()

    def _restrict_thread(self) -> int:
        if self._hidden:
            hide_from_thread(self._hidden, self._kept)
        return self._filter.install()


@contextmanager
def open_seal(rules: NetworkRules, folder: Path, hidden: Sequence[Path] = ()) -> Iterator[Seal]:
    """The agent cannot read what is `hidden`, except for its own `folder`."""
    hidden, own = [path.resolve() for path in hidden], [folder.resolve()]
    if own[0] in hidden:
        message = f"The agent's folder {str(folder)!r} is the portal's data folder. Give it one of its own."
        raise Refusal("agent_folder_hidden", message)
    with ExitStack() as stack:
        if hidden:
            # Nothing can be made in a folder above a hidden one, which the usual temporary folder may be.
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="replayproof-agent-"))
            own.append(Path(scratch).resolve())
        kept = [path for path in own if any(map(path.is_relative_to, hidden))]
        try:
            seal: Seal
            if sys.platform == "darwin":
                seal = stack.enter_context(closing(MacSeal(rules, hidden, kept)))
            elif sys.platform == "linux":
                seal = LinuxSeal(rules, hidden, kept)
            else:
                raise OSError(0, "only Linux and macOS can")
        except OSError as error:
            message = (
                f"This machine cannot seal a trial: {error.strerror}. Mend that, or let the agent reach any "
                f"address with --unsealed or with run.unsealed in {WHERE_SET}. Reports then say so."
            )
            raise Refusal("sealing_unavailable", message) from None
        if hidden:
            seal.environment = {**seal.environment, "TMPDIR": str(own[-1])}
        yield seal


def sealed_environment(environment: Mapping[str, str], rules: NetworkRules, seal: Seal) -> dict[str, str]:
    # Behind a proxy, every host would look like the proxy.
    kept = {
        name: value
        for name, value in environment.items()
        if name.lower() not in _PROXIES or _is_allowed(value, rules)
    }
    return {**kept, **_NO_TELEMETRY, **seal.environment}


def _is_allowed(proxy: str, rules: NetworkRules) -> bool:
    with suppress(InvalidURL):
        url = URL(proxy if "//" in proxy else f"http://{proxy}")
        return rules.allows([url.host], url.port or 80)
    return False
