"""Who is blind, and what is recorded of those who were free to look."""

import pytest

from annotations.models import QueueItem
from portal.core.audit.log import audit
from tests.annotations.review_team import CONVERSATION, METRIC, pick
from tests.evals.gates.support import RESET, VERDICT, checked
from tests.portal.traces.spans import run_id
from tests.support.pages import words
from tests.support.requests import exact
from tests.support.trials import stored_replay

pytestmark = pytest.mark.slow

ROOT = "/p/support/"
RESET_CALL = RESET, {"user": "ben"}


def was_blind(review_team):
    newest = review_team.key.labels()[0]
    assert newest["saw_scores"] == newest["saw_labels"]
    return not newest["saw_scores"]


@pytest.mark.parametrize("settings", [{}, {"reviewers_per_item": 3}])
def test_nothing_is_hidden_from_an_admin_until_they_begin(review_team, settings):
    review_team.runs("Yes.", "No.")
    queue = review_team.queue(**settings)
    review_team.first.label(review_team.item(queue, 2), "fail")
    assert (len(review_team.admin.scores()), len(review_team.admin.labels())) == (2, 1)
    assert review_team.admin.do("export_annotations")["hidden"] == 0
    review_team.admin.lease(queue)
    assert run_id(1) not in str(review_team.admin.scores())
    review_team.admin.lease(queue, 0)
    assert len(review_team.admin.scores()) == 2


@pytest.mark.parametrize("chosen", ["reviewers", "adjudicators"])
def test_an_admin_who_was_named_is_blind_at_once(review_team, chosen):
    review_team.one_item(reviewers_per_item=2, **{chosen: [review_team.admin.email, review_team.first.email]})
    assert review_team.admin.scores() == []


@pytest.mark.parametrize(
    "address, blind",
    [
        ("", True),
        ("queues/{queue}/", True),
        (f"calibration/{METRIC}/", True),
        (f"runs/{run_id(2)}/", True),
        (f"runs/{run_id(1)}/", False),
        ("runs/", False),
        ("conversations/", False),
        ("results/", False),
        ("/api/v1/evaluation/results", False),
        ("/api/v1/runs?score=passed", False),
        ("/api/v1/runs?score=failed", True),
        ("/api/v1/runs", True),
    ],
)
def test_a_late_reviewers_label_is_blind_unless_they_were_shown_that_items_score(
    review_team, team, address, blind
):
    review_team.runs("Yes.", "No.")
    queue = review_team.queue()
    path = address if address.startswith("/") else ROOT + address.format(queue=queue)
    assert team.browser("admin").get(path).status_code == 200
    review_team.admin.label(review_team.item(queue), "pass")
    assert was_blind(review_team) == blind
    assert bool(QueueItem.of(team.project).get(subject_ref=run_id(1)).blind_final) == blind
    assert review_team.key.do("get_review_queue", queue_id=queue)["progress"][0]["not_blind"] == (not blind)


def test_the_queue_says_so_before_they_begin(review_team, team):
    queue, _ = review_team.one_item()
    notice = "You have opened scores or labels of 1 of the items left for you"
    assert notice not in words(team.browser("admin").get(f"{ROOT}queues/{queue}/"))
    review_team.admin.scores()
    assert notice in words(team.browser("admin").get(f"{ROOT}queues/{queue}/"))


def test_someone_who_looked_before_they_were_added_is_not_blind(review_team):
    queue, item = review_team.one_item(
        reviewers=[review_team.first.email, review_team.admin.email], reviewers_per_item=2
    )
    review_team.first.label(item, "pass")
    assert review_team.second.labels()
    review_team.key.do(
        "update_review_queue", queue_id=queue, reviewers=[review_team.first.email, review_team.second.email]
    )
    review_team.second.label(item, "pass")
    assert not was_blind(review_team)


@pytest.mark.parametrize("role", ["first", "admin"])
@pytest.mark.parametrize("look", ["list_review_items", "get_review_queue", "list_review_queues"])
def test_a_revision_after_seeing_the_dispute_is_not_blind(review_team, team, role, look):
    person, (queue, item) = getattr(review_team, role), review_team.one_item(reviewers_per_item=2)
    review_team.second.label(item, "pass")
    person.label(item, "fail")
    assert "disputed" in str(person.do(look, **{} if look == "list_review_queues" else {"queue_id": queue}))
    person.label(item, "pass")
    assert not was_blind(review_team)
    stored = QueueItem.of(team.project).get()
    assert (stored.status, stored.blind_final) == ("agreed", {})


@pytest.mark.parametrize(
    "reviewed, address, blind", [(True, "", True), (True, "runs/", True), (False, "runs/", False)]
)
def test_a_decision_is_blind_unless_the_adjudicator_was_shown_the_score(
    review_team, team, reviewed, address, blind
):
    queue, item = review_team.one_item(reviewers_per_item=2)
    review_team.second.label(item, "pass")
    (review_team.admin if reviewed else review_team.first).label(item, "fail")
    for path in (f"queues/{queue}/", "labels/", address):
        assert team.browser("admin").get(ROOT + path).status_code == 200
    review_team.admin.label(item, "fail", task="adjudicate")
    assert QueueItem.of(team.project).get().blind_final == ({METRIC: "fail"} if blind else {})


def queued_trial(review_team, team):
    replay = stored_replay(team, {"help": [[RESET_CALL]] * 2, "other": [[]]})
    trials = review_team.key.do("list_replay_trials", replay_id=replay.replay_id, test="help")["trials"]
    queue = review_team.queue(fill={"filter": {"run_ids": [trials[0]["run_id"]]}})
    return replay, trials, next(iter(review_team.items(queue).values()))["item_id"]


