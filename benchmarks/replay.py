"""What a replay adds to an agent's own cost: to a trial, to a tool call, by sealing, and warm against cold.

The two sides of each ratio take turns, so that other work on the machine slows both alike.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path
from statistics import median

from replays.engine.scenes.folders import scene_folders
from replays.engine.settings import AgentSettings, NetworkSettings, ReplayOptions, ReplaySettings
from replays.engine.spending import Spending
from replays.engine.trial_server.log import TrialLog
from replays.engine.trials.context import open_replay_context
from replays.engine.trials.loaded_scenes import LoadedScene, SceneLoader
from replays.engine.trials.replay_folder import ReplayFolder
from replays.engine.trials.trial import run_trial

ROOT = Path(__file__).resolve().parent.parent
COMMAND = Path(sys.executable).with_name("replayproof")
EXAMPLE = shlex.join([sys.executable, str(ROOT / "examples/helpdesk/agent.py")])
# No model is called, whatever keys are set.
ENVIRONMENT = {
    k: v for k, v in os.environ.items() if not k.startswith(("OPENAI_", "OPENROUTER_", "REPLAYPROOF_"))
}

# A trial is invalid unless the agent has wrapped every tool that the scene lists as a write.
WRAP_WRITES = """
from replayproof_sdk import chat, in_test, tool
for name in ("add_emoji_reaction", "create_support_ticket", "mark_resolved", "trigger_password_reset"):
    tool(lambda: None, name=name)
"""
TRIVIAL = f"""{WRAP_WRITES}
if in_test():
    chat(lambda messages: "ok")
"""
CALLING = (
    WRAP_WRITES
    + """
import http.client, json, sys, time

@tool
def check_system_status(system_name):
    raise SystemExit("The real body ran.")

kept = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]))
def bare():
    kept.request("POST", "/", b'{"tool": "check_system_status", "arguments": {"system_name": "jira"}}')
    kept.getresponse().read()

def reply(messages):
    with open("calls.jsonl", "a") as file:
        for _ in range(200):
            times = []
            for call in (bare, lambda: check_system_status("jira")):
                started = time.perf_counter()
                call()
                times.append(time.perf_counter() - started)
            print(json.dumps(times), file=file)
    return "ok"

chat(reply)
"""
)


class Bare(BaseHTTPRequestHandler):
    """Keeps the connection and answers in one write, which is http.server at its fastest."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}")


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_turns(rounds: int, *sides: Callable[[], object]) -> list[float]:
    """Each side's median time."""
    times = [[timed(side) for side in sides] for _ in range(rounds)]
    return [median(column) for column in zip(*times, strict=True)]


def report(
    label: str, seconds: float, against: str, other: float, goal: str, met: Callable[[float], bool]
) -> None:
    ratio = seconds / other
    print(
        f"{label}: {seconds * 1000:,.3f} ms, {against}: {other * 1000:,.3f} ms. Ratio {ratio:.2f}, "
        f"goal {goal}: {'met' if met(ratio) else 'MISSED'}. Load average {os.getloadavg()[0]:.1f}",
        flush=True,
    )


def scene(root: Path, name: str) -> LoadedScene:
    return SceneLoader(root).read(
        next(folder for folder in scene_folders(root) if folder.name.startswith(name))
    )


@contextmanager
def trials_of(
    root: Path, loaded: LoadedScene, command: str, warm: bool = False, unsealed: bool = False
) -> Iterator[Callable[[], None]]:
    """Each call is a whole trial: its server, the conversation, the verdict and its files."""
    agent = AgentSettings(command=command, warm=warm)
    options = ReplayOptions(model_answers="recorded", unsealed=unsealed)
    folder, numbers = ReplayFolder(root), count(1)
    # The bare request goes to a server on loopback.
    settings = ReplaySettings(agent=agent, run=options, network=NetworkSettings(allow=["localhost"]))
    spending = Spending(None, None, {})
    with open_replay_context(settings, root, ENVIRONMENT, None, spending) as context:

        def trial() -> None:
            log, number = TrialLog(), next(numbers)
            result = run_trial(context, loaded, number, log, folder.agent_output(loaded.name, number))
            folder.save_trial(result, log.events)
            if not result.valid or result.crash or result.turns != len(loaded.messages):
                raise SystemExit(f"The trial did not finish: {result.fault or result.crash}")

        yield trial


