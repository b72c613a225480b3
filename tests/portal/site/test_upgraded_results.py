"""Release 0.1.0 wrote the backup beside this file. Never remake it.

`says_yes` scored six runs and their conversations, and `liked`, which reads feedback, scored the runs.
Run 4 had feedback by then. Afterwards runs 1 and 4 got feedback, and run 3 a tool call. Late roots put
runs 5 and 6 into the sessions `rescored`, which was then scored, and `renamed`, which was not.
Run 1's feedback has the span id of its root, so the release lost that run's answer and session.
"""

import json
from pathlib import Path

from benchmarks.many_runs import inside
from tests.portal.traces.spans import run_id

BACKUP = Path(__file__).with_name("released-0.1.0-late-spans.backup")


def test_released_results_know_what_made_them_stale_and_can_be_replaced(blank):
    blank.json("restore", BACKUP)
    before, after = json.loads(inside(blank, __name__))
    runs = [run_id(number) for number in range(7)]
    assert before == {
        "stale": {
            "says_yes run": [runs[3], runs[5], runs[6]],
            "liked run": [runs[1], *runs[3:]],
            "says_yes conversation": [runs[6], "grown"],
        },
        "replaced": [runs[5]],
        "run 1": ["No.", "rated"],
        "scored and stale": {"says_yes run": [6, 3], "liked run": [6, 5], "says_yes conversation": [5, 2]},
    }
    assert (after["stale"], len(after["replaced"])) == ({}, 11)
    assert after["scored and stale"] == {
        "says_yes run": [6, 0],
        "liked run": [6, 0],
        "says_yes conversation": [5, 0],
    }


def before_and_after_scoring_again():
    """Runs in a process of its own, on the restored database."""
    from evals.models import EvaluatorVersion, Result
    from evals.results.freshness import NEWEST, STALE
    from evals.results.metrics import figures_for, metrics
    from evals.results.subjects import NOUNS
    from portal.core.actors import operator_actor
    from portal.core.models import Project
    from portal.core.registry.invoke import apply_at_once
    from portal.core.registry.operation import OPERATIONS
    from tests.portal.runs.test_tallies import PERIODS, tally_all
    from tests.support.team import work

    actor = operator_actor(Project.objects.get())
    results = Result.of(actor.project).order_by("subject_ref")

    def figures():
        return metrics(list(EvaluatorVersion.of(actor.project)), figures_for(actor, PERIODS[0]))

    def state():
        tally_all()
        stale = {}
        for each in results.filter(NEWEST).alias(stale=STALE).filter(stale=True):
            stale.setdefault(f"{each.evaluator.evaluator_id} {NOUNS[each.subject_kind]}", []).append(
                each.subject_ref
            )
        return {
            "stale": stale,
            "run 1": results.filter(subject_ref=run_id(1)).values_list("run__output", "run__conversation_id")[
                0
            ],
            "replaced": [each.subject_ref for each in results.exclude(NEWEST)],
            "scored and stale": {
                f"{each.version.evaluator_id} {NOUNS[each.subject_kind]}": [each.whole.scored, each.stale]
                for each in figures()
            },
        }

    before = state()
    for each in figures():
        asked = {"evaluator": each.version.ref, "subject_kind": each.subject_kind, "rescore": True}
        apply_at_once(OPERATIONS["create_backfill"], actor, asked)
    work()
    return before, state()


if __name__ == "__main__":
    import django

    django.setup()
    print(json.dumps(before_and_after_scoring_again()))
