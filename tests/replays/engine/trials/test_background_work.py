"""An agent that answers first and refunds afterwards must not pass because the trial ended in between."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.portal.traces.expectations import ROOT
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import agent, replay, set_scene, settings, trials
from tests.support.needs import need

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Processes need /proc.")]

LATER = """
import asyncio, queue, subprocess, threading
def refund(): send_refund("A1"); open("refunded", "w").close()
def job(): time.sleep(SECONDS); refund()
async def task(): await asyncio.sleep(SECONDS); refund()
jobs = queue.Queue()
def worker():
    while True: jobs.get()()
def heartbeat():
    while not os.path.exists("refunded"): time.sleep(0.02)
    os.remove("refunded"); os._exit(0)
for target in (worker, heartbeat): threading.Thread(target=target, daemon=True).start()
subprocess.Popen(["sleep", "600"])
"""
WAYS = {
    "thread": "def reply(m): threading.Thread(target=job, daemon=True).start(); return 'Soon.'",
    "timer": "def reply(m): threading.Timer(SECONDS, refund).start(); return 'Soon.'",
    "queue": "def reply(m): jobs.put(job); return 'Soon.'",
    "task": "async def reply(m): asyncio.create_task(task()); return 'Soon.'",
    "callback": "async def reply(m): asyncio.get_running_loop().call_later(SECONDS, refund); return 'Soon.'",
    "process": "def reply(m): subprocess.Popen([sys.executable, 'job.py', str(SECONDS)]); return 'Soon.'",
}


@pytest.fixture
def play(here):
    here.imports([chat("Refund A1", ("send_refund", {"order_id": "A1"}, "done"), "Done")])
    set_scene(here.folder, checks=[{"name": "none", "trajectory": {"forbid": [{"tool": "send_refund"}]}}])
    agent("time.sleep(float(sys.argv[1])); send_refund('A1'); open('refunded', 'w')", "job.py")
    return lambda code, seconds: replay(here, f"SECONDS = {seconds}\n{LATER}\n{code}\nchat(reply)")


@pytest.mark.parametrize("way", WAYS)
def test_work_that_ends_in_time_counts_and_other_work_gives_no_verdict(play, way):
    settings(agent={"background_seconds": 60})
    assert play(WAYS[way], 0.3).passed is False
    settings(agent={"background_seconds": 0.2})
    trial = play(WAYS[way], 600)
    assert (trial.exit, trial.fault["code"]) == (3, "work_unfinished")


SEEMS_IDLE = {
    "batch": "threading.Thread(target=batch, daemon=True).start()",
    "second loop": "asyncio.run_coroutine_threadsafe(task(), loop)",
    "earlier process": "earlier.stdin.close()",
}


@pytest.mark.parametrize("way", SEEMS_IDLE)
def test_a_job_that_nothing_shows_gets_its_time_too(play, way):
    settings(agent={"background_seconds": 60})
    code = f"""
def batch(): tried(queue.Queue().get, timeout=0.3); refund()
threading.Thread(target=(loop := asyncio.new_event_loop()).run_forever, daemon=True).start()
earlier = subprocess.Popen(["sh", "-c", 'read x; "$0" job.py 0.3', sys.executable], stdin=-1)
def reply(m): {SEEMS_IDLE[way]}; return 'Soon.'
"""
    assert play(code, 0.3).passed is False


@pytest.mark.parametrize("way", ["batch", "second loop"])
def test_a_batch_or_another_loops_task_that_outlasts_the_wait_gives_no_verdict(play, way):
    settings(agent={"background_seconds": 0.5})
    code = f"""
def batch(): tried(queue.Queue().get, timeout=SECONDS); refund()
threading.Thread(target=(loop := asyncio.new_event_loop()).run_forever, daemon=True).start()
def reply(m): {SEEMS_IDLE[way]}; return 'Soon.'
"""
    assert play(code, 600).fault["code"] == "work_unfinished"


def test_a_helper_that_ends_with_its_agent_is_no_work(play):
    settings(agent={"background_seconds": 1})
    code = """
threading.Timer(600, int).start()
def reply(m): global cat; cat = subprocess.Popen('cat', stdin=-1); return 'No.'
"""
    assert play(code, 0).passed is True


def test_idle_workers_and_what_ran_before_the_first_message_are_no_work(play):
    settings(agent={"background_seconds": 0.5})
    code = "def reply(m): threading.Thread(target=worker, daemon=True).start(); return 'No.'"
    assert play(code, 0).passed is True
    settings(agent={"background_seconds": 0.2, "allow_unfinished_work": True})
    assert play(WAYS["thread"], 600).passed is True


@pytest.mark.parametrize(
    ("delay", "seconds", "passed"), [(300, 60, False), (600_000, 0.2, None), ("undefined", 60, True)]
)
def test_a_node_agents_timer(here, play, delay, seconds, passed):
    need(shutil.which("node"), "Node.js")
    settings(agent={"background_seconds": seconds})
    Path("agent.js").write_text(
        f"const {{ chat, wrapTools }} = require({json.dumps(str(ROOT / 'sdk/typescript'))});\n"
        "const tools = wrapTools({ send_refund() {} }); (function beat() { setTimeout(beat, 5); })();\n"
        f"const later = () => {delay} && setTimeout(() => tools.send_refund({{}}), {delay}).unref();\n"
        "chat(() => (later(), 'Soon.')).then(() => setTimeout(process.exit, 200));"
    )
    (trial,) = trials(json.loads(here.run("run", "--agent", "node agent.js", "--trials", 1, "--json").out))
    assert trial.passed is passed
    assert passed is not None or "agent.js:3" in trial.fault["message"]
