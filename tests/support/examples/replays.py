from replays.models import AnnouncedAgent, Replay
from tests.support.examples.suites import task_scene
from tests.support.team import MARK
from tests.support.trials import stored_replay


def add_rows(team, number):
    name = f"{MARK}{number}"
    AnnouncedAgent.across_projects.create(project=team.project, name=name, machine="elsewhere")
    if not (first := Replay.of(team.project).filter(name=f"{MARK} report").first()):
        stored_replay(team, {MARK: [[], [("send_refund", {"order": MARK})]]}, name=f"{MARK} report")
    else:
        owned = {"project": team.project}
        first.tests.create(**owned, name=name, production=[]).trials.create(**owned, number=1)
    suite = team.do("upload_suite", suite_id=f"{MARK}-replayed", scenes={MARK: task_scene(MARK)})
    team.do("create_replay", suite={"suite_id": suite.suite_id, "version": 1}, agent=name, name=name)


def examples(team):
    replays = Replay.of(team.project)
    finished = {"replay_id": str(replays.get(name=f"{MARK} report").replay_id)}
    waiting = str(replays.get(name=f"{MARK}1", kind=Replay.Kind.AGENT).replay_id)
    return {
        "cancel_replay": {"replay_id": waiting},
        "compare_replays": finished | {"baseline_replay_id": waiting},
        "create_replay": {"suite": {"suite_id": f"{MARK}-replayed", "version": 1}, "agent": f"{MARK}1"},
        "get_replay": finished,
        "get_replay_progress": finished,
        "list_replay_agents": {},
        "list_replay_trials": finished,
        "list_replays": {},
    }
