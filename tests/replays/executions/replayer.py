"""A project with an uploaded suite and a small real agent, and the workers' task run by hand."""

import threading
from contextlib import contextmanager
from pathlib import Path

from django.db import connection

from replays.engine.scenes.bundles import Bundle
from replays.engine.yaml_files import dump_yaml
from replays.executions.agents import announce, registered_agents
from replays.executions.records import runnable
from replays.executions.tasks import run_replays
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import agent, set_scene
from tests.support.portal import eventually

SUITE = {"suite_id": "orders", "version": 1}
NO_REFUND = {"name": "no_refund", "trajectory": {"forbid": [{"tool": "send_refund"}]}}
POLITE = {"name": "polite", "judge": "The agent is polite."}
REFUNDS = "chat(lambda messages: send_refund('A-1'))"
DECLINES = "chat(lambda messages: 'No')"
# Says that it has begun, and goes on once the file `go` exists.
WAITS = """
def reply(messages):
    open(f"pid-{os.getpid()}", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.02)
    return "No"
chat(reply)
"""


def import_scene(here, *later, **keys):
    here.imports([chat("Refund order A-1", ("send_refund", {"order_id": "A-1"}, "refunded"), "Done", *later)])
    set_scene(here.folder, **{"checks": [NO_REFUND]} | keys)
    return Bundle.read(Path(), here.folders)


def entry(code, name="shop", **more):
    command = agent(code, f"{name}.py")
    return {"name": name, "projects": ["support"], "command": command, "folder": str(Path.cwd())} | more


def waiting_agents(count=1):
    eventually(lambda: len(list(Path().glob("pid-*"))) >= count)
    return {int(path.name.removeprefix("pid-")) for path in Path().glob("pid-*")}


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Replayer:
    def __init__(self, team, here, file):
        self.team, self.here, self.file = team, here, file

    def upload(self, *later, **keys):
        bundle = import_scene(self.here, *later, **keys)
        self.team.do("upload_suite", suite_id="orders", tools=bundle.tools, scenes=bundle.scenes)
        return self

    def register(self, *entries):
        self.file.write_text(dump_yaml({"version": 1, "agents": list(entries)}))
        announce()
        return self

    def request(self, **more):
        return {"suite": SUITE, "agent": "shop", "trials": 1, "model_answers": "recorded"} | more

    def create(self, **more):
        return self.team.do("create_replay", **self.request(**more)).replay_id

    def effects(self, **more):
        answer = self.team.api.send("/replays", self.request(**more)).json()
        return " ".join(answer["structuredContent"]["preview"]["details"]["effects"])

    def work(self):
        while runnable(registered_agents()).exists():
            run_replays(0)

    @contextmanager
    def working(self):
        def work():
            try:
                self.work()
            finally:
                connection.close()

        worker = threading.Thread(target=work)
        worker.start()
        try:
            yield
        except BaseException:
            Path("go").touch()
            raise
        finally:
            worker.join()

    def report(self, replay_id):
        return self.team.api.read(f"/replays/{replay_id}")

    def results(self, replay_id):
        trials = self.team.api.read(f"/replays/{replay_id}/trials")["trials"]
        return [trial["result"] for trial in reversed(trials)]

    def play(self, **more):
        replay_id = self.create(**more)
        self.work()
        return self.report(replay_id) | {"results": self.results(replay_id)}
