"""One dataset, worked on over the API."""

from base64 import b64encode

from evals.datasets.cases import case_traces
from portal.traces.build import build_run
from portal.traces.fragments import read_spans
from tests.annotations.review_team import Caller
from tests.support.requests import call

NAME = "regressions"


class DatasetClient:
    def __init__(self, api, name=NAME):
        self.api, self.name = api, name

    def do(self, operation, /, **arguments):
        return Caller(self.api).do(operation, dataset_id=self.name, **arguments)

    def refused(self, operation, /, **arguments):
        answer = call(self.api, operation, {"dataset_id": self.name} | arguments)
        assert answer.status_code >= 400, answer.text
        return answer.json()["error"]

    def effects(self, operation, /, **arguments):
        answer = call(self.api, operation, {"dataset_id": self.name} | arguments)
        return " ".join(answer.json()["structuredContent"]["preview"]["details"]["effects"])

    def add(self, **arguments):
        return counts(self.do("add_dataset_cases", **arguments))

    def load(self, text):
        return counts(self.do("import_dataset_cases", content_base64=b64encode(text.encode()).decode()))

    def freeze(self):
        return self.do("freeze_dataset")

    def cases(self, **query):
        return {case["case_id"]: case for case in self.do("list_dataset_cases", **query)["cases"]}

    def export(self, **query):
        pages = [self.do("export_dataset", limit=2, **query)]
        while cursor := pages[-1]["pagination"]["next_cursor"]:
            pages.append(self.do("export_dataset", limit=2, cursor=cursor, **query))
        return "".join(page["content"] for page in pages)


def counts(receipt):
    return receipt["added"], receipt["updated"], receipt["unchanged"]


def item_runs(item):
    return [build_run(run_id, read_spans(protobuf)) for run_id, protobuf in case_traces(item)]
