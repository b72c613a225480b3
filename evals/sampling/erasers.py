from evals.models import SamplingRule
from portal.runs.erasure.erasers import MentionEraser, ScanStage, eraser


@eraser
class RuleFilters(MentionEraser):
    place = "sampling rules' filters"
    stage = ScanStage.SETTINGS
    clears = {SamplingRule: ("filter",)}
