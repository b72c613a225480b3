"""Draws requests from an OpenAPI document with schemathesis, and prints a line of JSON an operation.

It is a program of its own. Hypothesis mixes in constants from whichever modules are imported, and
schemathesis changes Hypothesis for the whole process. It sends nothing anywhere.
"""

import json
import sys
from pathlib import Path
from random import Random
from urllib.parse import unquote

import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from schemathesis import GenerationMode


def draw(operation, mode, count, start):
    cases = []

    @seed(start)
    @settings(
        max_examples=count,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(mode))
    def keep(case):
        cases.append(case)

    keep()
    return cases


def plain(case):
    path = {name: unquote(str(value)) for name, value in (case.path_parameters or {}).items()}
    parts = {"path": path, "query": case.query or {}, "headers": dict(case.headers or {})}
    return parts | ({"body": case.body} if isinstance(case.body, dict | list | str | int | float) else {})


def main(document, count, start):
    schema = schemathesis.openapi.from_dict(json.loads(Path(document).read_text()))
    schema.validate()
    modes = list(GenerationMode)
    for found in schema.get_all_operations():
        operation = found.ok()
        name = operation.definition.raw["operationId"]
        # Each field at and just past its bounds, and of each wrong type.
        edges = schema.iter_coverage_cases(
            operation, generation_modes=modes, generation_config=schema.config.generation
        )
        edges = [case for case in edges if case.method.upper() == operation.method.upper()]
        cases = Random(f"{start}{name}").sample(edges, min(len(edges), 2 * count))
        cases += [case for mode in modes for case in draw(operation, mode, count, start)]
        print(json.dumps([name, [plain(case) for case in cases]], default=repr), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
