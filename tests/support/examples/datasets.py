from annotations.models import Queue, QueueItem
from evals.models import DatasetItem
from tests.portal.traces.spans import run_id
from tests.support.team import MARK

DATASET = f"{MARK}-cases"


def _import(team, dataset_id, *case_ids):
    rows = "".join(f"{case_id},Is {MARK} in?,Yes.,find_item\n" for case_id in case_ids)
    header = "case_id,input,expected_output,expected_calls\n"
    team.do("import_dataset_cases", dataset_id=dataset_id, content=header + rows)


def add_rows(team, number):
    """The first call makes version 1 with a run, and version 2 with three more cases."""
    if number == 1:
        team.do("add_dataset_cases", dataset_id=DATASET, filter={"run_ids": [run_id(1)]})
        team.do("freeze_dataset", dataset_id=DATASET)
    else:
        _import(team, f"{DATASET}-{number}", "a")
    _import(team, DATASET, *(f"{letter}{number}" for letter in "abc"))
    team.do("freeze_dataset", dataset_id=DATASET)


def _settled_queue(team):
    from tests.support.requests import do_as

    asked = {"rubric_id": f"{MARK}1", "version": 1}
    queue_id = team.do("create_review_queue", name=f"{MARK} settled", rubric=asked, blind=False).queue_id
    team.do("fill_review_queue", queue_id=queue_id, filter={"run_ids": [run_id(1)]})
    item = QueueItem.of(team.project).get(queue=Queue.of(team.project).get(queue_id=queue_id))
    do_as(team, "admin", "submit_review", item_id=item.item_id, answers={"says_yes": "pass"})
    return str(queue_id)


def examples(team):
    dataset = {"dataset_id": DATASET}
    version = dataset | {"version": 2}
    _import(team, DATASET, "unfrozen")
    return {
        "add_dataset_cases": dataset | {"filter": {"run_ids": [run_id(1001)]}},
        "add_reviewed_dataset_cases": dataset | {"queue_id": _settled_queue(team)},
        "compare_dataset_versions": version,
        "export_dataset": version,
        "freeze_dataset": dataset,
        "get_dataset_version": version,
        "import_dataset_cases": {"dataset_id": "imported", "content": "input\nHello\n"},
        "list_dataset_cases": version,
        "list_dataset_versions": dataset,
        "list_datasets": {},
        "remove_dataset_case": dataset | {"case_id": "a1"},
        "update_dataset_case": dataset | {"case_id": "b1", "expected_output": "No."},
    }


def page_needs(team, ids):
    """What the addresses of the dataset pages need. Call it after `examples`."""
    recorded = DatasetItem.of(team.project).filter(version__dataset__dataset_id=DATASET, case_id=run_id(1))
    return {
        "add_reviewed_cases": ([ids["add_reviewed_dataset_cases"]["queue_id"]], {}),
        "case_steps": ([recorded.first().evidence_digest, 1], {}),
        "compare_dataset_versions": ([DATASET, 2], {}),
        "dataset": ([DATASET], {}),
        "dataset_case": ([DATASET], {"version": 2, "case_id": run_id(1)}),
        "dataset_version": ([DATASET, 2], {}),
        "edit_case": ([DATASET], {"case_id": "b1"}),
        "export_dataset": ([DATASET], {}),
        "freeze_dataset": ([DATASET], {}),
        "remove_case": ([DATASET], {"case_id": "a1"}),
    }
