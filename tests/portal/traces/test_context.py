from tests.portal.traces.spans import asks, kind, model, result, run_of, span_id, tool

HOURS = "The Quay Street branch opens at nine."


def sources(run):
    return [(item.kind, item.earlier, item.name, item.span_id) for item in run.steps[-1].context]


def test_a_result_names_its_step_unless_it_is_from_an_earlier_turn():
    find = asks(("find", {}, "a"))
    before = [("system", "Be brief"), ("user", "In?"), find, result("2", "a"), ("assistant", "Yes.")]
    run = run_of(
        model(1, [*before, ("user", "Now?")], find),
        tool(2, "find", {}, "2", call_id="a"),
        model(3, [*before, ("user", "Now?"), find, result("2", "a")], "Still."),
    )
    assert sources(run) == [
        ("instructions", False, None, None),
        ("person", True, None, None),
        ("agent", True, None, None),
        ("tool_result", True, "find", None),
        ("agent", True, None, None),
        ("person", False, None, None),
        ("agent", False, None, None),
        ("tool_result", False, "find", span_id(2)),
    ]


def test_a_result_that_two_steps_could_have_given_names_neither():
    run = run_of(
        tool(1, "a", {}, "ok"),
        tool(2, "b", {}, "ok"),
        tool(3, "c", {}, "other"),
        model(4, [("user", "Go"), result("ok"), result("other")], "Done"),
    )
    assert sources(run)[1:] == [("tool_result", False, None, None), ("tool_result", False, "c", span_id(3))]


def test_a_document_is_a_source_only_if_the_prompt_holds_it():
    documents = [HOURS, "The Mill Lane branch is closed for repairs."]
    found = {f"retrieval.documents.{i}.document.content": text for i, text in enumerate(documents)}
    run = run_of(kind("RETRIEVER", 1, found, name="search"), model(2, [("system", f"Use: {HOURS}")], "Nine"))
    assert run.steps[0].documents == documents
    assert sources(run) == [("instructions", False, None, None), ("retrieval", False, "search", span_id(1))]
    assert run.steps[1].context[1].excerpt == HOURS


def test_a_sub_agents_task_is_not_from_the_person():
    run = run_of(tool(1, "helper"), model(2, [("user", "Add 1 and 2")], "3", parent=1))
    assert sources(run) == [("agent", False, None, None)]
