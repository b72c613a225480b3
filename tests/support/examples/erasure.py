from portal.runs.models import Erasure
from tests.portal.traces.spans import agent, run_id
from tests.support.team import MARK


def _record(team, trace):
    named = {"session.id": f"{MARK}-chat-{trace}", "user.id": f"{MARK}-user-{trace}"}
    team.record(agent(1, MARK, "Yes", attributes=named, trace=trace, at=-9000))


def add_rows(team, number):
    _record(team, 9000 + number)
    team.do("erase_run", run_id=run_id(9000 + number), reason=MARK)


def examples(team):
    # Each has a run of its own, so that no other example loses one.
    for trace in (9901, 9902, 9903):
        _record(team, trace)
    return {
        "erase_conversation": {"conversation_id": f"{MARK}-chat-9901", "reason": "Asked"},
        "erase_run": {"run_id": run_id(9902), "reason": "Asked"},
        "erase_user": {"user_id": f"{MARK}-user-9903", "reason": "Asked"},
        "get_erasure": {"erasure_id": str(Erasure.of(team.project).earliest("pk").erasure_id)},
        "get_retention": {},
        "list_erasures": {},
        "set_retention": {"days": 3650},
    }
