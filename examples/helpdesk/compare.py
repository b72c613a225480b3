"""The whole example: imports the traces, replays them against the original and the fixed agent, and compares.

It runs the commands that README.md lists, and prints each one.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from add_checks import add_checks

HERE = Path(__file__).resolve().parent
TRACES = files("replayproof") / "demo" / "helpdesk.otlp.jsonl.gz"
# Without these, Replayproof calls no model of its own and reaches no portal.
OUTSIDE = ("OPENAI_", "OPENROUTER_", "REPLAYPROOF_")
# `replayproof run` exits 1 when a test fails and 3 when one has no verdict. Both are expected here.
FINISHED = (0, 1, 3)


def replayproof(words: list[str], folder: Path, live: bool) -> None:
    print(f"\n$ replayproof {shlex.join(words)}\n", flush=True)
    environment = {name: value for name, value in os.environ.items() if live or not name.startswith(OUTSIDE)}
    command = [sys.executable, "-Pc", "from replayproof.main import main; main()", *words]
    with subprocess.Popen(command, cwd=folder, env=environment) as process:
        try:
            process.wait()
        except KeyboardInterrupt:
            # It got the same Ctrl-C, and is saving the trials that finished.
            process.wait()
            raise SystemExit(130) from None
    if process.returncode not in (FINISHED if words[0] == "run" else (0,)):
        raise SystemExit(process.returncode)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to both runs, such as --trials 1.", allow_abbrev=False
    )
    parser.add_argument("--folder", type=Path, default=Path(".replayproof/example"), help="where to work")
    parser.add_argument("--live", action="store_true", help="ask a real model, with OPENAI_API_KEY")
    given, options = parser.parse_known_args()
    if not find_spec("agents"):
        parser.error("the agent needs the OpenAI Agents SDK. Install it: pip install openai-agents")
    if given.live and not os.environ.get("OPENAI_API_KEY"):
        parser.error("--live needs OPENAI_API_KEY. Set it, or leave --live out to use recorded answers.")
    folder = given.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "replayproof.yaml").exists():
        shutil.copyfile(HERE / "replayproof.yaml", folder / "replayproof.yaml")

    replayproof(["import", "--offline", str(TRACES)], folder, given.live)
    print(f"\nAdded {add_checks(folder)} checks from checks.yaml.")
    agent = [sys.executable, str(HERE / "agent.py")]
    modes = ["live", "--no-skip-judged"] if given.live else ["recorded", "--skip-judged"]
    options = ["--model-answers", *modes, *options]
    for form, step in (([], "--save-baseline"), (["--fixed"], "--compare")):
        replayproof(["run", "--agent", shlex.join(agent + form), step, *options], folder, given.live)
    print(f"\nThose paths are in {folder}")


if __name__ == "__main__":
    main()
