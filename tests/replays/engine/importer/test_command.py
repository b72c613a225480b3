import shlex
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from replayproof.cli import client, logins
from tests.portal.traces import spans
from tests.replays.engine.importer.workspace import chat, everything, otlp

HELLO = chat("Hello there", "Hi.")
FIRST = otlp(*spans.turn(1, "One", "Go on.", session="s"))
SECOND = otlp(*spans.turn(2, "Two", "Done.", history=[("One", "Go on.")], session="s", at=90))
IDLE = otlp(spans.span(1, trace=7, name="GET /health"))


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.paths.append(self.path)
        if self.path.startswith("/api/"):
            # As to a key that may only send traces.
            self.send_response(403)
            self.end_headers()
            self.wfile.write(b'{"error": {"code": "scope_missing", "message": "It lacks evals:write."}}')
            return
        self.send_response(self.server.status)
        self.send_header(
            "Content-Type", "application/x-protobuf" if self.server.status == 200 else "text/html"
        )
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver(here, monkeypatch):
    """Stands at the default address, so that a probe of it would show."""
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.paths, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(client, "DEFAULT_URL", server.url)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def statuses(report):
    return sorted(scene["status"] for scene in report["scenes"])


def test_it_ends_with_a_summary_and_a_command_that_works(here, monkeypatch):
    out = here.run("import", "--offline", here.file(FIRST, SECOND, IDLE)).out
    assert "Read 3 traces: 1 conversation " in out
    assert "Left out 1 trace with no agent activity." in out
    program, *arguments = shlex.split(out.splitlines()[-1])
    Path("agent.py").write_text("from replayproof_sdk import chat\nchat(lambda messages: 'Hi.')")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    # With no judge, the valid trials have no verdict.
    assert (program, here.json(*arguments, code=3)["totals"]["valid"]) == ("replayproof", 3)


def test_traces_with_no_agent_at_all_are_refused(here):
    assert (here.refuses([IDLE])["code"], everything()) == ("no_agent_activity", {})


def test_a_model_call_with_no_messages_is_a_scene_only_if_there_is_no_other(here):
    bare = otlp(spans.span(1, {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 9}, trace=8))
    report = here.imports([FIRST, bare])
    assert report["conversations"] == 1
    assert [warning[:36] for warning in report["warnings"]] == ["Left out 1 trace of one model call w"]
    alone = here.imports([bare])
    assert alone["conversations"] == 1
    assert any("first message was not recorded" in warning for warning in alone["warnings"])


def test_transcripts_are_never_stitched(here):
    assert here.imports([chat("One", "Go on."), chat("One", "Go on.", "Two", "Done.")])["conversations"] == 2


def test_importing_again_adds_only_what_is_new_even_after_a_rename(here):
    here.imports([FIRST])
    here.folder.rename(here.folder.with_name("mine"))
    before = everything()
    assert statuses(here.imports([FIRST, otlp(*spans.turn(3, "Other"))])) == ["created", "kept"]
    assert before.items() < everything().items()


def test_a_conversation_grows_only_by_force_and_never_shrinks(here):
    here.imports([FIRST])
    assert "has more turns" in here.imports([FIRST, SECOND])["warnings"][0]
    assert here.scene.task == "One"
    here.imports([FIRST, SECOND], "--force")
    assert (here.scene.task, here.scene.customer.facts, here.scene.agent.input) == (
        None,
        ["Two"],
        "persistent",
    )
    report = here.imports([SECOND], "--force")
    assert (statuses(report), "this input lacks some turns" in report["warnings"][0]) == (["kept"], True)


def test_with_no_portal_configured_it_says_so_and_stays_local(here, receiver):
    done = here.run("import", here.file(HELLO))
    assert (done.code, "No portal is configured" in done.out, receiver.paths) == (0, True, [])


@pytest.mark.parametrize("by_login", [False, True])
def test_traces_go_to_a_configured_portal_unless_offline(here, receiver, monkeypatch, by_login):
    if by_login:
        logins.prepare_folder(receiver.url)
        logins.store_token(receiver.url, "token")
    else:
        monkeypatch.setenv("REPLAYPROOF_API_KEY", "key")
    assert (here.imports([HELLO])["upload"], receiver.paths) == ({"status": "offline"}, [])
    upload = here.json("import", here.file(HELLO))["upload"]
    assert (upload["status"], upload["runs"]) == ("sent", 1)
    assert receiver.paths == ["/v1/traces", "/api/v1/replays/suites"]


def test_a_failed_upload_is_an_error_and_the_scenes_stay(here, receiver, monkeypatch):
    monkeypatch.setenv("REPLAYPROOF_URL", receiver.url)
    assert here.json("import", here.file(HELLO), code=2)["error"]["code"] == "unauthenticated"
    monkeypatch.setenv("REPLAYPROOF_API_KEY", "key")
    receiver.status = 404
    report = here.json("import", here.file(HELLO), code=2)
    assert (report["error"]["code"], here.scene.task) == ("unexpected_answer", "Hello there")


def test_import_loads_no_django(here):
    code = "import sys, atexit; from replayproof.main import main\n"
    code += "atexit.register(lambda: print('django' in sys.modules)); main()"
    arguments = [sys.executable, "-c", code, "import", "--offline", here.file(HELLO)]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert (done.stdout.splitlines()[-1], Path("scenes/tools.json").exists()) == ("False", True)
