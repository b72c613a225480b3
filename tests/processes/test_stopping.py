"""However it is stopped, nothing is left running."""

import os
import shutil
import signal
import sys
from functools import partial

import pytest

from tests.portal.traces.expectations import ROOT
from tests.processes.live_processes import cluster, processes
from tests.support.needs import need
from tests.support.portal import eventually


def press_ctrl_c(portal):
    os.killpg(portal.process.pid, signal.SIGINT)
    portal.process.wait(60)
    eventually(lambda: not processes(portal), seconds=10)
    assert "Traceback" not in portal.log


def test_ctrl_c_stops_make_demo(migrated_command):
    command = migrated_command
    make = need(shutil.which("make"), "make")
    (command.folder / ".venv").symlink_to(sys.prefix)
    arguments = "--file", ROOT / "Makefile", "--assume-old", ".venv/.example", "demo", "PORT=0"
    command.launch(make, *arguments).wait_for("Ctrl-C stops")
    assert cluster(command)
    press_ctrl_c(command)


SLOW_ANNOUNCER = """
import time
from replayproof.server.bootstrap import start_django
from replayproof.server.web import WebServer
start_django()
web = WebServer("127.0.0.1", 0)

def announce():
    print("Begun", flush=True)
    web.stopping.wait()
    time.sleep(1)
    print("Finished", flush=True)

web.run(announce)
"""


def test_ctrl_c_lets_the_announcer_finish_its_step(command):
    command.launch(sys.executable, "-Pc", SLOW_ANNOUNCER).wait_for("Begun")
    press_ctrl_c(command)
    assert "Finished" in command.log


@pytest.mark.parametrize("moment", ["while it migrates", "while the workers start"])
def test_ctrl_c_during_start_up(command, request, moment):
    if moment == "while the workers start":
        request.getfixturevalue("migrated_command")
    command.launch(command.command, "demo", "--port", "0")
    migrating = (command.folder / "home" / "migrate.lock").exists
    eventually(migrating if moment == "while it migrates" else partial(cluster, command))
    press_ctrl_c(command)
    assert command.json("admin", "create-project", "next")["created"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL], ids=lambda stop: stop.name)
def test_the_workers_end_with_the_server(migrated_command, stop):
    command = migrated_command.start()
    eventually(lambda: len(cluster(command)) > 3)
    command.process.send_signal(stop)
    assert command.process.wait(60) == (0 if stop == signal.SIGTERM else -stop)
    eventually(lambda: not processes(command))
