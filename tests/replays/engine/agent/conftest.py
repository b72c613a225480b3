import json
import os
import sys
import textwrap
import threading
import venv
from itertools import count

import pytest

from replays.engine.agent.launcher import open_launcher
from replays.engine.agent.supervisor import ExitHandlers


class Started:
    def __init__(self, launcher, output, environment):
        self.output, self.exited = output, threading.Event()
        self.process = launcher.start(environment, output, ExitHandlers(self.exited.set), None)

    def wait(self):
        assert self.exited.wait(60)
        return self

    @property
    def code(self):
        return self.wait().process.exit_code

    @property
    def text(self):
        self.wait()
        return self.output.read_text() if self.output.exists() else ""

    @property
    def said(self):
        """The JSON on its last line."""
        assert self.code == 0, self.text
        return json.loads(self.text.splitlines()[-1])


class AgentFolder:
    """An agent's folder, with a place for installed libraries that the agent's Python treats as such."""

    def __init__(self, root):
        self.root, self.folder = root, root / "agent"
        self.folder.mkdir()
        self.python, self.launchers, self.numbers = sys.executable, [], count()

    def write(self, name, source, folder=None):
        path = (folder or self.folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(source))

    def install(self, name, source):
        home = self.root / "venv"
        if not home.exists():
            venv.create(home, symlinks=True)
            self.python = str(home / "bin" / "python")
        self.write(name, source, next(home.glob("lib/python*/site-packages")))

    def open(self, source=None, *, warm, words=("agent.py",), **shared):
        if source:
            self.write("agent.py", source)
        environment = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", **shared}
        launcher = open_launcher([self.python, *words], self.folder, warm=warm, environment=environment)
        self.launchers.append(launcher)
        return launcher

    def start(self, output=None, **environment):
        return Started(self.launchers[-1], output or self.root / f"output-{next(self.numbers)}", environment)


@pytest.fixture
def agent_folder(tmp_path):
    agent_folder = AgentFolder(tmp_path)
    yield agent_folder
    for launcher in agent_folder.launchers:
        launcher.close()
