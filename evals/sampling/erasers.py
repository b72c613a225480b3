"""Erases the ids of users, sessions and runs from sampling rules' filters and from jobs."""

from evals.models import SamplingRule
from portal.runs.erasure.erasers import MentionEraser, ScanStage, eraser


@eraser
class RuleFilters(MentionEraser):
    place = "sampling rules' filters"
    stage = ScanStage.SETTINGS
    clears = {SamplingRule: ("filter",)}
