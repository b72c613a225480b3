"""A stored scene as the portal plays it: trusted with less than a local one, and with evaluators added."""

import json
from collections.abc import Sequence
from typing import Any

from evals.models import EvaluatorVersion
from replays.engine.scenes.checks import KINDS, Check
from replays.engine.scenes.scene import Scene


def as_check(version: EvaluatorVersion) -> Check:
    config = json.loads(version.config_json) | ({"model": version.model} if version.model else {})
    key = next(key for key, kind in KINDS.items() if kind == version.kind)
    return Check.model_validate({"name": version.handle, key: config})


def prepared(scene: Scene, added: Sequence[Check]) -> Scene:
    names = {check.name for check in added}
    changes: dict[str, Any] = {
        "checks": [*(check for check in scene.checks if check.name not in names), *added],
        # A pure tool's real body runs, which only the operator's `tools.pure` may allow.
        "tools": [
            tool.model_copy(update={"effect": "read"}) if tool.effect == "pure" else tool
            for tool in scene.tools
        ],
    }
    return scene.model_copy(update=changes)
