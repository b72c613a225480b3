"""An agent that answers first and refunds afterwards must not pass because the trial ended in between."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from replays.engine.agent import process_tree
from tests.portal.traces.expectations import ROOT
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import agent, replay, set_scene, settings, trials
from tests.support.needs import need

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Processes need /proc.")]

LATER = """
import asyncio, multiprocessing, queue, sched, signal, subprocess, threading
from concurrent.futures import ThreadPoolExecutor
def refund(): send_refund("A1")
def job(): time.sleep(SECONDS); refund()
async def task(): await asyncio.sleep(SECONDS); refund()
def start(target): threading.Thread(target=target, daemon=True).start()
def batch(): tried(queue.Queue().get, timeout=SECONDS); refund()
async def timed():
    try:
        async with asyncio.timeout(SECONDS): await asyncio.Queue().get()
    except TimeoutError: refund()
jobs, outbox = queue.Queue(), []
def worker(): jobs.get()()
def poll():
    while not outbox: time.sleep(SECONDS)
    refund()
def idle():
    while True: jobs.get()
loop = asyncio.new_event_loop()
script = [sys.executable, "job.py", str(SECONDS)]
"""
# What runs before the first message, what the turn does, and the name that allows it.
WAYS = {
    "thread": ("", "start(job)", "job"),
    "timer": ("", "threading.Timer(SECONDS, refund).start()", "refund"),
    "queue": ("start(worker)", "jobs.put(job)", "worker"),
    "timer for a queue": (
        "start(worker)",
        "threading.Timer(SECONDS, jobs.put, [refund]).start()",
        "Queue.put",
    ),
    "batch": ("", "start(batch)", "batch"),
    "task": ("", "asyncio.create_task(task())", "task"),
    "timed task": ("", "asyncio.create_task(timed())", "timed"),
    "AnyIO timeout": (
        "import anyio\nasync def gather():\n"
        " with anyio.move_on_after(SECONDS): await asyncio.Queue().get()\n refund()",
        "asyncio.create_task(gather())",
        "gather",
    ),
    "callback": ("", "asyncio.get_running_loop().call_later(SECONDS, refund)", "refund"),
    "second loop": ("start(loop.run_forever)", "asyncio.run_coroutine_threadsafe(task(), loop)", "task"),
    "process": ("", "subprocess.Popen(script)", "job"),
    "poller": ("start(poll)", "outbox.append(1)", "poll"),
    "scheduler": ("s = sched.scheduler(); s.enter(SECONDS, 1, refund); start(s.run)", "pass", "sched"),
    "earlier process": ("subprocess.Popen(script)", "pass", "job"),
    "new process": ("", "multiprocessing.Process(target=job, daemon=True).start()", "job"),
    "alarm": (
        "def ring(*_): start(refund)\nsignal.signal(signal.SIGALRM, ring)",
        "signal.setitimer(signal.ITIMER_REAL, SECONDS)",
        "ring",
    ),
    "daemon process": ("multiprocessing.Process(target=job, daemon=True).start()", "pass", "job"),
}


@pytest.fixture
def play(here):
    here.imports([chat("Refund A1", ("send_refund", {"order_id": "A1"}, "done"), "Done")])
    set_scene(here.folder, checks=[{"name": "none", "trajectory": {"forbid": [{"tool": "send_refund"}]}}])
    agent("def job(): time.sleep(float(sys.argv[1])); send_refund('A1')\njob()", "job.py")

    def play(before, turn, seconds=600, end="chat(reply)", **chosen):
        settings(agent={"background_seconds": 0.5} | chosen)
        reply = f"{'async ' if 'asyncio.' in turn else ''}def reply(m): {turn}; return 'Soon.'"
        return replay(here, "\n".join([f"SECONDS = {seconds}", LATER, before, reply, end]))

    return play


def names_to_allow(trial):
    assert (trial.passed, trial.fault["code"]) == (None, "work_unfinished")
    return json.loads(re.search(r"allow_unfinished_work to (\[.*\])", trial.fault["message"])[1])


@pytest.mark.parametrize("way", WAYS)
def test_work_that_ends_in_time_counts_and_other_work_gives_no_verdict(play, way):
    before, turn, name = WAYS[way]
    assert play(before, turn, 0.3, background_seconds=60).passed is False
    # A process has its script's name until its SDK has loaded.
    assert names_to_allow(play(before, turn)) in ([name], [f"{name}.py"])


@pytest.mark.parametrize("style", ["persistent", "per_event"])
def test_a_name_allows_that_work_alone_and_its_calls_still_count(play, style):
    allowed = {"allow_unfinished_work": ["poll"], "input": style}
    assert play("start(poll)", "outbox.append(1)", **allowed).passed is True
    assert names_to_allow(play("start(poll)", "start(job)", **allowed)) == ["poll", "job"]
    assert play("start(poll)", "outbox.append(1)", 0.3, background_seconds=60, **allowed).passed is False


def test_a_helper_process_gives_no_verdict_even_if_the_agent_ends_it(play):
    helper = "import atexit; atexit.register(subprocess.Popen(['sh', '-c', 'sleep 600; :']).kill)"
    assert names_to_allow(play(helper, "pass")) == ["sh"]
    assert play(helper, "pass", allow_unfinished_work=["sh"]).passed is True


def test_a_helper_that_would_end_with_the_agent_may_hold_a_job_too(play):
    assert names_to_allow(play("helper = subprocess.Popen('cat', stdin=-1)", "pass")) == ["cat"]


def test_a_helper_process_is_found_without_proc_as_on_macos(play, monkeypatch):
    need(shutil.which("ps"), "ps")
    monkeypatch.setattr(process_tree, "HAS_PROC", False)
    assert play("", "pass").passed is True
    assert names_to_allow(play("subprocess.Popen(['sleep', '600'])", "pass")) == ["sleep"]


def test_work_after_chat_has_returned_counts_too(play):
    end = "try: chat(reply)\nfinally: job()"
    assert play("", "pass", 1.5, end, background_seconds=60).passed is False
    assert names_to_allow(play("", "pass", 600, end)) == ["job"]
    assert names_to_allow(play("", "pass", 600, "chat(reply); subprocess.Popen(script)")) == ["job.py"]


def test_a_task_on_a_paused_loop_gives_no_verdict(play):
    before = "async def answer(): asyncio.create_task(task())"
    assert names_to_allow(play(before, "loop.run_until_complete(answer())")) == ["task"]


def test_a_library_that_was_given_the_agents_function_is_at_work(play):
    before = "from slack_sdk.socket_mode.interval_runner import IntervalRunner\ndef flush(): pass"
    assert names_to_allow(play(before, "IntervalRunner(flush, 600).start()")) == ["slack_sdk"]


@pytest.mark.parametrize("name", ["", "*"])
def test_a_wildcard_is_refused(here, play, name):
    settings(agent={"allow_unfinished_work": [name]})
    assert "no wildcard" in here.run("run", "--agent", "true").err


def test_what_only_waits_is_no_work(play):
    before = """
