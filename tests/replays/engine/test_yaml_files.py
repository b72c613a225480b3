import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from replays.engine.yaml_files import dump_yaml, load_yaml, update_yaml

EDITED = """\
# Heading
version: 1
task: |  # a block
  # This line is text.

checks:
  # Above the first
  - name:   'first'   # beside the first
    judge: It is 2026.

  # Above the second
  - {name: second, trajectory: {forbid: [{tool: pay, arguments: {on: 2026-01-02}}]}}

# Above the tools
tools:
  - {name: pay, effect: write}
# The end
"""


@settings(max_examples=150, deadline=None)
@given(st.text() | st.text("ab \n\t#:-'\"\\,{}\x85\u2028\x1b\xa0"))
@example("a\n\n  b\n# c\n---\nd")
def test_any_text_survives_yaml(text):
    data = {"goal": text, "facts": [text], "tools": [{"name": text, "effect": "read"}]}
    written = dump_yaml(data)
    assert load_yaml(written) == data
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f]", written)


@pytest.mark.parametrize("text", ["no", "Yes", "1e3", "null", "~", "1:30", "2026-01-02", "=", "<<"])
def test_what_any_parser_might_take_for_another_type_is_quoted(text):
    assert dump_yaml({"task": text}) == f'task: "{text}"\n'


def test_a_new_last_entry_goes_before_the_next_heading_and_nothing_else_changes():
    data = load_yaml(EDITED)
    assert update_yaml(EDITED, data) == EDITED
    data["checks"].append({"name": "third", "judge": "no"})
    added = '  - name: third\n    judge: "no"\n\n# Above the tools'
    assert update_yaml(EDITED, data) == EDITED.replace("\n# Above the tools", added)


def test_a_comment_stays_with_the_entry_below_it_and_outlives_that_entry():
    data = load_yaml(EDITED)
    del data["checks"][0]
    text = update_yaml(EDITED, data)
    assert "# Above the second\n  - {name: second" in text
    assert text.endswith("# The end\n# Above the first\n# beside the first\n")


@settings(max_examples=60, deadline=None)
@given(st.text() | st.text("ab \n\t#:-'\"\\,{}\x85\u2028\u202e\x1b\xa0"))
def test_any_text_survives_an_update_and_so_does_every_comment(text):
    data = load_yaml(EDITED) | {"task": text}
    data["checks"][0]["name"] = data["tools"][0]["name"] = text
    written = update_yaml(EDITED, data)
    assert load_yaml(written) == data
    comments = re.findall(r"# (?!This).*", EDITED)
    assert [written.count(comment) for comment in comments] == [1] * len(comments)


@pytest.mark.parametrize(
    "text",
    [
        "# mine\n",
        "# mine\n---\ntools:\n    mcp:\n    - a\n",
        "{version: 1}  # mine",
        "# mine\rversion: 1\rtools:\r  mcp: [a]\r",
        "a: 'b\u2028c\x85d\u202e'\n# mine\ntools:\n  mcp: [a]\n",
        "shared: &shared {mcp: [a]}  # mine\ntools: *shared\n",
        "shared: &shared\n  mcp: [a]\n# mine\ntools:\n  <<: *shared\n",
        "tools:\n  mcp: [a,\n    # mine\n    b]\n",
        "kept: |+\n  text\n\n# mine\ntools:\n",
    ],
)
def test_any_layout_can_be_updated(text):
    data = (load_yaml(text) or {}) | {"tools": {"pure": ["total"]}}
    written = update_yaml(text, data)
    assert (load_yaml(written), written.count("# mine")) == (data, 1)
