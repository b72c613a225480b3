import json
import unicodedata

import pytest
from django.template import Context, Template
from django.utils.text import Truncator

from evals.scoring.tool_calls.loose_match import folded
from portal.core.pages.template_tags import truncatechars
from portal.runs.models import StoredRun
from portal.runs.search import query_terms
from portal.traces import limits
from tests.portal.runs.test_upload import upload
from tests.portal.traces.spans import as_json, request, run_id, span, turn
from tests.support.pages import words


def test_long_lists_in_a_run_are_cut_and_say_so(team):
    history = [{"role": role, "content": f"said-{n}."} for n in range(600) for role in ("assistant", "user")]
    chat = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": json.dumps(history)}
    team.record(span(1, chat | {f"key-{number}.": 1 for number in range(1200)}))
    page, steps = (team.browser().get(f"/p/support/runs/{run_id()}/{query}") for query in ("", "?view=steps"))
    assert ("said-499." in words(page), "said-500." in words(page)) == (True, False)
    assert "These are the first 1,000" in words(page)
    assert ("key-997." in words(steps), "key-998." in words(steps)) == (True, False)
    assert "The API returns all 1,200." in words(steps)
    assert "The API returns all 1,202." in words(steps)


def test_a_long_run_of_combining_marks_is_never_normalised_whole(monkeypatch):
    longest, normalize = [], unicodedata.normalize

    def watched(form, text):
        longest.append(max(map(len, text.split())))
        return normalize(form, text)

    monkeypatch.setattr(unicodedata, "normalize", watched)
    text = "x" + "\u0301\u0316" * 2000 + " word"
    assert Template("{{ text|truncatechars:10 }}").render(Context({"text": text})).endswith("…")
    assert query_terms(text) == [("x", False), ("word", True)]
    assert folded(text).endswith(" word")
    assert max(longest) < 100


@pytest.mark.parametrize("name, most", [("MOST_UPLOADED_RUNS", 1), ("MOST_UPLOADED_RECORDS", 4)])
def test_the_upload_form_limits_runs_and_records_over_all_its_files(team, monkeypatch, name, most):
    monkeypatch.setattr(limits, name, most)
    first, second = (as_json(request(*turn(trace))) for trace in (1, 2))
    assert upload(team, first, second + b"{}").status_code == 413
    assert not StoredRun.of(team.project).exists()
    assert upload(team, first + b"{}{}").status_code == 200


@pytest.mark.parametrize("text", ["", "a" * 9, "a" * 10, "a" * 11, "é" * 10, "é" * 11])
def test_text_is_cut_where_django_cuts_it(text):
    assert truncatechars(text, 10) == Truncator(text).chars(10)
