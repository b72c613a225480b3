"""Keep an evaluator's id when an erased user or session has the same short id by chance."""

from evals.models import EvaluatorVersion
from portal.runs.erasure.id_matcher import IdKind
from portal.runs.erasure.targets import NAMESAKES

NAMESAKES.append((IdKind.OTHER, lambda project, name: EvaluatorVersion.of(project).filter(evaluator_id=name)))
