"""A copy of one recipe, as its user's project, with the real framework installed."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from examples.recipes.record import ScriptedServer
from tests.support.needs import need

ROOT = Path(__file__).parents[2]
RECIPES = ROOT / "examples" / "recipes"
NAMES = ["langgraph", "pydantic-ai", "openai-agents", "google-adk", "vercel-ai"]


class RecipeProject:
    def __init__(self, name, folder):
        self.folder = folder
        if name == "vercel-ai":
            link, installed = "node_modules", RECIPES / name / "node_modules"
            self.app, self.agent = ["node", "--import", "tsx", "app.ts"], folder / "agent.ts"
        else:
            link, installed = ".venv", ROOT / ".venv-recipes"
            self.app, self.agent = [".venv/bin/python", "app.py"], folder / "agent.py"
        need(installed.is_dir(), f"The framework of the {name} recipe (run `make recipes`)")
        need(shutil.which("patch"), "patch")
        for path in (RECIPES / name).glob("*.*"):
            if path.is_file():
                shutil.copy(path, folder)
        (folder / link).symlink_to(installed)

    def start(self, *words, code=0, environment=None):
        given = {k: v for k, v in (environment or os.environ).items() if not k.startswith("REPLAYPROOF_")}
        done = subprocess.run(words, cwd=self.folder, env=given, capture_output=True, text=True, timeout=600)
        assert done.returncode == code, done.stdout + done.stderr + self._agent_output()
        return done.stdout

    def replayproof(self, *words, **options):
        return json.loads(
            self.start(Path(sys.executable).with_name("replayproof"), *words, "--json", **options)
        )

    def record(self):
        self.start(sys.executable, RECIPES / "record.py", *self.app)
        return self.replayproof("import", "--offline", "traces")

    def apply(self, patch):
        self.start("patch", "--fuzz=0", "--input", patch)

    def add_check(self):
        (scene,) = self.folder.glob("scenes/from-traces/*/scene.yaml")
        check = (RECIPES / "check.yaml").read_text()
        scene.write_text(scene.read_text().replace("\nchecks:\n", f"\nchecks:\n{check}"))

    def replay(self, *options, code=0):
        """Returns the report, and the requests that reached the scripted provider."""
        with ScriptedServer() as provider:
            options = ("--skip-judged", "--trials", "1", *options)
            report = self.replayproof("run", *options, code=code, environment=provider.environment())
        assert provider.exports == []
        return report, provider.requests

    @property
    def real_refunds(self):
        ledger = self.folder / "refunds.log"
        return ledger.read_text().split() if ledger.exists() else []

    def _agent_output(self):
        return "".join(
            path.read_text() for path in sorted(self.folder.glob(".replayproof/**/agent.log"))[-1:]
        )
