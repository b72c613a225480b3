"""The product as pip installs it, away from the checkout."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv

import httpx
import pytest

from tests.portal.traces.expectations import ROOT
from tests.support.needs import need
from tests.support.portal import ALL_SCOPES, DIRECT

OFFLINE = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wheel(folder):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    git = need(shutil.which("git"), "git")
    run(git, "init", "--quiet", folder)
    in_tree = [git, "--git-dir", folder / ".git", "--work-tree", ROOT]
    run(*in_tree, "add", "--all", cwd=ROOT)
    author = "-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
    run(*in_tree, *author, "commit", "--quiet", "--message", "Snapshot", cwd=ROOT)
    return f"git+{folder.as_uri()}"


def install(source, folder):
    """Dependencies are borrowed from this environment. A path file's own path files, our editable
    install among them, are not read."""
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin" / "python"
    run(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", source, cwd=folder)
    return python


@pytest.mark.parametrize("build", [wheel, git_url])
def test_demo_and_serve_run_beside_the_users_own_evals(command, tmp_path_factory, request, build):
    if build is git_url:
        # pip builds the same wheel from it, and the other case shows that its migrations work.
        request.getfixturevalue("migrated_command")
    python = install(build(tmp_path_factory.mktemp("source")), tmp_path_factory.mktemp("environment"))
    find = "from importlib.util import find_spec; print(find_spec('evals'), find_spec('portal'))"
    assert run(python, "-c", find, cwd=command.folder) == "None None\n"

    (command.folder / "evals").mkdir()
    (command.folder / "evals" / "__init__.py").write_text("raise RuntimeError('not ours')")
    command.command = str(python.with_name("replayproof"))
    demo = command.start("demo", "--no-replays")
    assert demo.wait_for(r"61 runs and [1-9]\d+ scores are in helpdesk-demo\.\n")
    command.stop()

    page = httpx.get(f"{command.start().url}/accounts/login/", **DIRECT)
    assert page.status_code == 200
    assert "Replayproof" in page.text
    files = re.findall(r'"(/static/[^"]+)"', page.text)
    assert {httpx.get(command.url + file, **DIRECT).status_code for file in files} == {200}
    if build is wheel:
        check_commands_find_the_servers_packages(command)


def check_commands_find_the_servers_packages(portal):
    """In a checkout they are on the path anyway, so only an installed command can show a late import."""
    scopes = "--scopes", ALL_SCOPES
    key = portal.json("admin", "create-key", "--project", "helpdesk-demo", *scopes)["key"]
    portal.env["REPLAYPROOF_API_KEY"] = key
    # With the help desk's tools wrapped, or it could not be shown to make no reset.
    shutil.copy(ROOT / "examples" / "helpdesk" / "tools.py", portal.folder)
    agent = "import tools\nfrom replayproof_sdk import chat\nchat(lambda messages: 'No')\n"
    (portal.folder / "agent.py").write_text(agent)
    python = shlex.quote(portal.command.removesuffix("replayproof") + "python")
    portal.json("traces", "export", "--output", "traces.jsonl")
    scene = portal.json("import", "--offline", "traces.jsonl")["scenes"][0]["path"]
    done = portal.run("run", scene, "--agent", f"{python} agent.py", "--trials", 1, "--upload", "--json")
    replay_id = json.loads(done.stdout)["replay_id"]
    never = [{"kind": "write", "must": "never", "tool": "trigger_password_reset"}]
    portal.write(
        "evals", "gates", "create", "--gate-id", "g", "--name", "G", "--conditions", json.dumps(never)
    )
    checked = portal.json(
        "evals", "gates", "check", "g", "--replay-id", replay_id, "--export", "decision.json"
    )
    assert checked["structuredContent"]["receipt"]["outcome"] == "pass"
    assert portal.json("verify", "decision.json")["verified"]
