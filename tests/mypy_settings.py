"""The settings that mypy's Django plugin loads. Loading makes a data folder, so it gets one of its own."""

import os
from pathlib import Path

os.environ.pop("REPLAYPROOF_DATABASE_URL", None)
os.environ["REPLAYPROOF_HOME"] = str(Path(__file__).parents[1] / ".mypy_cache" / "home")

from portal.site.settings import *  # noqa: F403
