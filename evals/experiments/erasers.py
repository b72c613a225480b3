"""Erase a person's ids from experiments, and keep what they need to know about an erased run."""

from collections.abc import Sequence

from evals.experiments.trials import faults_of_bound_runs
from evals.models import Binding, Experiment, Variant
from portal.runs.erasure.erasers import ErasureBatch, MentionEraser, RunEraser, ScanStage, eraser
from portal.runs.erasure.id_matcher import IdKind
from portal.runs.erasure.targets import NAMESAKES
from portal.runs.models import StoredRun


@eraser
class UnansweredBindingEraser(RunEraser[StoredRun]):
    """Marks the bindings of runs that never answered, since a tombstone no longer shows whether it did."""

    place = "experiments' unanswered runs"
    clears = {Binding: ("valid",)}

    def find(self, batch: ErasureBatch) -> list[StoredRun]:
        bound = Binding.across_projects.filter(run__in=batch.pks).values("run")
        runs = StoredRun.production(batch.project).filter(pk__in=bound)
        return list(runs.filter(pk__in=list(faults_of_bound_runs(runs))).only("pk"))

    def erase(self, batch: ErasureBatch, found: Sequence[StoredRun]) -> None:
        self.redact(Binding.across_projects.filter(run__in=found), valid=False)


@eraser
class VariantFilterEraser(MentionEraser):
    place = "experiments' filters"
    stage = ScanStage.SETTINGS
    clears = {Variant: ("filter", "name")}


@eraser
class ExperimentDescriptionEraser(MentionEraser):
    place = "experiments' descriptions"
    stage = ScanStage.SETTINGS
    clears = {Experiment: ("description",)}


# An experiment can have the same name as a short user id by chance, and must keep that name.
NAMESAKES.append((IdKind.OTHER, lambda project, name: Experiment.of(project).filter(experiment_id=name)))
