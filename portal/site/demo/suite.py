"""The help-desk traces as a suite, with the example's checks."""

import runpy
import tempfile
from pathlib import Path

from portal.core.actors import Actor
from portal.core.registry.invoke import apply_at_once
from portal.traces.spool import gather
from replays.engine.importing.importer import Options, import_traces
from replays.engine.scenes.bundle import Bundle
from replays.engine.scenes.layout import scene_folders
from replays.models import Suite
from replays.suites.operations import UploadSuite
from replays.suites.versions import suite_versions

SUITE = "helpdesk"


def ensure_suite(operator: Actor, traces: Path, example: Path) -> Suite:
    """Its first version, whatever has been uploaded under the name since."""
    versions = suite_versions(operator.project, SUITE)
    if not versions.exists():
        with tempfile.TemporaryDirectory(prefix="replayproof-demo-") as scratch, gather([traces]) as gathered:
            root = Path(scratch)
            import_traces(gathered, root, Options())
            runpy.run_path(str(example / "add_checks.py"))["add_checks"](root)
            bundle = Bundle.read(root, scene_folders(root))
        apply_at_once(
            UploadSuite(), operator, {"suite_id": SUITE, "tools": bundle.tools, "scenes": bundle.scenes}
        )
    return versions.get(version=1)
