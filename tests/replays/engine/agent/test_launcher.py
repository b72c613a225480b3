"""What holds for an agent however it is started."""

import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from replays.engine.agent.supervisor import HEAD_BYTES, TAIL_BYTES

pytestmark = pytest.mark.parametrize("warm", [False, True], ids=["cold", "warm"])
needs_proc = pytest.mark.skipif(not Path("/proc/self/environ").exists(), reason="needs /proc")

# Each process holds the lifeline open, so its end of file says that all of them are gone.
FAMILY = """
    import os, signal, subprocess, sys, time
    line = os.open("../lifeline", os.O_WRONLY)
    subprocess.Popen(["sleep", "100"], pass_fds=[line])
    subprocess.Popen(["sleep", "100"], pass_fds=[line], start_new_session=True)
    ready, done = os.pipe()
    if not os.fork():
        os.setsid()
        if not os.fork():
            os.write(done, b"!")
            time.sleep(100)
        os._exit(0)
    os.wait()
    os.read(ready, 1)
    if os.environ.get("STUBBORN"):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.Popen(["sleep", "100"], pass_fds=[line], start_new_session=True, env={})
    os.write(line, b"!")
    if os.environ.get("HANG"):
        time.sleep(100)
"""


@pytest.fixture
def lifeline(tmp_path):
    os.mkfifo(tmp_path / "lifeline")
    descriptor = os.open(tmp_path / "lifeline", os.O_RDONLY | os.O_NONBLOCK)

    def read():
        assert select.select([descriptor], [], [], 20)[0], "a process is still there"
        return os.read(descriptor, 1)

    yield read
    os.close(descriptor)


def test_it_runs_as_python_would_run_it(agent_folder, warm):
    agent_folder.write("helper.py", "NAME = 'helper'")
    source = """
        import json, os, sys, helper
        print(json.dumps([
            __name__, __file__, sys.argv, sys.path, os.getcwd(), sys.stdin.read(), helper.NAME,
            os.getsid(0) == os.getpid(), os.environ["SHARED"], os.environ["OWN"], sys.flags.optimize,
            len(os.listdir("/dev/fd")),
        ]))
    """
    words = ["-O", "agent.py", "a b", "$HOME", "|"]
    agent_folder.open(source, warm=warm, words=words, SHARED="all", OWN="replaced")
    path = subprocess.check_output([sys.executable, "-Ic", "import sys; print(*sys.path)"], text=True).split()
    folder = str(agent_folder.folder)
    expected = ["__main__", f"{folder}/agent.py", words[1:], [folder, *path], folder, "", "helper"]
    for own in ("one", "two"):
        assert agent_folder.start(OWN=own).said == [*expected, True, "all", own, 1, 4]


def test_a_module_runs_as_main(agent_folder, warm):
    agent_folder.write("desk/__init__.py", "NAME = 'desk'")
    agent_folder.write("desk/__main__.py", "import sys; from . import NAME; print(NAME, __name__, *sys.argv)")
    agent_folder.open(warm=warm, words=["-m", "desk", "now"])
    assert agent_folder.start().text == f"desk __main__ {agent_folder.folder}/desk/__main__.py now\n"


@pytest.mark.parametrize(
    ("source", "code", "ending"),
    [
        ("raise SystemExit(7)", 7, ""),
        ("raise SystemExit('no key')", 1, "no key\n"),
        ("1 / 0", 1, "ZeroDivisionError: division by zero\n"),
        ("def (", 1, "SyntaxError: invalid syntax\n"),
        ("import os; print('last words'); os.kill(os.getpid(), 9)", -9, "last words\n"),
    ],
)
def test_the_exit_code_and_last_words_are_kept(agent_folder, warm, source, code, ending):
    agent_folder.open(source, warm=warm)
    started = agent_folder.start()
    assert started.code == code
    assert started.text.endswith(ending)
    assert "forkserver" not in started.text


def test_threads_exit_handlers_and_open_files_finish(agent_folder, warm):
    source = """
        import atexit, threading
        log = open("log", "w")
        atexit.register(log.write, "handler")
        threading.Thread(target=lambda: (threading.main_thread().join(), log.write("thread "))).start()
    """
    agent_folder.open(source, warm=warm)
    assert agent_folder.start().code == 0
    assert (agent_folder.folder / "log").read_text() == "thread handler"


def test_output_is_appended_up_to_a_cap_and_keeps_its_end(agent_folder, warm):
    agent_folder.open("import sys; print('first'); print('x' * 20_000_000); sys.exit('the cause')", warm=warm)
    output = agent_folder.root / "output"
    text = agent_folder.start(output).text
    assert text.startswith("first\nxxx") and text.endswith("xxx\nthe cause\n")
    assert f"left out {20_000_017 - HEAD_BYTES - TAIL_BYTES:,} bytes" in text
    again = agent_folder.start(output).text
    assert again.startswith(text) and again.count("the cause") == 2
    assert len(again) < HEAD_BYTES + 2 * TAIL_BYTES + 200


@needs_proc
def test_children_end_with_an_agent_that_exits(agent_folder, warm, lifeline):
    agent_folder.open(FAMILY, warm=warm)
    assert agent_folder.start().code == 0
    assert (lifeline(), lifeline()) == (b"!", b"")


@needs_proc
@pytest.mark.parametrize(("stubborn", "number"), [("", signal.SIGTERM), ("yes", signal.SIGKILL)])
def test_ending_a_hung_agent_ends_its_children(agent_folder, warm, lifeline, stubborn, number):
    agent_folder.open(FAMILY, warm=warm)
    process = agent_folder.start(HANG="yes", STUBBORN=stubborn).process
    assert (lifeline(), process.exit_code) == (b"!", None)
    process.end()
    process.end()
    assert (process.exit_code, lifeline()) == (-number, b"")


def test_ending_one_agent_spares_the_others_and_closing_does_not(agent_folder, warm):
    launcher = agent_folder.open("import time; time.sleep(100)", warm=warm)
    first, second = agent_folder.start(), agent_folder.start()
    first.process.end()
    assert second.process.exit_code is None
    launcher.close()
    assert second.process.exit_code == -signal.SIGTERM


@needs_proc
def test_no_agent_outlives_a_runner_that_is_killed(agent_folder, warm, lifeline):
    agent_folder.write("agent.py", FAMILY)
    runner = f"""
import os, pathlib, sys
from replays.engine.agent.launcher import open_launcher
from replays.engine.agent.supervisor import ExitHandlers
shared = {{"PATH": os.environ["PATH"], "HANG": "yes"}}
launcher = open_launcher([sys.executable, "agent.py"], pathlib.Path(), warm={warm}, environment=shared)
launcher.start({{}}, pathlib.Path("output"), ExitHandlers(), None)
print(flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    environment = {**os.environ, "TMPDIR": str(agent_folder.root)}
    with subprocess.Popen(
        [sys.executable, "-c", runner], cwd=agent_folder.folder, env=environment, **pipes
    ) as run:
        run.stdout.readline()
        assert lifeline() == b"!"
        run.kill()
    assert lifeline() == b""
