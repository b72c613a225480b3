"""An agent that catches the error and apologises would pass, so each blocked attempt must spoil its trial."""

import errno
import json
import re
import shutil
import socket
from pathlib import Path

import pytest

from replays.engine.sealing.rules import is_listed
from replays.engine.sealing.system_calls import SeccompFilter
from tests.portal.traces.expectations import ROOT
from tests.replays.engine.importer.workspace import chat
from tests.replays.engine.trials.agents import agent, replay, set_scene, settings, trials
from tests.support.needs import need

CONNECT = "socket.create_connection(AT).close()"
TCP, UDP = (socket.AF_INET, socket.SOCK_STREAM), (socket.AF_INET, socket.SOCK_DGRAM)
CHILD = "[sys.executable, '-Sc', f'import socket; socket.create_connection({AT})']"
ATTEMPTS = {
    "asyncio": (TCP, "__import__('asyncio').run(__import__('asyncio').open_connection(*AT))"),
    "mapped": (TCP, "socket.socket(socket.AF_INET6).connect(('::ffff:' + AT[0], AT[1]))"),
    "fast open": (TCP, "socket.socket().sendto(b'x', socket.MSG_FASTOPEN, AT)"),
    "child": (TCP, f"subprocess.run({CHILD}, env={{}}, start_new_session=True)"),
    "datagram": (UDP, "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', AT)"),
    "message": (UDP, "socket.socket(type=socket.SOCK_DGRAM).sendmsg([b'x'], [], 0, AT)"),
    "connected datagram": (UDP, "(s := socket.socket(type=socket.SOCK_DGRAM), s.connect(AT), s.send(b'x'))"),
    "unix": ((socket.AF_UNIX, socket.SOCK_STREAM, "db.sock"), "socket.socket(socket.AF_UNIX).connect(AT)"),
}


def apologises(server, attempt=CONNECT):
    reply = f"chat(lambda m: [tried(lambda: {attempt}), 'Sorry.'][1])"
    return f"import socket, subprocess\nAT = {server.at!r}\n{reply}"


def assert_blocked(trial, server):
    assert not server.was_reached
    assert (trial.valid, trial.fault["code"]) == (False, "network_not_allowed")
    assert f'"{server.address}"' in trial.fault["message"]


def test_the_lines_that_a_blocked_attempt_prints_allow_it_or_ignore_it(scene, outside):
    server = outside()
    blocked = replay(scene, apologises(server))
    assert_blocked(blocked, server)
    assert blocked.exit != 0
    for line, is_reached in zip(
        re.findall(r"network: \{.*?\}", blocked.fault["message"]), (1, 0), strict=True
    ):
        Path("replayproof.yaml").write_text(f"version: 1\n{line}\n")
        trial = replay(scene, apologises(server))
        assert (trial.exit, trial.sealed, trial.reached) == (0, True, [server.address] * is_reached)
        assert server.was_reached == is_reached


@pytest.mark.slow
@pytest.mark.parametrize(("name", "warm"), [*((name, False) for name in ATTEMPTS), ("child", True)])
def test_every_way_to_send_is_blocked_and_named(scene, outside, name, warm):
    settings(agent={"warm": warm})
    server = outside(*ATTEMPTS[name][0])
    assert_blocked(replay(scene, apologises(server, ATTEMPTS[name][1])), server)


@pytest.mark.slow
def test_a_node_agent_is_sealed(scene, outside):
    need(shutil.which("node"), "Node.js")
    server = outside()
    Path("agent.js").write_text(
        f"const {{ chat, wrapTools }} = require({json.dumps(str(ROOT / 'sdk/typescript'))});\n"
        "wrapTools({ send_refund() {} });\n"
        f"chat(async () => (await fetch('http://{server.address}').catch(() => {{}}), 'Sorry.'));"
    )
    (trial,) = trials(json.loads(scene.run("run", "--agent", "node agent.js", "--trials", 1, "--json").out))
    assert_blocked(trial, server)


@pytest.mark.slow
def test_a_service_that_is_down_and_an_attempt_at_exit_count_too(scene, outside):
    server = outside()
    at_exit = (
        f"import atexit, socket\nAT = {server.at}\natexit.register(lambda: {CONNECT})\nchat(lambda m: 'No.')"
    )
    assert_blocked(replay(scene, at_exit), server)
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))
        server.at = down.getsockname()
        assert f":{server.at[1]}" in replay(scene, apologises(server)).fault["message"]


