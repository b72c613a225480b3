import ast
import subprocess
import sys
import zipfile

import pytest

from tests.portal.traces.expectations import ROOT

SDK = ROOT / "sdk" / "python"


@pytest.mark.slow
@pytest.mark.parametrize("project", [SDK, ROOT], ids=["alone", "in the main wheel"])
def test_a_wheel_holds_the_typed_package_at_its_top(project, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=project, check=True
    )
    [wheel] = tmp_path.glob("*.whl")
    assert "replayproof_sdk/py.typed" in zipfile.ZipFile(wheel).namelist()
    program = f"import sys; sys.path.append({str(wheel)!r}); from replayproof_sdk import tool, stand_ins"
    subprocess.run([sys.executable, "-I", "-S", "-c", program], check=True)


def test_it_imports_only_the_standard_library():
    nodes = [node for file in SDK.glob("*/*.py") for node in ast.walk(ast.parse(file.read_text()))]
    names = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    names |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    assert {name.partition(".")[0] for name in names} - sys.stdlib_module_names == {"replayproof_sdk"}


def loaded_by(statements):
    """The modules that a bare interpreter loads to wrap a tool and run these statements."""
    program = f"""
import os, sys
sys.path.append({str(SDK)!r})
before = set(sys.modules)
from replayproof_sdk import chat, tool
@tool
def find(name: str, limit: int | None = 3) -> dict[str, int]: ...
{statements}
print(*set(sys.modules) - before)
"""
    return set(subprocess.check_output([sys.executable, "-I", "-S", "-c", program], text=True).split())


def test_in_production_it_loads_nothing_else():
    assert loaded_by("find('Dana')") == {"replayproof_sdk", "replayproof_sdk.errors"}


def test_a_synchronous_agent_does_not_load_asyncio(tools):
    tools.will_say("hello")
    tools.will_replay('{"a": 1}')
    assert "asyncio" not in loaded_by("chat(lambda messages: str(find('Dana')))")
    assert tools.sent("reply") == [{"text": "{'a': 1}"}]
