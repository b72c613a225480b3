"""The package that `npm pack` makes, installed and run under Node."""

import json
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.portal.traces.expectations import ROOT
from tests.sdk.scripted_tools import NONSENSE, silence
from tests.support.needs import need

pytestmark = pytest.mark.slow

NODE = Path(__file__).with_name("node")
PRELUDE = """
import { chat, entry, inTest, wrapTools } from "replayproof-sdk";
const ran = [];
const real = (...given) => ran.push(given);
const failure = async (act) => {
  try { await act(); } catch (e) { return `${e.name} ${e.code ?? e.message}`; }
};
const show = (...values) => console.log(JSON.stringify(values));
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    npm, folder = need(shutil.which("npm"), "npm"), tmp_path_factory.mktemp("agent")
    quiet = ["--offline", "--silent", "--no-audit", "--no-fund", "--no-update-notifier"]
    (folder / "package.json").write_text('{"type": "module"}')
    packed = subprocess.check_output(
        [npm, "pack", *quiet, ROOT / "sdk" / "typescript"], cwd=folder, text=True
    )
    subprocess.run([npm, "install", *quiet, f"./{packed.strip()}"], cwd=folder, check=True)
    return folder


@pytest.fixture
def node(project):
    def run(program):
        command = ["node", "--input-type=module", "--eval", PRELUDE + program]
        return json.loads(subprocess.check_output(command, cwd=project, timeout=30) or "null")

    return run


def test_outside_a_test_nothing_changes(node, project):
    same, in_test, message = node(
        "const tools = { real }; show(wrapTools(tools) === tools, inTest(), await failure(() => chat(real)));"
    )
    assert (same, in_test) == (True, False)
    assert "replayproof run" in message
    subprocess.run(["node", "-e", "require('replayproof-sdk').wrapTools({})"], cwd=project, check=True)


def test_calls_are_sent_by_name_and_results_rebuilt(node, tools, monkeypatch):
    monkeypatch.setenv("NODE_USE_ENV_PROXY", "1")
    monkeypatch.setenv("http_proxy", tools.url)
    tools.will_replay('{"a": 1}', {"a": 1}, "7", None)
    assert node("""
        const tools = wrapTools(
          { find: real, text: real, count: real, object: { description: "Kept", execute: real } },
          { text: { name: "say", returns: "text", parameters: [null, "words", "loud"],
                    defaults: { loud: false } },
            count: { returns: "json", leaveOut: ["db"] } });
        show(await tools.find({ on: new Date(0), ids: new Set([1n]), no: undefined }, { context: 1 }),
          await tools.text(real, "密码"), await tools.count({ db: real }), await tools.object.execute(),
          tools.object.description, ran);
    """) == [{"a": 1}, '{"a":1}', 7, None, "Kept", []]
    assert tools.sent("wrapped") == [{"tools": ["find", "say", "count", "object"]}]
    assert [tuple(call.values()) for call in tools.sent("call")] == [
        ("find", {"on": "1970-01-01T00:00:00.000Z", "ids": [1]}, []),
        ("say", {"words": "密码", "loud": False}, ["loud"]),
        ("count", {}, []),
        ("object", {}, []),
    ]


def test_only_ran_runs_the_body(node, tools):
    tools.will_answer(
        {"source": "ran", "call": 1}, {"source": "ran", "call": 2}, {"source": "failed", "error": "No"}
    )
    assert node("""
        class Half { #by = 2; execute({ n }) { if (!n) throw new RangeError("zero"); return n / this.#by; } }
        const { half } = wrapTools({ half: new Half() });
        show(await half.execute({ n: 6 }), await failure(() => half.execute({})),
          await failure(() => half.execute({ n: 6 })));
    """) == [3, "RangeError zero", "ToolError No"]
    assert tools.sent("ran") == [{"call": 1, "result": 3}, {"call": 2, "error": "RangeError: zero"}]


def test_whatever_still_holds_the_tool_reaches_the_service(node, tools):
    assert node("""
        const object = { execute: real, again: real };
        const given = { object, retried: Object.assign((a) => real(a), { __original: real, limit: 3 }) };
        const wrapped = wrapTools(given);
        await object.execute({}), await wrapped.object.again({});
        await given.retried({}), await wrapped.retried.__original({});
        await wrapTools({ other: object }).other.execute({});
        await wrapTools({ renamed: wrapped.retried }).renamed({});
        show(ran, wrapped.retried.limit,
          await failure(() => wrapTools({ a: Object.freeze({ execute: real }) })));
    """) == [[], 3, "TypeError a is frozen, so its real code could still run. Wrap it before freezing it."]
    called = [call["tool"] for call in tools.sent("call")]
    assert called == ["object", "object", "retried", "retried", "other", "retried"]
    assert {name for each in tools.sent("wrapped") for name in each["tools"]} == set(called)


def test_a_broken_service_never_lets_the_body_run(node, tools):
    tools.will_answer(*NONSENSE, silence)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        failures, ran = node(f"""
            const failures = [];
            const attempt = async () => failures.push(await failure(wrapTools({{ real }}).real));
            for (let n = 0; n < {len(NONSENSE)}; n++) await attempt();
            process.env.REPLAYPROOF_TOOLS_TIMEOUT_SECONDS = "0.2";
            await attempt();
            for (process.env.REPLAYPROOF_TOOLS_URL of ["http://127.0.0.1:{closed.getsockname()[1]}", "yes"])
              await attempt();
            show(failures, ran);
        """)
    assert ran == []
    assert {failure.split()[0] for failure in failures} == {"ServiceError"}
    assert [failure.split()[1] for failure in failures[-3:]] == ["timed_out", "unreachable", "bad_address"]


def test_what_cannot_be_made_safe_is_refused(node, tools):
    [failures] = node("""
        const refused = [[real], new Map(), { execute: real }, { a: null }, { a: { description: "" } },
          { a: { invoke: real } }, { a: { execute: real, invoke: real } }, { *a() {} },
          { a: { async *execute() {} } }, { a: Object.assign(() => {}, { execute: real }) },
        ].map((tools) => () => wrapTools(tools));
        refused.push(() => wrapTools({ real }, { other: {} }), () => wrapTools({ real }, { real: { x: 1 } }),
          () => wrapTools({ real }).real("positional"), () => wrapTools({ real }).real({ callback: real }));
        show(await Promise.all(refused.map(failure)));
    """)
    assert [failure.split()[0] for failure in failures] == ["TypeError"] * 14
    assert (tools.sent("call"), len(tools.sent("unsent"))) == ([], 2)


def test_chat_and_entry_take_turns_after_the_tools_are_announced(node, tools):
    tools.will_say("a", "b")
    node("wrapTools({ real }); await chat(async (messages) => messages[1]?.content);")
    tools.will_say("c")
    node("await entry((text) => ({ text }));")
    assert tools.requests[0][0] == "wrapped"
    assert tools.sent("reply") == [{"text": None}, {"text": "b"}, {"text": '{"text":"c"}'}]
    tools.will_say("d")
    with pytest.raises(subprocess.CalledProcessError):
        node("chat(() => { throw new Error('crash'); });")


def test_chat_asks_for_calls_and_decisions(node, tools, monkeypatch):
    monkeypatch.setenv("REPLAYPROOF_CONVERSATION_ID", "c-1")
    tools.will_say("a")
    tools.answers["pause"] = [{"approved": False}, {"resume": None}, {}]
    node("""
        const { approved, conversationId, resumeValue } = await import("replayproof-sdk");
        wrapTools({ real, asks: () => interrupt("Sure?") });
        const reply = async () => JSON.stringify([
          conversationId(), await approved("real", { a: 1 }), await resumeValue(), await failure(resumeValue),
        ]);
        await chat(reply, { toolCalls: true });
    """)
    assert tools.sent("next")[0] == {"via": "chat", "tool_calls": True, "pausing_tools": ["asks"]}
    assert tools.sent("pause")[:2] == [{"tool": "real", "arguments": {"a": 1}}, {"request": None}]
    assert json.loads(tools.sent("reply")[0]["text"]) == ["c-1", False, None, "ServiceError bad_answer"]


def test_a_typed_agent_on_the_vercel_ai_sdk_compiles_and_runs(project, tools):
    need((NODE / "node_modules").is_dir(), "The TypeScript compiler (`npm ci` in tests/sdk/node)")
    for package in "ai", "zod", "@types":
        (project / "node_modules" / package).symlink_to(NODE / "node_modules" / package)
    shutil.copy(NODE / "typed.ts", project)
    options = ["--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022"]
    subprocess.run([NODE / "node_modules/.bin/tsc", *options, "typed.ts"], cwd=project, check=True)
    tools.will_say("My VPN is down")
    tools.will_replay('{"hits": 2}')
    subprocess.run(["node", "typed.js"], cwd=project, check=True, timeout=60)
    assert tools.sent("call") == [
        {"tool": "search", "arguments": {"query": "vpn", "limit": 5}, "defaults": ["limit"]}
    ]
    assert tools.sent("reply") == [{"text": '[{"hits":2}]'}]


@pytest.mark.parametrize(
    ("given", "called", "stopped"),
    [
        *((each, "refund()", True) for each in ("refund", "{ execute: refund }", "(x) => refund(x)")),
        ("traced(traced(refund))", "refund()", True),
        ("desk.refund.bind(desk)", "desk.refund()", True),
        ("payBack", "payBack()", True),
        ("own", "own()", True),
        ("own", "made('other')()", False),
        ("traced(refund)", "traced(lookup)()", False),
        ("(x) => payBack(x)", "payBack()", False),
        ("refund", "lookup()", False),
    ],
)
def test_the_original_of_a_write_is_stopped_before_it_runs(project, tools, given, called, stopped):
    tools.answers["wrapped"] = [{"writes": ["refund"]}]
    tools.will_say("Hello")
    program = f"""
        async function refund() {{ show("ran"); }}
        const payBack = () => show("ran"), lookup = () => show("ran");
        const desk = {{ refund() {{ show("ran"); }} }};
        const made = (name) => ({{ [name]: () => show("ran") }})[name], own = made("refund");
        const traced = (inner) => function wrapper(...given) {{ return inner(...given); }};
        wrapTools({{ refund: {given}, lookup }});
        await chat(async () => {{ try {{ await {called}; }} catch {{}} return "Done"; }});
    """
    command = ["node", "--input-type=module", "--eval", PRELUDE + program]
    done = subprocess.run(command, cwd=project, timeout=30, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == ((70, "") if stopped else (0, '["ran"]\n'))
    assert ("The original refund was called" in done.stderr) == stopped
