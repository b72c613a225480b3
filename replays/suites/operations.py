"""The operation that uploads scenes as a suite's next version."""

from typing import Any

from pydantic import Field

from portal.core.actors import Actor
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from replayproof.common.text import counted
from replays.engine.scenes.bundles import NO_TOOLS, Bundle
from replays.suites.queries import SuiteView, suite_view
from replays.suites.validation import Packable, check_bundle, upload_refusals
from replays.suites.versions import SuiteId, store_suite, suite_versions

MOST_WARNINGS = 20


class NewSuite(Packable):
    suite_id: SuiteId
    tools: str = Field(NO_TOOLS, description="The text of scenes/tools.json.")
    scenes: dict[str, dict[str, str]] = Field(
        min_length=1, description="By a scene's name, each file's text by its name."
    )

    def bundle(self) -> Bundle:
        scenes = {
            name: {file: _without_byte_order_mark(text) for file, text in files.items()}
            for name, files in self.scenes.items()
        }
        with upload_refusals():
            return Bundle(_without_byte_order_mark(self.tools), scenes)


def _without_byte_order_mark(text: str) -> str:
    """Reading a file drops the mark, but stored text is also parsed directly, without a file."""
    return text.lstrip("\ufeff")


class UploadedSuite(SuiteView):
    # False when a version with the same content was there already.
    created: bool


@register
class UploadSuite(Write[NewSuite, UploadedSuite]):
    """Store scenes as a suite's next version, as `replayproof scenes upload` does."""

    name = "upload_suite"
    route = "/replays/suites"
    command = None
    scopes = (Scope.EVALS_WRITE,)

    def plan(self, actor: Actor, arguments: NewSuite) -> Plan:
        content_hash, count = arguments.bundle().content_hash(), len(arguments.scenes)
        versions = suite_versions(actor.project, arguments.suite_id)
        effect = (
            f"{counted(count, 'scene')} will become the next version of {arguments.suite_id}. Nothing is run."
        )
        if equal := versions.filter(content_hash=content_hash).first():
            effect = f"Nothing changes: {equal} has the same content."
        proposed = {"suite_id": arguments.suite_id, "scenes": count, "content_hash": content_hash}
        return Plan(before=None, proposed=proposed, effects=[effect])

    def illustrate(self, actor: Actor, arguments: NewSuite) -> dict[str, Any]:
        # This is too slow to repeat under the lock, and only a preview of these files gives a token.
        return {"warnings": check_bundle(arguments.bundle())[:MOST_WARNINGS]}

    def apply(self, actor: Actor, arguments: NewSuite) -> UploadedSuite:
        bundle, versions = arguments.bundle(), suite_versions(actor.project, arguments.suite_id)
        equal = versions.filter(content_hash=bundle.content_hash()).first()
        number = (versions.values_list("version", flat=True).first() or 0) + 1
        suite = equal or store_suite(actor, arguments.suite_id, number, bundle)
        return UploadedSuite(**dict(suite_view(actor, suite, len(bundle.scenes))), created=not equal)

    def summarise(self, arguments: NewSuite, receipt: UploadedSuite) -> str:
        verb = "Uploaded" if receipt.created else "Uploaded again"
        scenes = counted(receipt.scene_count, "scene")
        return f"{verb} {scenes} as {receipt.suite_id} version {receipt.version}."
