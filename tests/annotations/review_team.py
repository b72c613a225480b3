"""People who call operations over the API, and the queues that they work on."""

from django.test import Client

from portal.core.operator_commands import ensure_member
from tests.portal.traces.spans import run_id, turn
from tests.support.requests import READS, call, exact, rubric, rule, token_of
from tests.support.team import Api, refusal, work

METRIC = "says_yes"
CONVERSATION = "SUBJECT_KIND_CONVERSATION"


class Caller:
    def __init__(self, api, email=None):
        self.api, self.email = api, email

    def do(self, name, /, **arguments):
        answer = call(self.api, name, arguments)
        if name not in READS and answer.status_code == 200:
            answer = call(self.api, name, arguments, confirm_token=token_of(answer))
        assert answer.status_code == 200, answer.text
        return answer.json() if name in READS else answer.json()["structuredContent"]["receipt"]

    def refused(self, name, /, **arguments):
        return refusal(call(self.api, name, arguments))

    def told(self, name, /, **arguments):
        """Why the arguments are invalid."""
        answer = call(self.api, name, arguments)
        assert refusal(answer) == (400, "invalid_argument")
        return answer.json()["error"]["message"]

    def label(self, item, answer, **more):
        return self.do("submit_review", item_id=item, answers={METRIC: answer}, **more)

    def lease(self, queue, count=1, **more):
        leased = self.do("lease_review_items", queue_id=queue, count=count, **more)
        return [item["item_id"] for item in leased["items"]]

    def labels(self, **query):
        return self.do("list_annotations", **query)["annotations"]

    def scores(self):
        return self.do("list_evaluation_results")["results"]


class ReviewTeam:
    def __init__(self, team):
        self.team, self.key = team, Caller(team.api)
        self.admin, self.first, self.viewer = (
            Caller(team.session(role), team.people[role].email) for role in ("admin", "reviewer", "viewer")
        )
        self.second = self.person("second")
        team.do("create_rubric", **rubric())
        team.do("create_evaluator", **rule())

    def person(self, name, role="reviewer"):
        user, _ = ensure_member(self.team.project, f"{name}@support.example", role, None)
        client = Client()
        client.force_login(user)
        return Caller(Api(client), user.email)

    def runs(self, *answers, start=1, session=None):
        """Numbered from `start`, oldest first, and scored: "Yes." passes."""
        numbered = enumerate(answers, start)
        self.team.record(*(s for n, said in numbered for s in turn(n, answer=said, session=session, at=n)))
        self.team.do("create_backfill", evaluator=exact())
        work()

    def queue(self, rubric_id="quality", **settings):
        """Blind and holding every run, unless told."""
        usual = {"name": "Weekly", "rubric": {"rubric_id": rubric_id, "version": 1}, "fill": {}}
        return self.key.do("create_review_queue", **usual | settings)["queue_id"]

    def items(self, queue):
        listed = self.key.do("list_review_items", queue_id=queue, limit=100)["items"]
        return {item["subject_ref"]: item for item in listed}

    def item(self, queue, number=1):
        return self.items(queue)[run_id(number)]["item_id"]

    def numbers(self, queue):
        return {int(ref, 16) for ref in self.items(queue)}

    def outcome(self, queue, number=1):
        item = self.items(queue)[run_id(number)]
        return item["status"], item["final"]

    def one_item(self, **settings):
        self.runs("Yes.")
        queue = self.queue(**settings)
        return queue, self.item(queue)


def pick(row, *names):
    return tuple(row[name] for name in names)
