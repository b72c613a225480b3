"""tau-bench's 200 airline transcripts, through the command and a minimal tool-calling loop."""

import gzip
import json
import shlex
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.replays.engine.importer.conftest import here  # noqa: F401
from tests.replays.engine.trials.agents import settings, trials

TAU_BENCH = Path(__file__).parents[5] / "shared/data/tau-bench/gpt-4o-airline.json.gz"


@pytest.mark.slow
@pytest.mark.skipif(not TAU_BENCH.exists(), reason="The shared data is not here.")
def test_every_call_is_replayed_and_no_trial_diverges(here):  # noqa: F811
    messages = [said for each in json.loads(gzip.decompress(TAU_BENCH.read_bytes())) for said in each["traj"]]
    names = {call["function"]["name"] for said in messages for call in said.get("tool_calls") or ()}
    Path("agent.json").write_text(json.dumps({"prompt": messages[0]["content"], "tools": sorted(names)}))
    assert here.run("import", "--offline", TAU_BENCH, "--messages-key", "traj").code == 0
    command = shlex.join([sys.executable, str(Path(__file__).with_name("tool_loop.py"))])
    settings(agent={"command": command, "input": "persistent"})

    done = here.run("run", "--model-answers", "recorded", "--trials", 1, "--json")

    assert done.code != 2, done
    results = trials(json.loads(done.out))
    assert [trial for trial in results if not trial.valid or trial.crash or trial.divergence] == []
    assert sum((Counter(trial.answers) for trial in results), Counter()) == {"replayed": 1164}
    assert Counter(trial.ended for trial in results) == {"recording_ended": 200}
    assert sum(trial.model_calls["recorded"] for trial in results) == sum(
        said["role"] == "assistant" for said in messages
    )
