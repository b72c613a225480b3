from xml.etree import ElementTree

from hypothesis import example, given, settings
from hypothesis import strategies as st

from replays.engine.reports.report_files import junit_xml
from replays.engine.reports.summary import summarise
from replays.engine.trials.result import Cause
from tests.replays.engine.reports.records import check, crashed, invalid, run, scene, skipped, trial, write


def parsed(record):
    return ElementTree.fromstring(junit_xml(summarise(record)).encode())


def test_whatever_has_no_verdict_is_an_error():
    root = parsed(run(scene(trial(True, duration_ms=1500), trial(False), crashed(), invalid(), trial(None))))
    assert [[(part.tag, part.get("type")) for part in case] for case in root.iter("testcase")] == [
        [],
        [("failure", "check_failed")],
        [("failure", "agent_crashed")],
        [("error", "replay_miss")],
        [("error", "no_verdict")],
    ]
    counts = {"tests": "5", "failures": "2", "errors": "2", "skipped": "0", "time": "1.500"}
    assert root[0].attrib == {"name": "richard", **counts}
    assert root.attrib == {"name": "replayproof", **counts}
    assert "it was called in turn 1" in root.find(".//failure").get("message")


def test_a_stopped_run_does_not_look_green():
    stopped = Cause(party="harness", code="cost_limit", message="Raise --max-cost.")
    root = parsed(run(scene(trial(True)), scene(name="never"), stopped=stopped))
    assert (root.get("errors"), root.get("skipped")) == ("2", "0")
    assert parsed(run(scene(trial(True), planned=2))).get("errors") == "1"
    assert parsed(run()).get("errors") == "1"


def test_only_a_check_that_was_skipped_on_purpose_is_skipped():
    root = parsed(run(scene(trial(checks=[check(True), skipped()]))))
    assert [case.get("name") for case in root.iter("testcase") if len(case)] == ["check resolves"]
    assert (root.get("errors"), root.get("failures"), root.get("skipped")) == ("0", "0", "1")


@given(st.text(st.characters(), max_size=20))
@example('\x00\x1b\ufffe\uffff\ud800]]></failure>&"')
@settings(derandomize=True, max_examples=50, deadline=None)
def test_any_text_gives_valid_xml(text):
    failed = trial(False, write(text, text=text), checks=[check(False, text, observed=text)])
    root = parsed(run(scene(failed, invalid(fault=Cause(party="judge", code=text, message=text)), name=text)))
    assert [part.tag for case in root.iter("testcase") for part in case] == ["failure", "error"]
