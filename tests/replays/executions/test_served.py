"""A real `replayproof serve`, its django-q2 workers and the command."""

import os
import signal
import subprocess
import sys
from pathlib import Path

from replays.engine.yaml_files import dump_yaml
from tests.processes.live_processes import cluster
from tests.replays.executions.replayer import REFUNDS, WAITS, entry, import_scene, is_alive, waiting_agents
from tests.support.portal import eventually

# In place of waiting out the dead worker's 30 seconds.
END_LEASES = """
from replayproof.server.bootstrap import start_django
start_django()
from django.utils import timezone
from replays.models import Trial
Trial.across_projects.update(leased_until=timezone.now())
"""


def parent_of(pid):
    return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


def test_a_killed_workers_trial_is_run_again_and_reads_as_a_local_run(portal, here):
    import_scene(here)
    agents = [entry(WAITS), entry(REFUNDS, "eager", agent={"warm": True})]
    (file := here.outside / "agents.yaml").write_text(dump_yaml({"version": 1, "agents": agents}))
    portal.env["REPLAYPROOF_AGENTS_FILE"] = str(file)
    portal.add_project().start()
    upload = [portal.command, "scenes", "upload", "--suite", "orders"]
    done = subprocess.run(upload, env=portal.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    eventually(lambda: portal.get("/replays/agents")["agents"])

    def create(name):
        options = ["--suite-id", "orders", "--version", 1, "--trials", 1, "--model-answers", "recorded"]
        return portal.write("replays", "create", *options, "--agent", name)["replay_id"]

    before = create("shop")
    (first,) = waiting_agents()
    assert portal.run("replays", "wait", before, "--timeout", 0).returncode == 3
    worker = parent_of(first)
    # An orphan's parent is a process of the machine, not of this test.
    assert worker in cluster(portal)
    os.kill(worker, signal.SIGKILL)
    eventually(lambda: not is_alive(first))
    Path("go").touch()
    subprocess.run([sys.executable, "-Pc", END_LEASES], env=portal.env, check=True)
    assert portal.run("replays", "wait", before).returncode == 0
    (trial,) = portal.get(f"/replays/{before}/trials")["trials"]
    assert (trial["status"], trial["attempts"]) == ("passed", 2)

    after = create("eager")
    waited = portal.run("replays", "wait", after)
    options = ["--trials", 1, "--model-answers", "recorded"]
    local = here.run("run", "--agent", agents[1]["command"], *options)
    assert (waited.returncode, local.code) == (1, 1)
    assert waited.stdout.startswith(local.out.partition("\n\nTrials and")[0])
    compared = portal.run("replays", "compare", after, "--baseline-replay-id", before).stdout
    assert f"Compared with the baseline {before}" in compared
    assert "send_refund" in compared
