import re
from html.parser import HTMLParser
from pathlib import Path

from replays.engine.reports.comparison import compare
from replays.engine.reports.report_files import report_html
from replays.engine.reports.summary import summarise
from replays.engine.trials.result import Cause, Divergence
from tests.replays.engine.reports.records import check, invalid, passing, run, scene, trial, write


class Page(HTMLParser):
    def __init__(self, record, baseline=None, events=()):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        comparison = baseline and compare(baseline, record)
        self.source = report_html(record, summarise(record), comparison, lambda *_: list(events))
        self.feed(self.source.encode().decode())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def page_saying(text):
    where = Divergence(turn=1, call=1, summary=text, diff=f"-{text}\n+{text}")
    failed = trial(
        False, write(text, text=text), checks=[check(False, text, observed=text)], divergence=where
    )
    spoiled = invalid(fault=Cause(party="judge", code=text, message=text))
    events = [
        {"kind": "message", "role": "user", "content": text},
        {"kind": "model_call", "source": "live", "model": text, "error": text},
        {"kind": "tool_call", "tool": text, "arguments": {text: 1}, "source": "simulated", "result": text},
        {"kind": "slack_call", "method": text, "error": text},
        {"kind": "divergence"},
    ]
    return Page(run(scene(failed, spoiled, name=text), agent=text), run(passing(3, 3, text)), events)


def test_recorded_text_stays_text():
    markup = '"></pre><script>alert(1)</script><img src=x>{{ 7 * 7 }}'
    page = page_saying(markup + "\ud800\u202e")
    assert page.tags == page_saying("plain").tags
    assert markup + "\\ud800\\u202e" in page.text


def test_the_file_stands_alone_and_its_links_lead_somewhere():
    page = page_saying("plain")
    ids = {f"#{value}" for name, value in page.attributes if name == "id"}
    assert {value for name, value in page.attributes if name in ("href", "src")} <= ids | {"data:,"}
    assert not re.search(r"<script|url\(|@import", page.source)


def test_a_trial_shows_its_sources_and_its_divergence():
    page = page_saying("plain")
    assert "simulated: no real system gave it" in page.text
    assert "<del>-plain</del><ins>+plain</ins>" in page.source


def test_the_call_that_nothing_could_answer_is_shown():
    missed = {"kind": "unanswered_call", "tool": "get_order", "arguments": {}, "error": "No answer fits."}
    text = Page(run(scene(invalid())), events=[missed]).text
    assert all(words in text for words in ("get_order", "not answered", "No answer fits."))


def test_a_recorded_answer_after_the_divergence_is_marked():
    where, answer = (
        Divergence(turn=1, call=2, summary="", diff=""),
        {"kind": "model_call", "source": "recorded"},
    )
    page = Page(run(scene(trial(divergence=where))), events=[answer, {"kind": "divergence"}, answer])
    assert page.text.count("did not see the difference") == 1


def test_a_huge_result_is_cut_and_says_so():
    page = Page(run(passing(1, 1)), events=[{"kind": "tool_call", "tool": "t", "result": "x" * 1_000_000}])
    assert "980,000 more characters" in page.text
    assert len(page.source) < 50_000


def test_an_empty_run_says_what_fills_it():
    assert "replayproof import" in Page(run()).text


def test_the_colours_are_the_portals():
    portal = (Path(__file__).parents[4] / "portal/site/static/portal/base.css").read_text()
    colours = re.compile(r"--[a-z-]+: #\w+")
    assert colours.findall(Page(run()).source) == colours.findall(portal)
