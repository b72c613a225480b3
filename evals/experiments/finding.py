from django.db.models import QuerySet

from evals.models import Backfill, Experiment, Variant
from portal.core.models import Project
from replayproof.common.refusals import did_you_mean, not_found


def experiments_of(project: Project) -> QuerySet[Experiment]:
    return Experiment.of(project).select_related("project", "dataset_version__dataset")


def find_experiment(project: Project, experiment_id: str) -> Experiment:
    if found := experiments_of(project).filter(experiment_id=experiment_id).first():
        return found
    hint = did_you_mean(experiment_id, Experiment.of(project).values_list("experiment_id", flat=True))
    raise not_found("experiment with this id", hint.strip() or "List the experiments to find it.")


def variants_of(experiment: Experiment) -> list[Variant]:
    """The baseline first."""
    return list(experiment.variants.order_by("pk"))


def find_variant(experiment: Experiment, name: str) -> Variant:
    variants = {variant.name: variant for variant in variants_of(experiment)}
    if name not in variants:
        raise not_found("variant of this name", f"{experiment.experiment_id} has {', '.join(variants)}.")
    return variants[name]


def backfills_of(experiment: Experiment) -> list[Backfill]:
    """One for each evaluator, in the order given."""
    return list(experiment.backfills.select_related("evaluator").order_by("pk"))
