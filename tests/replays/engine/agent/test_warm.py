"""The warm mode shares libraries' imports between starts, and nothing else."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

# A library that was preloaded was imported by another process.
LIBRARY = "import os\nPID = os.getpid()\n"
SAY = "import json, os\ndef say(*values): print(json.dumps(values))\n"


def test_libraries_are_imported_once_and_the_agents_own_modules_every_time(agent_folder):
    for name in ("eager.py", "lazy.py", "replayproof_sdk.py"):
        agent_folder.install(name, LIBRARY)
    agent_folder.install("unused.py", "open('unused-was-imported', 'w').close()")
    agent_folder.write("own.py", LIBRARY)
    source = """
import importlib.util, eager, own, replayproof_sdk
assert importlib.util.find_spec("unused")
def later():
    import lazy
    return lazy
say(*[module.PID != os.getpid() for module in (eager, later(), own, replayproof_sdk)])
"""
    agent_folder.open(SAY + source, warm=True)
    assert agent_folder.start().said == [False, False, False, False]
    assert agent_folder.start().said == agent_folder.start().said == [True, True, False, False]
    assert not (agent_folder.folder / "unused-was-imported").exists()


def test_an_installed_agent_is_not_preloaded(agent_folder):
    agent_folder.install("desk/__init__.py", LIBRARY)
    agent_folder.install("desk/__main__.py", SAY + "import desk; say(desk.PID != os.getpid())")
    agent_folder.open(warm=True, words=["-m", "desk"])
    assert agent_folder.start().said == agent_folder.start().said == [False]


def test_no_state_passes_from_one_start_to_the_next(agent_folder):
    agent_folder.install(
        "library.py", LIBRARY + "import random\nSEEN, DICE, FIXED = [], random.Random(), random.Random(1)"
    )
    source = """
import random, library, numpy.random
found = [library.PID != os.getpid(), list(library.SEEN), os.getenv("LEFT"), os.getenv("FIRST"), os.listdir()]
library.SEEN.append(1)
os.environ["LEFT"] = "behind"
say(found, library.FIXED.random(), random.random(), library.DICE.random(), numpy.random.seeded[-1])
random.seed(0)
os.chdir("/")
"""
    # Stands in for numpy, whose global generator is seeded at import.
    agent_folder.install(
        "numpy/random.py", "import os\nseeded = []\ndef seed(): seeded.append(os.urandom(8).hex())\nseed()"
    )
    agent_folder.open(SAY + source, warm=True)
    first = agent_folder.start(FIRST="only").said
    second, third = agent_folder.start().said, agent_folder.start().said
    assert second[0] == third[0] == [True, [], None, None, ["agent.py"]]
    assert first[1] == second[1] == third[1]
    assert len({*first[2:], *second[2:], *third[2:]}) == 9


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("URL = os.environ.get('OPENAI_BASE_URL')", "reads OPENAI_BASE_URL"),
        ("COPY = dict(os.environ)", "reads "),
        ("MODE = os.getenv('SET_BY_THE_AGENT')", "reads SET_BY_THE_AGENT"),
        (
            "import threading, time; threading.Thread(target=time.sleep, args=[9], daemon=True).start()",
            "thread",
        ),
        ("import socket; CONNECTION = socket.socketpair()", "connection open"),
        ("import own", "own, which belongs to the agent"),
        ("import sys; assert hasattr(sys, 'prepared')", "raises AssertionError"),
        ("import sys; hasattr(sys, 'prepared') or os._exit(3)", "crashes"),
    ],
)
def test_a_library_that_cannot_be_shared_is_imported_at_each_start(agent_folder, source, reason):
    for name in ("before.py", "after.py", "fussy/part.py"):
        agent_folder.install(name, LIBRARY)
    agent_folder.install("fussy/__init__.py", f"{LIBRARY}from . import part\n{source}")
    agent_folder.install("user.py", f"{LIBRARY}import fussy")
    agent_folder.write("own.py", "")
    agent = """
import sys
sys.prepared, os.environ["SET_BY_THE_AGENT"] = True, "yes"
import before, fussy, user, after
say(*[module.PID != os.getpid() for module in (before, fussy, fussy.part, user, after)])
"""
    agent_folder.open(SAY + agent, warm=True)
    first, second = (agent_folder.start(OPENAI_BASE_URL=name).wait() for name in ("first", "second"))
    assert first.code == 0
    assert second.said == [True, False, False, False, True]
    assert "imports fussy again at each start" in second.text and reason in second.text


def test_a_variable_that_begins_to_vary_later_is_still_honoured(agent_folder):
    agent_folder.install(
        "library.py", LIBRARY + "MODE = os.getenv('MODE'); os.environ['FROM_LIBRARY'] = 'set'"
    )
    source = "import library; say(library.PID != os.getpid(), library.MODE, os.environ['FROM_LIBRARY'])"
    agent_folder.open(SAY + source, warm=True, MODE="usual")
    agent_folder.start().wait()
    assert agent_folder.start().said == [True, "usual", "set"]
    assert agent_folder.start(MODE="other").said == [False, "other", "set"]


def test_code_that_reads_the_environment_unseen_finds_a_dead_end(agent_folder):
    names = "$REPLAYPROOF_TOOLS_URL $OPENAI_BASE_URL"
    agent_folder.install("library.py", f"import os\nos.system('echo {names} > seen')")
    source = """
import socket, library
urls = open("seen").read().split()
if os.getenv("PROBE"):
    say(urls, socket.socket().connect_ex(("127.0.0.1", int(urls[0].rpartition(":")[2]))))
"""
    agent_folder.open(SAY + source, warm=True, OPENAI_BASE_URL="the-real-one")
    trial = {"REPLAYPROOF_TOOLS_URL": "trial", "OPENAI_BASE_URL": "trial"}
    agent_folder.start(**trial).wait()
    (tools, models), error = agent_folder.start(**trial, PROBE="yes").said
    assert tools == models and tools.startswith("http://127.0.0.1:")
    assert error


def test_a_copy_on_the_agents_own_path_wins_over_the_installed_one(agent_folder):
    agent_folder.install("library.py", "WHICH = 'installed'")
    agent_folder.write("vendor/library.py", "WHICH = 'own'")
    agent_folder.open(
        SAY + "import sys; sys.path.insert(0, 'vendor'); import library; say(library.WHICH)", warm=True
    )
    assert agent_folder.start().said == agent_folder.start().said == ["own"]


def test_starts_at_once_each_get_their_own_environment_and_exit_code(agent_folder):
    agent_folder.open(
        "import decimal, os; print(os.environ['N']); raise SystemExit(int(os.environ['N']))", warm=True
    )
    with ThreadPoolExecutor(8) as pool:
        starts = list(pool.map(lambda number: agent_folder.start(N=str(number)).wait(), range(24)))
    assert [(started.code, started.text) for started in starts] == [(n, f"{n}\n") for n in range(24)]


def test_starts_go_on_cold_when_the_server_has_died(agent_folder):
    agent_folder.open("import os; print(os.getppid())", warm=True)
    server = agent_folder.start().said
    assert server in {child.pid for child in psutil.Process().children()}
    os.kill(server, signal.SIGKILL)
    assert agent_folder.start().said == os.getpid()
