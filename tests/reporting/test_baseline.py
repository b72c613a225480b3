import json

import pytest

from replays.engine.errors import Refused
from replays.engine.reporting.baseline import read_baseline, save_baseline
from tests.reporting.records import crashed, invalid, run, scene, trial, write

RECORD = run(scene(trial(False, write(text="é\x00\u2028\ud83d")), invalid(), crashed()))


def refusal(root):
    with pytest.raises(Refused) as refused:
        read_baseline(root)
    return refused.value


def test_a_baseline_reads_back_the_same(tmp_path):
    path = save_baseline(tmp_path, RECORD)
    assert read_baseline(tmp_path) == RECORD
    assert list(path.parent.iterdir()) == [tmp_path / ".replayproof/baseline.json"]


def test_a_missing_one_says_how_to_save_it(tmp_path):
    assert refusal(tmp_path).code == "baseline_missing"
    assert "--save-baseline" in refusal(tmp_path).message


def test_a_newer_one_is_refused(tmp_path):
    save_baseline(tmp_path, RECORD).write_text(json.dumps({"version": 2}))
    assert refusal(tmp_path).code == "version_too_new"


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda _: "[]",
        lambda _: '{"version": 1}',
        lambda text: text.replace('"name": "no_reset"', '"title": "no_reset"'),
    ],
)
def test_a_damaged_one_is_refused_and_left_alone(tmp_path, damage):
    path = save_baseline(tmp_path, RECORD)
    path.write_text(damaged := damage(path.read_text()))
    assert refusal(tmp_path).code == "baseline_damaged"
    assert "--save-baseline" in refusal(tmp_path).message
    assert path.read_text() == damaged
