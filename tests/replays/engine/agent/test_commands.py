import os
import sys

import pytest

from replayproof.common.refusals import Refusal
from replays.engine.agent.launcher import open_launcher, read_command
from replays.engine.agent.supervisor import ExitHandlers


def refusal(command, folder, warm=False, path=os.defpath):
    with pytest.raises(Refusal) as caught:
        open_launcher(command, folder, warm=warm, environment={"PATH": path})
    return caught.value


def program(path, text):
    path.write_text(text)
    path.chmod(0o755)


def test_a_command_is_split_as_a_shell_would_but_nothing_is_expanded(tmp_path):
    program(tmp_path / "my agent", "#!/bin/sh\n")
    words = read_command("""'./my agent' "a && b" '|' $HOME *""", tmp_path, {})
    assert words == [str(tmp_path / "my agent"), "a && b", "|", "$HOME", "*"]


@pytest.mark.parametrize("command", ["", "  ", [], "sh 'open", "sh a && sh b", "sh a > log", "KEY=1 sh a"])
def test_a_command_that_cannot_work_is_refused(tmp_path, command):
    assert refusal(command, tmp_path).code == "bad_agent_command"


def test_a_missing_python_says_what_to_write(tmp_path):
    program(tmp_path / "python3", "#!/bin/sh\n")
    refused = refusal("python agent.py", tmp_path, path=str(tmp_path))
    assert refused.code == "agent_not_found"
    assert "virtual environment" in refused.message and "python3" in refused.message


def test_a_script_without_its_interpreter_is_refused(tmp_path):
    (tmp_path / "agent.py").touch()
    assert "Name its interpreter" in refusal("agent.py", tmp_path).message


def test_a_program_that_the_system_cannot_run_is_refused(tmp_path):
    program(tmp_path / "agent", "#!/no/such/interpreter\n")
    launcher = open_launcher("./agent", tmp_path, warm=False, environment={})
    with pytest.raises(Refusal) as caught:
        launcher.start({}, tmp_path / "output", ExitHandlers(), None)
    launcher.close()
    assert caught.value.code == "agent_not_started"


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (["sh", "agent.sh"], "warm_needs_python"),
        ([sys.executable], "warm_needs_python"),
        ([sys.executable, "-c", "pass"], "warm_needs_python"),
        ([sys.executable, "-m"], "warm_needs_python"),
        ([sys.executable, "missing.py"], "agent_not_found"),
    ],
)
def test_the_warm_mode_refuses_other_commands(tmp_path, command, code):
    assert refusal(command, tmp_path, warm=True).code == code


def test_a_python_that_does_not_start_is_quoted(tmp_path):
    program(tmp_path / "python", "#!/bin/sh\necho 'version 3.8 is not installed'; exit 1\n")
    refused = refusal("./python -m agent", tmp_path, warm=True)
    assert refused.code == "warm_not_started"
    assert "version 3.8 is not installed" in refused.message
