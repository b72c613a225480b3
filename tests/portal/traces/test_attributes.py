import json

from portal.traces.build import build_run
from portal.traces.summary import MAX_ATTRIBUTES
from tests.portal.traces.spans import agent, gap_codes, model, run_id, run_of, span, stored


def test_only_the_applications_attributes_are_kept_and_the_root_wins():
    metadata = json.dumps({"variant": "b", "langgraph_step": 3})
    run = run_of(
        agent(1, "In?", session="s", attributes={"user.tier": "gold", "metadata": metadata}),
        model(
            2, [("user", "In?")], attributes={"user.tier": "none", "variant": "a", "cached": False}, parent=1
        ),
        resource={"service.name": "desk", "variant": "c", "process.command_args": ["--secret"]},
    )
    assert run.attributes == {"user.tier": "gold", "variant": "b", "cached": False, "service.name": "desk"}


def test_a_late_span_from_another_deployment_does_not_change_the_release():
    own = stored(agent(1, "In?"), resource={"release": "1"})
    late = stored(span(2, {"release": "2", "queue": "mail"}, parent=1), resource={"release": "2"})
    assert build_run(run_id(), [*late, *own]).attributes == {"release": "1", "queue": "mail"}


def test_what_does_not_fit_stays_on_its_step():
    many = {f"k{i}": i for i in range(200)}
    run = run_of(
        agent(1, attributes={"variant": "b", "page": "x" * 5000}), model(2, attributes=many, parent=1)
    )
    assert (len(run.attributes), run.attributes["variant"]) == (MAX_ATTRIBUTES, "b")
    assert "page" in run.steps[0].attributes.keys() - run.attributes.keys()
    assert "attributes_left_out" in gap_codes(run)
