"""Judges, and what they would be shown."""

import json

from evals.scoring.judge import Judge
from evals.scoring.patterns import Redactor

LEVELS = [{"name": "good", "description": "It helped.", "score": 1}, {"name": "bad", "score": 0}]
EVERYTHING = ["messages", "tool_calls", "context"]


def judge(**config):
    return Judge(json.dumps({"question": "Did it help?", "levels": LEVELS} | config))


def prompt(*runs, patterns=(), most_bytes=None, **config):
    return judge(**config).prompt(runs, Redactor(patterns), most_bytes)


def events(made):
    return json.loads(made.messages[1]["content"])["events"]
