import json
import re

from portal.core.registry.operation import OPERATIONS
from replayproof.cli.formatters import FORMATTERS
from tests.support.team import work

ROUTES = {operation.command: operation.route for operation in OPERATIONS.values()}
RULE = {"assertions": [{"field": "run.tool_calls", "op": "not_contains", "value": "lookup_user_permissions"}]}
EVALUATOR = {"evaluator_id": "rule", "version": 1}
FIGURE = r"\d+\.\d% \(\d+\.\d% to \d+\.\d%\)"


def test_figures_are_printed_with_their_intervals(team):
    api = team.session()

    def shown(command, answer=None, **ids):
        text = FORMATTERS[command](answer or api.read(ROUTES[command].format(**ids)))
        print(text)
        return text

    team.record_file()
    rule = {"evaluator_id": "rule", "kind": "EVALUATOR_KIND_DETERMINISTIC", "config_json": json.dumps(RULE)}
    api.write("/evaluation/evaluators", rule)
    api.write("/evaluation/backfills", {"evaluator": EVALUATOR, "subject_kind": "SUBJECT_KIND_AGENT_RUN"})
    work()
    queue = api.write(ROUTES["review audit"], {"evaluator": EVALUATOR, "count": 5})
    assert "reviewers: every reviewer and admin" in shown("review audit", queue)
    metric = api.read(ROUTES["review rubrics get"].format(**queue["rubric"]))["questions"][0]["metric_name"]
    for item in api.write(ROUTES["review next"].format(**queue), {"count": 5})["items"]:
        api.write(ROUTES["review submit"].format(**item), {"answers": {metric: "pass"}})
    assert re.search(FIGURE, shown("review calibration", **EVALUATOR))
    assert re.search(rf"raw +{FIGURE}", shown("review corrected-rate", **EVALUATOR))

    judgment = {"subject_ref": item["subject_ref"], "metric_name": "tone", "numeric_value": 0}
    text = shown("evals annotations add", api.write("/evaluation/annotations", judgment))
    assert "numeric_value: 0" in text and text.endswith(f"\nProof: {item['proof_url']}")
