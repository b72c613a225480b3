"""A reader follows docs/tutorial.md, block by block, and sees what it shows."""

import os
import re
import shlex
import shutil
import subprocess
import textwrap
from pathlib import Path

from tests.docs.test_manual import DOCS, FENCED
from tests.support.needs import need
from tests.support.portal import PASSWORD


def test_the_tutorial_leads_from_a_conversation_to_a_gate(command):
    need(shutil.which("jq"), "jq")
    blocks = iter(text for _, text in FENCED.findall((DOCS / "tutorial.md").read_text())[1:])
    folder = command.folder
    command.env |= {
        "PATH": f"{Path(command.command).parent}{os.pathsep}{command.env['PATH']}",
        "REPLAYPROOF_PASSWORD": PASSWORD,
    }

    def shell(script, exits=0):
        options = {"cwd": folder, "env": command.env, "capture_output": True, "text": True}
        done = subprocess.run(["sh", "-ec", script], timeout=120, **options)
        assert done.returncode == exits, done.stdout + done.stderr
        return done.stdout

    def assert_shows(printed, shown):
        assert [line for line in shown.splitlines() if line not in printed] == []

    (folder / "traces.json").write_text(next(blocks))
    shell(next(blocks))
    (scene,) = folder.glob("scenes/from-traces/*/scene.yaml")
    scene.write_text(re.sub(r"(?m)^checks:\n(?: .*\n)+", next(blocks), scene.read_text()))
    agent, original = folder / "agent.py", next(blocks)
    agent.write_text(original)
    (folder / "replayproof.yaml").write_text(next(blocks))
    assert_shows(shell(next(blocks), exits=1), next(blocks))

    fix = textwrap.dedent(next(blocks))
    agent.write_text(original.replace("result = refund(**arguments)\n", fix))
    assert_shows(shell(next(blocks)), next(blocks))

    set_up, serve, _ = next(blocks).partition("replayproof serve")
    command.env["REPLAYPROOF_API_KEY"] = re.search(r"rp_\S{20,}", shell(set_up))[0]
    assert serve
    command.start()
    command.write(*shlex.split(next(blocks).replace("\\\n", ""))[1:])

    in_ci = next(blocks)
    assert command.url in shell(in_ci)
    agent.write_text(original)
    shell(in_ci, exits=1)
    assert "<failure" in (folder / "gate.xml").read_text()
    assert list(blocks) == []
