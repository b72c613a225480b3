"""A stored suite as files again."""

from collections.abc import Collection
from pathlib import Path

from replays.engine.scenes.bundle import Bundle
from replays.models import Suite, SuiteScene
from replays.models.packed import unpack


def bundle_of(suite: Suite, names: Collection[str] | None = None) -> Bundle:
    scenes = SuiteScene.across_projects.filter(suite=suite).order_by("name")
    if names is not None:
        scenes = scenes.filter(name__in=names)
    return Bundle(unpack(suite.packed_tools), {scene.name: scene.files for scene in scenes})


def write_suite(suite: Suite, root: Path, names: Collection[str] | None = None) -> None:
    """With `names`, only those scenes, whose trials then lack the other scenes' calls as examples."""
    bundle_of(suite, names).write(root)
