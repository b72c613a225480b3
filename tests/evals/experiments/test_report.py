import json

import pytest

from tests.evals.experiments.support import (
    ROUTE,
    experiment_request,
    finish,
    metric,
    missing,
    reported,
    trial,
    trials,
)
from tests.portal.traces.spans import model
from tests.support.pages import confirmed, link, words
from tests.support.requests import exact, price, rubric, rule


def test_a_missing_score_is_counted_with_its_reason_and_never_as_zero(team):
    trials(team, "old", {"a": "YYN", "b": "YY?", "c": "?"})
    trials(team, "new", {"d": "Y"})
    report = reported(team)
    old = metric(report)
    assert (old["cases"], old["cases_scored"], old["scored"], old["missing"]) == (4, 2, 5, 3)
    assert missing(report) == {"crashed": 2, "no_run": 1}
    assert old["interval"][0] < old["mean"] == 0.8 < old["interval"][1]
    assert [old[name] for name in ("passed", "failed", "crashed", "no_verdict")] == [4, 3, 2, 1]
    assert old["pass_hat_k"] == pytest.approx({"1": (2 / 3 + 2 / 3 + 0) / 3})


def test_single_verdicts_get_mcnemars_test(team):
    trials(team, "old", dict(zip("abcdefghij", "YNNNNNNNYY", strict=True)))
    trials(team, "new", dict(zip("abcdefghijk", "NYYYYYYYYYY", strict=True)))
    (compared,) = reported(team)["comparisons"]
    assert (compared["test"], round(compared["p_value"], 4)) == ("mcnemar_mid_p", 0.0391)
    assert [compared[name] for name in ("cases", "unpaired", "regressed", "improved")] == [10, 1, 1, 7]
    assert (compared["difference"], compared["verdict"]) == (0.6, "better")
    assert compared["interval"][0] < 0.6 < compared["interval"][1]


def test_repeats_of_a_case_are_not_further_cases(team):
    trials(team, "old", dict.fromkeys("ab", "YYYYY"))
    trials(team, "new", dict.fromkeys("ab", "NNNNN"))
    (compared,) = reported(team)["comparisons"]
    assert (compared["difference"], compared["test"], compared["p_value"]) == (-1, "sign_flip", 0.5)
    assert (compared["interval"], compared["verdict"]) == (None, "could_be_chance")


def test_a_cost_is_recorded_or_priced_or_stays_unknown(team):
    def call(number, **attributes):
        own = {key.replace("__", "."): value for key, value in attributes.items()}
        return lambda trace: model(
            number, reply="Yes.", tokens=(1000, 100), attributes=own, trace=trace, parent=1
        )

    team.do("set_model_price", **price("priced"))
    old = {"release": "old", "task": "a"}
    trial(team, "Yes.", call(2, llm__cost__total=0.25), call(3, llm__model_name="priced"), **old)
    trial(team, "Yes.", call(2, llm__cost__total=0.25), call(3, llm__model_name="other"), **old)
    trial(team, cost_usd=0.5, **old)
    trial(team, release="new", task="a")
    old, new = reported(team)["variants"]
    cost = old["cost_usd"]
    assert (cost["known"], cost["unknown"], cost["total"], old["costs_from_prices"]) == (2, 1, None, 1)
    assert cost["mean"] == pytest.approx((0.252 + 0.5) / 2)
    assert (new["cost_usd"]["mean"], new["total_tokens"]["mean"], new["latency_ms"]["median"]) == (
        None,
        None,
        100,
    )


def test_nothing_is_compared_while_it_runs_and_cancelling_leaves_the_rest_missing(team):
    trials(team, "old", {"a": "Y"})
    trials(team, "new", {"a": "N"})
    started = team.api.write(ROUTE, experiment_request())
    assert (missing(started), started["comparisons"]) == ({"pending": 1}, [])
    team.api.write(f"{ROUTE}/trial/cancel")
    finish()
    report = team.api.read(f"{ROUTE}/trial")
    assert (report["status"], missing(report), metric(report)["mean"]) == ("done", {"refused": 1}, None)