def trivial_trial(root: Path) -> None:
    (root / "trivial.py").write_text(TRIVIAL)
    loaded = scene(root, "richard")

    def starts(*words: str) -> Callable[[], object]:
        command = [sys.executable, *words]
        return lambda: subprocess.run(command, cwd=root, env=ENVIRONMENT, check=True)

    with trials_of(root, loaded, shlex.join([sys.executable, "trivial.py"])) as trial:
        whole, *bare = in_turns(100, trial, starts("trivial.py"), starts("-c", "pass"))
    for name, seconds in zip(("the same script outside a test", "python -c pass"), bare, strict=True):
        against = f"one start of {name}"
        report("A trivial trial", whole, against, seconds, "at most 1.5", lambda ratio: ratio <= 1.5)


def sealing(root: Path) -> None:
    (root / "trivial.py").write_text(TRIVIAL)
    loaded, trivial = scene(root, "richard"), shlex.join([sys.executable, "trivial.py"])
    for label, command, warm in (
        ("A trivial trial", trivial, False),
        ("A warm trial of the example", EXAMPLE, True),
    ):
        with (
            trials_of(root, loaded, command, warm) as sealed,
            trials_of(root, loaded, command, warm, unsealed=True) as unsealed,
        ):
            with_seal, without = (seconds * 1000 for seconds in in_turns(50, sealed, unsealed))
        outcome = "met" if with_seal - without <= 50 else "MISSED"
        print(f"{label}: {with_seal:,.1f} ms sealed, {without:,.1f} ms unsealed. Goal of 50 ms: {outcome}")


def wrapped_call(root: Path) -> None:
    (root / "calling.py").write_text(CALLING)
    with ThreadingHTTPServer(("127.0.0.1", 0), Bare) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = shlex.join([sys.executable, "calling.py", str(server.server_port)])
        with trials_of(root, scene(root, "jira-down"), command) as trial:
            for _ in range(10):
                trial()
        server.shutdown()
    times = map(json.loads, (root / "calls.jsonl").read_text().splitlines())
    bare, wrapped = map(median, zip(*times, strict=True))
    report("A wrapped call", wrapped, "a bare request", bare, "at most 3", lambda ratio: ratio <= 3)


def warm_trial(root: Path) -> None:
    loaded = scene(root, "richard")
    with trials_of(root, loaded, EXAMPLE) as cold, trials_of(root, loaded, EXAMPLE, warm=True) as warm:
        print(f"The first warm trial, which learns and preloads the imports: {timed(warm):.1f} s")
        slow, fast = in_turns(7, cold, warm)
    report("A cold trial of the example", slow, "a warm one", fast, "at least 5", lambda ratio: ratio >= 5)


def warm_run(root: Path) -> None:
    def run(mode: str) -> Callable[[], None]:
        def command() -> None:
            words = [COMMAND, "run", "--agent", EXAMPLE, "--model-answers", "recorded", mode, "--json"]
            words.append("--skip-judged")
            done = subprocess.run(words, cwd=root, env=ENVIRONMENT, stdout=subprocess.PIPE)
            files = (root / json.loads(done.stdout)["folder"]).glob("*/trial-*/result.json")
            results = [json.loads(file.read_bytes()) for file in files]
            if sum(result["valid"] and not result["crash"] for result in results) != 48:
                raise SystemExit(f"Not all 48 trials finished with {mode}.")

        return command

    before, slow, after = map(timed, (run("--warm"), run("--cold"), run("--warm")))
    fast = (before + after) / 2
    report("The example's 48 trials, cold", slow, "warm", fast, "at least 5", lambda ratio: ratio >= 5)


PARTS = {"trial": trivial_trial, "seal": sealing, "call": wrapped_call, "warm": warm_trial, "run": warm_run}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="repeatable; `run` takes minutes")
    chosen = parser.parse_args().only or PARTS
    with tempfile.TemporaryDirectory() as scratch:
        words = [COMMAND, "import", "--offline", ROOT / "replayproof/demo/helpdesk.otlp.jsonl.gz"]
        subprocess.run(words, cwd=scratch, env=ENVIRONMENT, check=True, capture_output=True)
        add_checks = [sys.executable, ROOT / "examples/helpdesk/add_checks.py"]
        subprocess.run(add_checks, cwd=scratch, check=True, capture_output=True)
        for name in chosen:
            PARTS[name](Path(scratch))


if __name__ == "__main__":
    main()