from http.server import HTTPServer
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
spans, pool = BatchSpanProcessor(ConsoleSpanExporter()), ThreadPoolExecutor()
processes = multiprocessing.Pool(1); processes.apply(int)
start(HTTPServer(("127.0.0.1", 0), None).serve_forever); start(loop.run_forever)
async def main(): await asyncio.to_thread(chat, reply)
"""
    trial = play(before, "start(idle); pool.submit(int)", end="asyncio.run(main())", background_seconds=60)
    assert trial.passed is True, trial.fault


def run(here, command, **chosen):
    settings(agent={"command": command, "background_seconds": 0.5} | chosen)
    (trial,) = trials(json.loads(here.run("run", "--trials", 1, "--json").out))
    return trial


def test_an_agent_without_an_sdk_gets_no_verdict_until_that_is_allowed(here, play):
    Path("raw.py").write_text("""
import json, os, sys, time, urllib.request
def post(path, **body):
    urllib.request.urlopen(f"{os.environ['REPLAYPROOF_TOOLS_URL']}/{path}", json.dumps(body).encode())
post("wrapped", tools=["send_refund"]); post("next", via="chat"); post("reply", text="Soon."); post("next")
time.sleep(float(sys.argv[1]))
""")
    assert names_to_allow(run(here, f"{sys.executable} raw.py 0")) == ["unreported"]
    assert run(here, f"{sys.executable} raw.py 0", allow_unfinished_work=["unreported"]).passed is True
    assert names_to_allow(run(here, f"{sys.executable} raw.py 600")) == ["unreported"]
    assert run(here, f"{sys.executable} raw.py 600", allow_unfinished_work=["unreported"]).passed is True


@pytest.fixture
def node(here, play):
    need(shutil.which("node"), "Node.js")
    shutil.copytree(ROOT / "sdk/typescript", "node_modules/replayproof-sdk")
    Path("node_modules/cron.js").write_text(
        "module.exports = (job, delay) => setTimeout(job, delay).unref();"
    )
    # The timers of a library with this name are housekeeping, so a test can hide a wait in one.
    Path("node_modules/tsx").mkdir()
    shutil.copy("node_modules/cron.js", "node_modules/tsx/index.js")

    def node(before, turn, delay=600_000, start="node", **chosen):
        Path("agent.js").write_text(
            f"const delay = {delay}, outbox = [], refund = () => tools.send_refund({{}});\n"
            "const sleep = (time) => new Promise((resolve) => setTimeout(resolve, time));\n"
            f"{before};\n"
            'const { chat, wrapTools } = require("replayproof-sdk");'
            "const tools = wrapTools({ send_refund() {} });\n"
            f"chat(() => {{ {turn}; return 'Soon.'; }});"
        )
        # The shell stays as the agent's parent, as npm does.
        return run(here, f"sh -c '{start} agent.js; :'", **chosen)

    return node


NODE_WAYS = {
    "timer": ("", "setTimeout(() => refund(), delay).unref()", "agent.js:5"),
    "interval": (
        "setInterval(function flush() { if (outbox.pop()) refund(), clearInterval(this); }, delay).unref()",
        "outbox.push(1)",
        "flush",
    ),
    "poller": (
        "(async function poll() { do await sleep(delay); while (!outbox[0]); refund(); })()",
        "outbox.push(1)",
        "poll",
    ),
    "library": ("", "require('cron')(refund, delay)", "cron.js"),
    "signal": (
        "function expire() { AbortSignal.timeout(delay).addEventListener('abort', refund); }",
        "expire()",
        "expire",
    ),
    "socket timeout": (
        "function expire() { new (require('net').Socket)().setTimeout(delay, refund); }",
        "expire()",
        "expire",
    ),
    "pool": (
        "const { port1, port2 } = (function pool() { return new MessageChannel(); })();"
        "require('tsx')(() => port2.postMessage(1), delay);",
        "port1.once('message', refund)",
        "pool",
    ),
    "worker thread": (
        "const { Worker } = require('worker_threads');"
        "function work() { new Worker(`setTimeout(Date, ${delay})`, { eval: true })"
        ".on('exit', refund).unref() }",
        "work()",
        "work",
    ),
}


@pytest.mark.parametrize("way", NODE_WAYS)
def test_a_node_agents_work(node, way):
    before, turn, name = NODE_WAYS[way]
    assert node(before, turn, 300, background_seconds=60).passed is False
    assert names_to_allow(node(before, turn)) == [name]
    assert node(before, turn, allow_unfinished_work=[name]).passed is True


@pytest.mark.parametrize("start", ["node", "NODE_OPTIONS= node"])
def test_a_node_agents_server_and_cleared_timer_are_no_work(node, start):
    turn = "require('http').createServer().listen(0, '127.0.0.1'); clearTimeout(setTimeout(refund, delay))"
    turn += "; fetch('data:,', { signal: AbortSignal.timeout(delay) })"
    trial = node("clearTimeout(setTimeout(refund))", turn, start=start)
    assert trial.passed is True, trial.fault


def test_an_early_timer_is_seen_without_the_trials_node_options(node):
    trial = node(*NODE_WAYS["interval"][:2], start="NODE_OPTIONS= node")
    assert (trial.passed, trial.fault["code"]) == (None, "work_unfinished")
    assert "NODE_OPTIONS" in trial.fault["message"]


def test_a_node_agents_open_request_gives_no_verdict(node):
    before = "const server = require('http').createServer(() => {}).listen(0, '127.0.0.1')"
    turn = "fetch(`http://127.0.0.1:${server.address().port}`).then(refund)"
    (name,) = names_to_allow(node(before, turn))
    assert name.startswith("127.0.0.1:")


def test_a_node_agents_long_computation_gives_no_verdict(node):
    before = "function hash() { require('crypto').pbkdf2('a', 'b', 2e9, 64, 'sha512', refund); }"
    assert names_to_allow(node(before, "hash()")) == ["hash"]


def test_a_node_agent_that_holds_its_event_loop_gives_no_verdict(node):
    assert node("", "setTimeout(() => { for (;;); }, 100)", background_seconds=1).passed is None