@pytest.mark.slow
def test_the_agent_reaches_its_own_servers_even_while_they_start(scene):
    code = """
        import multiprocessing, socket
        own = socket.socket(); own.bind(("127.0.0.1", 0))
        early = tried(socket.create_connection, own.getsockname())
        own.listen()
        socket.create_connection(own.getsockname()).send(b"mine")
        with multiprocessing.Manager() as manager:
            shared = manager.list([own.accept()[0].recv(4).decode(), early[:6]])[:]
        chat(lambda m: " ".join(shared))
    """
    trial = replay(scene, code)
    assert (trial.exit, trial.said[-1], trial.reached) == (0, "mine raised", [])


@pytest.mark.slow
def test_a_warm_trials_attempt_spoils_only_that_trial(here, outside):
    here.imports([chat(text, ("send_refund", {"order_id": "A1"}, "done"), "Done") for text in ("out", "in")])
    for folder in here.folders:
        set_scene(folder, checks=[{"name": "none", "trajectory": {"forbid": [{"tool": "send_refund"}]}}])
    settings(agent={"warm": True})
    server = outside()
    command = agent(apologises(server, f"m[0]['content'] == 'out' and {CONNECT}"))
    found = trials(json.loads(here.run("run", "--agent", command, "--workers", 3, "--json").out))
    first = [next(each["content"] for each in trial.events if each["kind"] == "message") for trial in found]
    assert (
        sorted(zip(first, (t.valid for t in found), strict=True)) == [("in", True)] * 3 + [("out", False)] * 3
    )
    assert not server.was_reached


@pytest.mark.slow
def test_a_proxy_is_passed_on_only_if_it_is_allowed(scene, outside, monkeypatch):
    proxy = outside()
    monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy.address}")
    code = "chat(lambda m: os.environ.get('HTTPS_PROXY', 'none'))"
    assert replay(scene, code).said[-1] == "none"
    settings(network={"allow": [proxy.address]})
    assert replay(scene, code).said[-1] == f"http://{proxy.address}"


@pytest.mark.slow
@pytest.mark.parametrize("key", ["allow", "ignore"])
def test_no_setting_lets_a_model_call_go_past_the_trial(scene, outside, monkeypatch, key):
    provider = outside()
    monkeypatch.setenv("OPENAI_BASE_URL", f"http://localhost:{provider.at[1]}/v1")
    settings(network={key: ["*"]})
    trial = replay(scene, apologises(provider))
    assert_blocked(trial, provider)
    assert "model provider" in trial.fault["message"]


def test_a_machine_that_cannot_seal_runs_nothing_unless_told_to(scene, outside, monkeypatch):
    def refuse(_):
        raise OSError(errno.EBUSY, "seccomp answered: busy")

    monkeypatch.setattr(SeccompFilter, "install", refuse)
    server = outside()
    error = scene.json("run", "--agent", agent(apologises(server)), code=2)["error"]
    assert error["code"] == "sealing_unavailable"
    assert "--unsealed" in error["message"]
    assert not server.was_reached
    assert replay(scene, apologises(server), "--unsealed").sealed is False
    assert server.was_reached


@pytest.mark.parametrize(
    ("pattern", "host", "port", "listed"),
    [
        ("*.sentry.io", "o1.ingest.sentry.io", 443, True),
        ("*.sentry.io", "sentry.io.example", 443, False),
        ("Vectors.Internal:6333", "vectors.internal", 6333, True),
        ("vectors.internal:6333", "vectors.internal", 63330, False),
        ("localhost:5432", "::1", 5432, True),
        ("[fd00::1]:80", "fd00::1", 80, True),
        ("localhost", "10.0.0.1", 80, False),
    ],
)
def test_patterns(pattern, host, port, listed):
    assert is_listed([pattern], [host], port) is listed


@pytest.mark.parametrize("entry", ["https://vectors.internal", "vectors.internal:6333/v1", "10.0.0.0/8", ""])
def test_an_entry_that_could_never_match_is_refused(here, entry):
    settings(network={"ignore": [entry]})
    error = here.json("run", "--agent", "true", code=2)["error"]
    assert error["code"] == "settings_invalid"
    assert "host:port" in error["message"]
