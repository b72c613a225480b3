from collections.abc import Mapping

from portal.core.actors import Actor
from replays.engine.scenes.bundle import Bundle
from replays.models import Suite, SuiteScene
from replays.models.packed import pack


def keep_suite(
    actor: Actor, suite_id: str, version: int, bundle: Bundle, left_out: Mapping[str, str] | None = None
) -> Suite:
    """Call it with the project locked. Only a dataset's suite has `left_out`, even if it is empty."""
    suite = Suite.across_projects.create(
        project=actor.project,
        suite_id=suite_id,
        version=version,
        from_dataset=left_out is not None,
        left_out=dict(left_out or {}),
        content_hash=bundle.content_hash(),
        packed_tools=pack(bundle.tools),
        created_by=actor.label,
    )
    # Last name first: lists show the newest row first, and so read in the order of the names.
    SuiteScene.across_projects.bulk_create(
        (
            SuiteScene(project=actor.project, suite=suite, name=name, packed_files=pack(bundle.scenes[name]))
            for name in sorted(bundle.scenes, reverse=True)
        ),
        batch_size=100,
    )
    return suite
