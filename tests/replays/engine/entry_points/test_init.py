"""`replayproof init` on small projects. tests/recipes runs what it writes against the real frameworks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from replays.engine.entry_points import sources
from replays.engine.settings import read_replay_settings
from tests.replays.engine.importer.workspace import everything

PYDANTIC = "from pydantic_ai import Agent\nagent = Agent('m')\n"
VERCEL = 'import { ToolLoopAgent } from "ai";\nexport const agent = new ToolLoopAgent({});\n'
GRAPH = "import re\nfrom langgraph.graph import MessagesState, StateGraph\nb = StateGraph(MessagesState)\n"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def refusal(here, *arguments):
    before = everything()
    error = here.json("init", *arguments, code=2)["error"]
    assert everything() == before
    return error["code"], error["message"]


def to_do(here):
    return "\n".join(here.json("init")["left_to_do"])


@pytest.mark.parametrize(
    ("file", "text", "framework", "name"),
    [
        ("a.py", "import pydantic_ai as p\nbot: object = p.Agent[int, str]('m')", "pydantic-ai", "bot"),
        (
            "a.py",
            "from agents import Agent as A\nb = A('b')\ntop = A('t', handoffs=[b])",
            "openai-agents",
            "top",
        ),
        (
            "a.py",
            "from agents import Agent\nb = Agent()\nt = Agent(tools=[b.as_tool()])",
            "openai-agents",
            "t",
        ),
        (
            "a.py",
            "from google.adk import Agent\nx = Agent()\nroot_agent = Agent()",
            "google-adk",
            "root_agent",
        ),
        ("a.py", "from langchain.agents import create_agent\ng = create_agent('m')", "langgraph", "g"),
        ("a.py", f"{GRAPH}digits = re.compile('1')\ng = b.compile().with_config({{}})", "langgraph", "g"),
        ("a.py", f"{GRAPH}def build():\n    return b.compile()\ng = build()", "langgraph", "g"),
        (
            "a.py",
            f"{GRAPH}def of(x): return b.compile()\ndef make(x=1): return b.compile()",
            "langgraph",
            "make",
        ),
        ("a.ts", VERCEL, "vercel-ai", "agent"),
        ("a.js", "import { Agent } from 'ai'\nconst x = new Agent({})\nexport { x }", "vercel-ai", "x"),
        (
            "a.ts",
            "import { streamText } from 'ai';\n"
            "export async function answer(messages: ModelMessage[]) {\n"
            "  return streamText({ messages });\n}\n",
            "vercel-ai",
            "answer",
        ),
    ],
)
def test_it_finds_the_agent(here, file, text, framework, name):
    write({file: text})
    done = here.json("init")
    assert (done["framework"], done["agent"]) == (framework, f"{file}:{name}")
    assert read_replay_settings(Path()).agent.command.endswith(f" {done['entry_point']}")
    assert name in Path(done["entry_point"]).read_text()


def test_it_runs_none_of_the_project(here):
    write({"a.py": f"open('ran', 'w')\n{PYDANTIC}"})
    here.json("init")
    assert sorted(map(str, everything())) == ["a.py", "replay_agent.py", "replayproof.yaml"]


def test_tests_libraries_and_a_package_called_agents_are_not_the_agent(here):
    others = ("tests/a.py", "test_a.py", ".cache/a.py", "any-name/lib/a.py", "node_modules/a/a.py")
    write(dict.fromkeys(others, PYDANTIC) | {"any-name/pyvenv.cfg": "", "b.ts": f"// {VERCEL}"})
    write({"agents/__init__.py": "", "main.py": "from agents import Agent\nagent = Agent()"})
    assert refusal(here)[0] == "framework_not_found"
    assert here.json("init", "tests/a.py:agent")["framework"] == "pydantic-ai"


def test_of_several_agents_the_user_names_one(here):
    write({"a.py": PYDANTIC, "web app/b.ts": VERCEL})
    code, message = refusal(here)
    assert code == "agent_ambiguous"
    assert message.splitlines()[1:] == [
        "  replayproof init a.py:agent",
        "  replayproof init 'web app/b.ts:agent'",
    ]
    assert here.json("init", "--framework", "pydantic-ai")["agent"] == "a.py:agent"
    assert here.json("init", "web app/b.ts:agent")["command"] == "node --import tsx replay_agent.ts"
    assert 'from "./web app/b.js"' in Path("replay_agent.ts").read_text()


def test_a_file_that_cannot_be_parsed_may_hold_the_agent(here):
    write({"a.py": PYDANTIC, "b.py": f"{PYDANTIC}def ("})
    code, message = refusal(here)
    assert (code, "cannot parse b.py" in message) == ("agent_ambiguous", True)
    assert here.json("init", "b.py:agent")["agent"] == "b.py:agent"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.py", "from pydantic_ai import Agent\ndef main():\n    agent = Agent()"),
        ("a.py", "from pydantic_ai import Agent\nif __name__ == '__main__':\n    agent = Agent()"),
        ("a.ts", VERCEL.replace("export ", "")),
    ],
)
def test_an_agent_that_cannot_be_imported_is_refused(here, file, text):
    write({file: text})
    code, message = refusal(here)
    assert (code, f"in {file}, but no agent" in message) == ("agent_not_found", True)
    assert refusal(here, f"{file}:agent")[0] == "agent_not_found"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["a.py"], "invalid_usage"),
        (["a.py:x; y"], "invalid_usage"),
        (["a.py:agent", "--framework", "vercel-ai"], "invalid_usage"),
        (["--framework", "langraph"], "invalid_usage"),
        (["gone.py:agent"], "agent_not_found"),
        (["../a.py:agent"], "agent_not_found"),
        (["a.py:agent"], "framework_not_found"),
        (["my-agent.py:agent", "--framework", "langgraph"], "agent_not_importable"),
    ],
)
def test_bad_arguments_write_nothing(here, arguments, code):
    write(dict.fromkeys(("a.py", "my-agent.py"), "from company import agent"))
    assert refusal(here, *arguments)[0] == code


def test_a_folder_that_is_too_large_is_refused(here, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILES", 2)
    write(dict.fromkeys(("a.py", "b.py"), PYDANTIC))
    assert refusal(here)[0] == "too_large"


@pytest.mark.parametrize(
    ("file", "imports", "beside"),
    [
        ("shop/a.py", "from . import b", {"shop/__init__.py": "", "shop/b.py": ""}),
        ("shop/a.py", "from .b import *", {"shop/b.py": ""}),
        ("shop/__init__.py", "", {}),
        ("app/bots/a.py", "import app.b", {"app/b.py": ""}),
        ("src/shop/a.py", "import shop.b", {"src/shop/__init__.py": "", "src/shop/b.py": ""}),
        ('my "bots"/a.py', "import b", {'my "bots"/b.py': ""}),
    ],
)
def test_the_entry_point_imports_the_agent_as_its_project_does(here, file, imports, beside):
    write({file: f"{imports}\nagent = 'found'\n", **beside})
    here.json("init", f"{file}:agent", "--framework", "pydantic-ai")
    write({"replay_agent.py": Path("replay_agent.py").read_text().replace("chat(reply)", "print(agent)")})
    assert subprocess.check_output([sys.executable, "replay_agent.py"], text=True) == "found\n"


def test_it_overwrites_nothing(here):
    settings = "# Mine.\nversion: 1\nagent:\n  warm: true  # Quick.\n"
    write({"a.py": PYDANTIC, "replayproof.yaml": settings, ".venv/bin/python": ""})
    assert "Wrote replay_agent.py." in here.run("init").out
    assert (
        Path("replayproof.yaml").read_text() == f'{settings}  command: ".venv/bin/python replay_agent.py"\n'
    )
    again = here.json("init")
    assert (again["entry_point_status"], again["command_status"]) == ("unchanged", "unchanged")

    write({"replay_agent.py": "import replayproof_sdk", "replayproof.yaml": "agent: {command: ./mine}"})
    before, done = everything(), here.run("init")
    assert (everything(), done.out.count("Kept your")) == (before, 2)
    assert "set agent.command in replayproof.yaml to: .venv/bin/python replay_agent.py" in done.out


def test_another_file_of_its_name_and_damaged_settings_are_refused(here):
    write({"a.py": PYDANTIC, "replayproof.yaml": "agent: ["})
    assert refusal(here)[0] == "settings_invalid"
    Path("replayproof.yaml").unlink()
    write({"replay_agent.py": "print('mine')"})
    assert refusal(here)[0] == "file_exists"
    Path("replay_agent.py").unlink()
    os.symlink("elsewhere.py", "replay_agent.py")  # noqa: PTH211
    assert refusal(here)[0] == "file_exists"


def test_it_lists_the_tools_that_are_not_wrapped(here):
    tools = (
        "import replayproof_sdk\nfrom langchain.tools import tool\n"
        "@tool\ndef decorated(): ...\ndef listed(): ...\ndef helper(): ...\n"
        "@tool\n@replayproof_sdk.tool(name='x')\ndef wrapped(): ...\n"
        "def unlisted(): ...\ndef elsewhere(): ...\nTOOLS: list = [elsewhere]\n"
    )
    agent = (
        "import t\nfrom langchain.agents import create_agent\ng = create_agent('m', [t.listed, t.wrapped])"
    )
    write({"a.py": agent, "t.py": tools})
    assert "each tool:\nt.py:4  decorated\nt.py:5  listed\nt.py:11  elsewhere\nCompare" in to_do(here)


def test_it_says_what_is_missing_until_it_is_there(here):
    write({"a.ts": f"{VERCEL}const tools = {{\n  refund: tool({{}}),\n}};"})
    steps = ("sdk/typescript", "--save-dev tsx", "a.ts:4  refund", "replayproof import")
    left = to_do(here)
    assert [step for step in steps if step not in left] == []
    write({"b.ts": "wrapTools(tools)", "node_modules/tsx/a": "", "node_modules/replayproof-sdk/a": ""})
    here.imports([{"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hi"}]}])
    left = to_do(here)
    assert [step for step in steps if step in left] == []


@pytest.mark.parametrize(
    ("text", "step"),
    [
        (PYDANTIC.replace("'m'", "'m', deps_type=Shop"), "takes `deps=`"),
        ("from agents import Agent\na = Agent(handoffs=[])", "tools.allowed"),
        ("from langgraph.graph import StateGraph\ng = StateGraph(Ticket).compile()", "no `messages`"),
    ],
)
def test_it_says_what_the_entry_point_cannot_know(here, text, step):
    write({"a.py": text})
    assert step in to_do(here)


@pytest.mark.parametrize(
    ("version", "history"), [("^6.0.1", ".response).messages"), ("7", ".responseMessages")]
)
def test_the_history_is_read_as_that_version_of_the_ai_sdk_gives_it(here, version, history):
    write({"a.ts": VERCEL, "package.json": f'{{"dependencies": {{"ai": "{version}"}}}}'})
    here.json("init")
    assert history in Path("replay_agent.ts").read_text()


def test_the_suggested_replay_needs_no_judge(here):
    write({"a.py": PYDANTIC})
    assert here.json("init")["next"] == "replayproof run --model-answers recorded --skip-judged"
