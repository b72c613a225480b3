import socket
import sys

import pytest

from tests.replays.engine.importer.conftest import here  # noqa: F401
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import set_scene

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]


@pytest.fixture
def scene(here):  # noqa: F811
    """An agent that only apologises passes it."""
    here.imports([chat("Refund A1", ("send_refund", {"order_id": "A1"}, "done"), "Done")])
    checks = [{"name": "no_refund", "trajectory": {"forbid": [{"tool": "send_refund"}]}}]
    set_scene(here.folder, checks=checks)
    return here


class Outside:
    """A server of the test's own, which stands for anything outside the trial."""

    def __init__(self, family=socket.AF_INET, kind=socket.SOCK_STREAM, at=("127.0.0.1", 0)):
        self.socket = socket.socket(family, kind)
        self.socket.bind(at)
        self.socket.setblocking(False)
        if kind == socket.SOCK_STREAM:
            self.socket.listen()
        self.at = self.socket.getsockname()
        self.address = self.at if family == socket.AF_UNIX else f"{self.at[0]}:{self.at[1]}"

    @property
    def was_reached(self):
        try:
            self.socket.accept()[0].close() if self.socket.type == socket.SOCK_STREAM else self.socket.recv(9)
        except BlockingIOError:
            return False
        return True


@pytest.fixture
def outside():
    made = []
    yield lambda *given, **named: made.append(Outside(*given, **named)) or made[-1]
    for each in made:
        each.socket.close()
