"""What a portal's agent cannot read."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.replays.executions.replayer import DECLINES, entry

pytestmark = [pytest.mark.slow, pytest.mark.django_db(transaction=True)]

READS = """
import tempfile
def reply(messages):
    tempfile.TemporaryFile().close()
    found = {name: tried(lambda: bool(open(path, "rb").read(1))) for name, path in PATHS.items()}
    found["written"] = tried(lambda: open(PATHS["key"], "a").write("x"))
    json.dump(found, open("found.json", "w"))
    return "No"
chat(reply)
"""


@pytest.fixture
def home(settings, tmp_path_factory):
    settings.HOME = tmp_path_factory.mktemp("home")
    (settings.HOME / "secret_key").write_text("secret")
    return settings.HOME


@pytest.mark.parametrize("warm", [False, True])
def test_an_agent_reads_its_own_files_and_not_the_portals_or_another_processs(replayer, home, warm):
    Path("link").symlink_to(home / "secret_key")
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        paths = {
            "own": "shop.py",
            "key": str(home / "secret_key"),
            "link": "link",
            "agents": str(replayer.file),
            "worker": f"/proc/{os.getpid()}/environ",
            "through the worker": f"/proc/{os.getpid()}/root{home}/secret_key",
            "other": f"/proc/{other.pid}/environ",
        }
        replayer.upload().register(entry(f"PATHS = {paths}\n{READS}", agent={"warm": warm}))
        (result,) = replayer.play()["results"]
        other.communicate(b"\n")
    assert (result["valid"], result["sealed"], result["crash"]) == (True, True, None)
    found = json.loads(Path("found.json").read_text())
    assert found.pop("own") is True
    assert {name for name, outcome in found.items() if "Permission denied" not in str(outcome)} == set()


def test_an_agents_folder_may_be_inside_the_data_folder_but_not_be_it(replayer, home):
    inside = entry(DECLINES) | {"folder": str(home / "agent")}
    (home / "agent").mkdir()
    Path("shop.py").rename(home / "agent/shop.py")
    assert replayer.upload().register(inside).play()["results"][0]["crash"] is None
    stopped = replayer.register(inside | {"folder": str(home)}).play()["stopped"]
    assert stopped["code"] == "agent_folder_hidden"


def test_only_the_operators_file_unseals_an_agent(replayer, home):
    paths = {"key": str(home / "secret_key")}
    replayer.upload().register(entry(f"PATHS = {paths}\n{READS}", run={"unsealed": True}))
    assert replayer.play()["results"][0]["sealed"] is False
    assert json.loads(Path("found.json").read_text())["key"] is True
