"""The PandaLM test set (Wang et al., ICLR 2024), labelled by its three human annotators. Not ours to ship."""

import gzip
import json
from pathlib import Path
from statistics import mode

import pytest

from portal.stats.agreement import Confusion, cohen_kappa, krippendorff_alpha

DATA = Path(__file__).parents[4] / "shared/data/human-labels"
VERDICTS = {"0": 0, "Tie": 0, "1": 1, "2": 2}

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="The PandaLM labels are not in the repository.")


def read(name):
    return json.loads(gzip.decompress((DATA / f"{name}-v1.json.gz").read_bytes()))


@pytest.fixture(scope="module")
def expected():
    return json.loads((DATA / "expected.json").read_bytes())


@pytest.fixture(scope="module")
def labels():
    return {item["idx"]: [item[f"annotator{n}"] for n in (1, 2, 3)] for item in read("pandalm-testset")}


@pytest.mark.parametrize(("a", "b"), [(1, 2), (1, 3), (2, 3)])
def test_kappa_between_annotators(labels, expected, a, b):
    kappa = cohen_kappa([(item[a - 1], item[b - 1]) for item in labels.values()])
    assert kappa.count == expected["items"]
    assert round(kappa.value, 4) == expected["cohen_kappa"][f"{a}-{b}"]
    assert round(kappa.value, 2) == expected["published_cohen_kappa"][f"{a}-{b}"]


def test_alpha_between_annotators(labels, expected):
    alpha = krippendorff_alpha(list(labels.values()), "nominal")
    assert round(alpha, 4) == expected["krippendorff_alpha_nominal"]


@pytest.mark.parametrize(
    ("judge", "file", "field"),
    [
        ("gpt-3.5-turbo", "pandalm-gpt-3.5-turbo-testset", "gpt_result"),
        ("pandalm-7b", "pandalm-7b-testset", "pandalm_result"),
    ],
)
def test_judge_against_the_majority(labels, expected, judge, file, field):
    figures = expected["judges"][judge]
    pairs = [
        (mode(labels[item["idx"]]), VERDICTS[str(item[field])])
        for item in read(file)
        if str(item[field]) in VERDICTS
    ]
    kappa = cohen_kappa(pairs)
    assert (kappa.count, round(kappa.value, 4)) == (figures["usable"], figures["cohen_kappa_on_usable"])
    rows = figures["confusion_rows_human_cols_judge"]
    for label, row in enumerate(rows):
        table = Confusion.of((human == label, verdict == label) for human, verdict in pairs)
        assert (table.both_pass, table.sensitivity.count) == (row[label], sum(row))
        assert table.judge_only == sum(other[label] for other in rows) - row[label]