@pytest.fixture
def changed(team):
    old = trials(team, "old", {"same": "Y", "<b>": "NY", "worse": "YY", "worst": "NYYY", "gone": "Y"})
    new = trials(team, "new", {"same": "Y", "<b>": "YY", "worse": "YN", "worst": "NN"})
    reported(team)
    return old, new


def test_the_cases_are_paged_with_regressions_first(team, changed):
    seen, cursor = [], {}
    while cursor.get("cursor", True):
        page = team.api.read(f"{ROUTE}/trial/cases", limit=2, **cursor)
        seen += [(case["case_id"], case["change"]) for case in page["cases"]]
        cursor = {"cursor": page["pagination"]["next_cursor"]}
    regressed = [("worst", "regressed"), ("worse", "regressed")]
    assert seen == [*regressed, ("gone", "missing"), ("<b>", "improved"), ("same", "same")]


def test_a_regression_opens_a_pass_beside_a_failure(team, changed):
    old, new = changed
    client = team.browser("viewer")
    page = client.get("/p/support/experiments/trial/")
    assert "2 regressed and 1 improved" in words(page)
    assert "<b>" not in page.text
    case = client.get(link(page, "<strong><bdi>worst"))
    assert [side["run"].run_id for side in case.context["sides"]] == [old["worst"][1], new["worst"][0]]
    other = client.get(link(page, "<strong><bdi>worst") + "&left=0&right=99")
    assert [side["run"].run_id for side in other.context["sides"]] == [old["worst"][0], new["worst"][0]]
    assert "It has no run of this case" in words(client.get(link(page, "<strong><bdi>gone")))


def test_a_blind_reviewer_sees_no_score_of_a_run_in_their_queue(team, changed):
    team.do("create_rubric", **rubric())
    queue = team.do(
        "create_review_queue", name="Blind", rubric={"rubric_id": "quality", "version": 1}, blind=True
    )
    team.do("fill_review_queue", queue_id=queue.queue_id, filter={"run_ids": changed[0]["same"]})
    reviewer = team.session("reviewer")
    assert missing(reviewer.read(f"{ROUTE}/trial")) == {"hidden": 1}
    page = team.browser("reviewer").get("/p/support/experiments/trial/case/?case_id=same")
    assert [side["result"] is None for side in page.context["sides"]] == [True, False]


def test_the_form_starts_an_experiment(team):
    trials(team, "1.10", {"a": "Y"})
    trials(team, "1.1", {"a": "NN"})
    form = {"experiment_id": "trial", "case_attribute": "task", "evaluators": ["says_yes@1"]}
    form |= {"variants-TOTAL_FORMS": 3, "variants-INITIAL_FORMS": 0}
    client, address = team.browser(), "/p/support/new-experiment/"
    assert "Name at least one variant" in words(client.post(address, form))
    for row, release in enumerate(("1.10", "1.1")):
        form |= {f"variants-{row}-name": release, f"variants-{row}-attributes": f"release = {release}"}
    assert confirmed(client, address, form).url == "/p/support/experiments/trial/"
    assert [each["trials"] for each in team.api.read(f"{ROUTE}/trial")["variants"]] == [1, 2]


def test_the_page_tells_a_run_that_is_not_scored_from_one_with_no_verdict(team):
    trials(team, "old", {"a": "Y"})
    unreadable = {"assertions": [{"field": "run.attributes.absent", "op": "gte", "number": 1}]}
    team.do("create_evaluator", **rule() | {"evaluator_id": "absent", "config_json": json.dumps(unreadable)})
    variants = [{"name": "old", "filter": {}}]
    team.api.write(
        ROUTE, experiment_request(variants=variants, evaluators=[exact() | {"evaluator_id": "absent"}])
    )
    client, address = team.browser(), "/p/support/experiments/trial/"
    assert "Not scored" in words(client.get(address))
    finish()
    shown = words(client.get(address))
    assert "No verdict" in shown and "Not scored" not in shown
