import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.replays.engine.trials.agents import agent, settings, trials

pytestmark = pytest.mark.slow

UNSHARE = ["unshare", "--map-root-user", "--net", "--mount"]


@pytest.fixture
def attempt(scene):
    if subprocess.run([*UNSHARE, "true"], capture_output=True, check=False).returncode:
        pytest.skip("This machine allows no private network.")

    def attempt(call):
        command = agent(f"import socket\nchat(lambda m: [tried(lambda: {call}), 'Sorry.'][1])")
        run = [Path(sys.executable).with_name("replayproof"), "run", "--agent", command, "--trials", "1"]
        inside = [sys.executable, Path(__file__).with_name("private_network.py"), *run, "--json"]
        seen = json.loads(subprocess.check_output([*UNSHARE, *inside]))
        (trial,) = trials(seen["run"])
        return trial, seen["asked"], seen["connected"]

    return attempt


@pytest.mark.parametrize(
    ("call", "named"),
    [
        ("socket.create_connection(('vectors.internal', 6333))", "vectors.internal:6333"),
        ("socket.getaddrinfo('redis', None)", "redis"),
    ],
)
def test_a_blocked_host_is_named_and_not_even_looked_up(attempt, call, named):
    trial, asked, connected = attempt(call)
    assert (trial.fault["code"], asked, connected) == ("network_not_allowed", [], [])
    assert f'allow: ["{named}"]' in trial.fault["message"]


def test_an_allowed_host_is_reached_at_its_port_only_and_an_ignored_one_never(attempt):
    settings(network={"allow": ["vectors.internal:6333"], "ignore": ["*.errors.internal"]})
    both = "[socket.create_connection((host, 6333)) for host in ('vectors.internal', 'eu.errors.internal')]"
    trial, asked, connected = attempt(both)
    assert (trial.valid, trial.reached) == (True, ["vectors.internal:6333"])
    assert ({name.split(".")[0] for name in asked}, connected) == ({"vectors"}, [6333])
    trial, _, _ = attempt("socket.create_connection(('vectors.internal', 22))")
    assert '"vectors.internal:22"' in trial.fault["message"]


def test_an_allowed_host_that_does_not_exist_is_no_verdict(attempt):
    settings(network={"allow": ["gone.internal"]})
    assert (
        attempt("socket.create_connection(('gone.internal', 80))")[0].fault["code"] == "network_unreachable"
    )


def test_a_providers_host_set_in_code_gets_the_line_that_mends_it(attempt):
    settings(network={"allow": ["*"]})
    trial, asked, connected = attempt("socket.create_connection(('openrouter.ai', 6333))")
    assert (trial.fault["code"], asked, connected) == ("network_not_allowed", [], [])
    assert "REPLAYPROOF_MODELS_URL" in trial.fault["message"]
