"""The rules that docs/architecture.md gives for the layout and for names."""

import ast
from collections import defaultdict
from pathlib import Path

from django.apps import apps

ROOT = Path(__file__).parents[1]
PACKAGES = ("portal", "evals", "annotations", "replays", "replayproof")
SOURCES = [
    path for package in PACKAGES for path in (ROOT / package).rglob("*.py") if "migrations" not in path.parts
]
LOADED_AT_START = ("queries", "operations", "erasers", "tasks", "admin")


def test_a_class_name_has_one_meaning():
    places = defaultdict(list)
    # Django requires each management command to be called Command.
    for path in (each for each in SOURCES if "management" not in each.parts):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                places[node.name.lstrip("_")].append(str(path.relative_to(ROOT)))
    assert "Refusal" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_each_app_lists_its_features():
    """An unlisted feature would register no operation, task or eraser."""
    ours = [app for app in apps.get_app_configs() if hasattr(app.module, "FEATURES")]
    assert len(ours) == 5
    for app in ours:
        found = {path.parent.name for role in LOADED_AT_START for path in Path(app.path).glob(f"*/{role}.py")}
        assert found - {"models"} <= set(app.module.FEATURES), app.name
