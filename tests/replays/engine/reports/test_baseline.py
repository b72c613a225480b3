import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from replayproof.common.refusals import Refusal
from replays.engine.files import json_document, write_text
from replays.engine.reports.baseline import BASELINE, read_baseline, save_baseline
from replays.engine.reports.comparison import compare
from replays.engine.reports.wording import comparison_totals, warnings
from replays.engine.scenes.folders import IMPORTED, PROVENANCE, scene_name
from tests.replays.engine.reports.records import (
    check,
    crashed,
    invalid,
    passing,
    run,
    scene,
    skipped,
    trial,
    write,
)

RECORD = run(scene(trial(False, write(text="é\x00\u2028\ud83d")), invalid(), crashed()))


def saved(root):
    save_baseline(root, RECORD)
    return root / BASELINE


def refusal(root):
    with pytest.raises(Refusal) as refused:
        read_baseline(root)
    return refused.value


def test_a_baseline_reads_back_the_same(tmp_path):
    path = saved(tmp_path)
    assert dict(read_baseline(tmp_path)) == dict(RECORD) | {"earlier": {}, "traces": {}}
    assert list(path.parent.iterdir()) == [tmp_path / ".replayproof/baseline.json"]


def test_a_missing_one_says_how_to_save_it(tmp_path):
    assert refusal(tmp_path).code == "baseline_missing"
    assert "--save-baseline" in refusal(tmp_path).message


def test_a_newer_one_is_refused(tmp_path):
    saved(tmp_path).write_text(json.dumps({"version": 2}))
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
    path = saved(tmp_path)
    path.write_text(damaged := damage(path.read_text()))
    assert refusal(tmp_path).code == "baseline_damaged"
    assert "--save-baseline" in refusal(tmp_path).message
    assert path.read_text() == damaged
    copy = save_baseline(tmp_path, RECORD).damaged_copy
    assert ((tmp_path / copy).read_text(), read_baseline(tmp_path).scenes) == (damaged, RECORD.scenes)


def test_saving_one_test_keeps_the_others_of_a_released_baseline_and_how_they_ran(tmp_path):
    first = run(passing(3, 3, "a"), passing(2, 3, "b"), model_answers="recorded")
    write_text(tmp_path / BASELINE, json_document(first.model_dump()))
    for run_id in ("run-2", "run-3"):
        done = save_baseline(tmp_path, run(passing(0, 1, "a"), run_id=run_id))
    baseline = read_baseline(tmp_path)
    assert (done.saved, done.kept, baseline.scenes) == (["a"], ["b"], [passing(0, 1, "a"), first.scenes[1]])
    mode, earlier = warnings(compare(baseline, run(passing(1, 1, "a"), passing(1, 1, "b"))))
    assert mode.startswith("The baseline of b ran with --model-answers recorded")
    assert earlier.endswith("b (run-1).")
    assert warnings(compare(baseline, run(passing(1, 1, "a")))) == []


CUT = trial(ended="time_limit")
JUDGED = trial(checks=[check(True), check(True, "resolves")])


@pytest.mark.parametrize(
    ("old", "new", "replaces"),
    [
        (passing(3, 3), scene(crashed(), crashed(), crashed()), False),
        (passing(3, 3), scene(trial(), trial(), crashed()), False),
        (passing(3, 3), scene(trial(), trial(), invalid()), False),
        (passing(3, 3), scene(CUT, CUT, CUT), False),
        (passing(3, 3), scene(trial(), planned=3), False),
        (passing(3, 3), scene(), False),
        (passing(1, 1), scene(trial(), crashed(), crashed()), False),
        (scene(CUT), scene(crashed()), False),
        (scene(crashed()), scene(invalid()), False),
        (passing(1, 1), scene(trial(None)), False),
        (passing(1, 1), scene(trial(checks=[check(None, "renamed")])), False),
        (scene(JUDGED), scene(trial(checks=[check(False), check(None, "resolves")])), False),
        (scene(JUDGED), scene(trial(checks=[check(True), skipped()])), False),
        (scene(JUDGED), passing(1, 1), True),
        (scene(trial(None)), scene(trial(None, write())), True),
        (passing(3, 3), passing(0, 1), True),
        (passing(3, 3), scene(*[trial()] * 19, invalid()), True),
        (scene(CUT, CUT), scene(CUT), True),
        (scene(crashed(), crashed()), scene(crashed()), True),
    ],
)
def test_broken_trials_replace_no_better_baseline_and_hold_up_no_other_test(tmp_path, old, new, replaces):
    save_baseline(tmp_path, run(old, passing(0, 1, "other")))
    save_baseline(tmp_path, run(new, passing(1, 1, "other"), run_id="run-2"))
    assert read_baseline(tmp_path).scenes == [new if replaces else old, passing(1, 1, "other")]


def test_a_test_leaves_only_when_its_scene_is_gone(tmp_path):
    save_baseline(tmp_path, run(*(passing(1, 1, name) for name in "abc")))
    done = save_baseline(tmp_path, run(passing(1, 1, "a"), scene(crashed(), name="b")), {"a", "b"})
    assert (done.removed, [each.name for each in read_baseline(tmp_path).scenes]) == (["c"], ["a", "b"])


def test_tests_with_no_graded_check_are_not_counted_as_unmoved():
    before = run(*(scene(trial(None), name=name) for name in "ab"), passing(1, 1, "c"))
    after = run(passing(1, 1, "a"), scene(trial(True, write()), name="b"), passing(1, 1, "c"))
    totals = comparison_totals(compare(before, after))
    assert totals.startswith("2 scenes compared: 1 moved, 1 did not; 1 had no check graded on both sides")


def test_a_baseline_follows_a_renamed_folder(tmp_path):
    folder = tmp_path / IMPORTED / scene_name("Hello", "trace-1", ())
    write_text(folder / PROVENANCE, json_document({"trace_ids": ["trace-1"]}))
    write_text(tmp_path / BASELINE, json_document(run(passing(1, 1, folder.name)).model_dump()))
    for name in ("greeting", "welcome"):
        folder = folder.rename(folder.with_name(name))
        done = save_baseline(tmp_path, run(scene(crashed(), name=name), passing(1, 1, "b")), {name, "b"})
        assert (done.kept, read_baseline(tmp_path).scenes[0]) == ([name], passing(1, 1, name))


def test_runs_that_save_together_keep_each_others_tests(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: save_baseline(tmp_path, run(passing(1, 1, name))), "abcdefgh"))
    assert len(read_baseline(tmp_path).scenes) == 8