def test_the_other_trials_of_a_test_are_hidden_with_the_queued_one(review_team, team):
    replay, (_, sibling), item = queued_trial(review_team, team)

    def statuses():
        listed = review_team.first.do("list_replay_trials", replay_id=replay.replay_id)["trials"]
        return sorted(trial["status"] for trial in listed)

    def verdict_shown():
        return "no_writes" in team.browser("reviewer").get(sibling["proof_url"]).text

    assert (statuses(), verdict_shown()) == (["hidden", "hidden", "passed"], False)
    assert pick(review_team.first.do("get_replay", replay_id=replay.replay_id), "hidden", "verdicts") == (
        2,
        1,
    )
    assert team.browser("admin").get(sibling["proof_url"]).status_code == 200
    review_team.admin.label(item, "fail")
    assert not was_blind(review_team)
    assert (statuses(), verdict_shown()) == (["failed", "failed", "passed"], True)


def test_a_list_of_decisions_hides_the_outcome_that_rests_on_a_queued_run(review_team, team):
    replay, _, item = queued_trial(review_team, team)
    checked(team, replay, VERDICT | {"at_least": 1})
    checked(team, stored_replay(team, {"else": [[RESET_CALL]]}), VERDICT | {"at_least": 1})

    def listed(**query):
        answer = review_team.first.do("list_gate_decisions", **query)
        return [each["outcome"] for each in answer["decisions"]], answer["hidden"]

    assert listed() == (["fail", None], 0)
    assert (listed(outcome="fail"), listed(outcome="pass")) == ((["fail"], 1), ([], 1))
    assert words(team.browser("reviewer").get(f"{ROOT}decisions/")).count("Hidden: blind review") == 1
    assert not [
        each for each in review_team.admin.do("list_audit_entries")["entries"] if "fail" in each["summary"]
    ]
    review_team.first.label(item, "fail")
    assert listed() == (["fail", "fail"], 0)


def test_a_list_that_gives_the_verdict_away_counts_as_a_look(review_team, team):
    for look in ("list_replays", "list_gate_decisions"):
        replay = stored_replay(team, {look: [[RESET_CALL]]})
        checked(team, replay, VERDICT | {"at_least": 1})
        (item,) = review_team.items(
            review_team.queue(fill={"filter": {"replay_id": str(replay.replay_id)}})
        ).values()
        review_team.admin.do(look)
        review_team.admin.label(item["item_id"], "fail")
        assert not was_blind(review_team), look


def test_an_export_of_failed_runs_counts_as_a_look(review_team):
    _, item = review_team.one_item()
    assert review_team.admin.do("export_traces", score="passed")["content"]
    review_team.admin.label(item, "pass")
    assert not was_blind(review_team)


def test_an_adjudicator_who_has_read_a_label_does_not_review_that_item_blind(review_team, team):
    queue, item = review_team.one_item(reviewers_per_item=2)
    review_team.first.label(item, "pass", comment="A quokka")
    review_team.second.do("skip_review_item", item_id=item)
    fetch = {"step": '{"action": "fetch"}'}
    assert "A quokka" in team.browser().post(f"{ROOT}queues/{queue}/review/?task=adjudicate", fetch).text
    assert "is not blind" in team.browser().post(f"{ROOT}queues/{queue}/review/", fetch).text
    review_team.admin.label(item, "pass")
    assert not was_blind(review_team)


@pytest.mark.parametrize("whole", [False, True])
def test_another_turn_counts_only_through_a_verdict_on_the_whole_conversation(review_team, team, whole):
    review_team.runs("Yes.", "No.", session="chat")
    if whole:
        team.do("evaluate_subject", evaluator=exact(), subject_kind=CONVERSATION, subject_ref="chat")
    queue = review_team.queue()
    review_team.first.label(review_team.item(queue, 2), "fail")
    for page in (f"queues/{queue}/", f"runs/{run_id(2)}/"):
        assert team.browser().get(ROOT + page).status_code == 200
    review_team.admin.label(review_team.item(queue), "pass")
    assert was_blind(review_team) != whole


def test_a_label_is_not_blind_after_the_same_persons_label_that_was_not(review_team, team):
    _, item = review_team.one_item(blind=False)
    review_team.first.label(item, "pass")
    queue = review_team.queue()
    assert "labels of 1 of the items" in words(team.browser("reviewer").get(f"{ROOT}queues/{queue}/"))
    review_team.first.label(review_team.item(queue), "pass")
    assert not was_blind(review_team)


def test_taking_the_next_item_is_no_look(review_team):
    review_team.runs("Yes.", "No.")
    queue = review_team.queue(reviewers_per_item=2)
    item = review_team.item(queue)
    review_team.second.label(item, "pass")
    review_team.first.label(item, "fail")
    assert review_team.first.lease(queue)
    review_team.first.label(item, "pass")
    assert was_blind(review_team)


def test_an_audit_row_that_names_a_gates_outcome_hides_it_from_a_blind_admin(review_team, team):
    audit(team.operator, "check_gate", "Checked version 1 of the gate release: fail.")
    queue, _ = review_team.one_item()

    def summary():
        return review_team.admin.do("list_audit_entries", operation="check_gate")["entries"][0]["summary"]

    assert summary().endswith(": fail.")
    review_team.admin.lease(queue)
    assert summary().startswith("Checked version 1 of the gate release.") and "fail" not in summary()


def test_a_decision_is_not_blind_after_the_adjudicators_own_label_outside_the_queue(review_team, team):
    _, item = review_team.one_item(reviewers_per_item=2)
    review_team.first.label(item, "pass")
    review_team.second.label(item, "fail")
    review_team.admin.do("submit_annotation", subject_ref=run_id(1), metric_name="other", label="pass")
    review_team.admin.label(item, "fail", task="adjudicate")
    assert QueueItem.of(team.project).get().blind_final == {}
