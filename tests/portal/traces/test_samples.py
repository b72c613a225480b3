import random

import pytest

from tests.portal.traces.expectations import (
    HELPDESK_FILES,
    QUIRKS,
    check_helpdesk,
    check_quirk,
    plain_bytes,
    quirk_path,
)
from tests.support.trace_files import inspect_files


@pytest.mark.parametrize("name", QUIRKS)
def test_quirk_gives_its_expected_values(name):
    found = inspect_files([quirk_path(name)])
    check_quirk(name, found.runs, found.conversations)
    skipped = [warning for warning in found.warnings if "skipped" in warning]
    assert len(skipped) == len(QUIRKS[name].get("skipped_lines", []))
    for warning, line in zip(skipped, QUIRKS[name].get("skipped_lines", []), strict=True):
        assert f"{name}: line {line} " in warning


@pytest.mark.parametrize("name", QUIRKS)
def test_reading_a_file_twice_changes_nothing(name):
    assert inspect_files([quirk_path(name)] * 2).runs == inspect_files([quirk_path(name)]).runs


@pytest.mark.parametrize("path", HELPDESK_FILES, ids=lambda path: path.name)
def test_helpdesk_matches_its_truth_in_any_line_order(path, tmp_path):
    found = inspect_files([path])
    check_helpdesk(path, found.runs, found.conversations)

    lines = plain_bytes(path).splitlines()
    random.Random(1).shuffle(lines)
    halves = [tmp_path / "a", tmp_path / "b"]
    halves[0].write_bytes(b"\n".join(lines[::2]))
    halves[1].write_bytes(b"\n".join(lines[1::2]))
    assert inspect_files(halves) == found
