"""The real product in its own processes: `replayproof serve`, and commands against it."""

import json
import os
import re
import signal
import ssl
import subprocess
import sys
import time
from pathlib import Path

import httpx

COMMAND = str(Path(sys.executable).with_name("replayproof"))
PASSWORD = "correct horse battery staple"
ALL_SCOPES = "traces:read,traces:write,evals:read,evals:write"
# For httpx: past any proxy, and patient with a busy machine. The context trusts nobody, and so spares each
# client the 30 ms that loading certificates takes.
DIRECT = {"trust_env": False, "timeout": 60, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
_ADMIN_COMMANDS = """
import contextlib, io, json, sys
from replayproof.main import build_app
for command in json.loads(sys.argv[1]):
    with contextlib.redirect_stdout(printed := io.StringIO()):
        assert not build_app(["admin"])(["admin", *command.split(), "--json"], standalone_mode=False)
print(printed.getvalue())
"""


def eventually(find, seconds=90):
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (found := find()):
        assert time.monotonic() < deadline, "It never happened."
        # Less and less often, since asking takes the processor from what is awaited.
        time.sleep(pause)
        pause = min(0.2, pause * 1.2)
    return found


class Portal:
    def __init__(self, folder, database_url=None):
        self.folder, self.command, self.process = folder, COMMAND, None
        inherited = ("REPLAYPROOF_", "OPENROUTER_", "DJANGO_", "PYTHONPATH")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(inherited)}
        self.env |= {"REPLAYPROOF_HOME": str(folder / "home"), "NO_PROXY": "127.0.0.1,localhost"}
        # No command may touch the developer's own logins, or open their browser.
        self.env |= {"REPLAYPROOF_CONFIG_DIR": str(folder / "config"), "BROWSER": "true"}
        # Until a server is started, no command may fall back on the default port.
        self.env["REPLAYPROOF_URL"] = "unset://"
        if database_url:
            self.env["REPLAYPROOF_DATABASE_URL"] = database_url

    def run(self, *arguments, stdin="", text=True, timeout=120, **env):
        command = [self.command, *map(str, arguments)]
        options = {"cwd": self.folder, "env": self.env | env, "timeout": timeout}
        return subprocess.run(command, input=stdin, capture_output=True, text=text, check=False, **options)

    def json(self, *arguments, **env):
        done = self.run(*arguments, "--json", **env)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def administer(self, *commands):
        """Runs `admin` commands in one process, for setting up, and gives what the last one printed."""
        program = [sys.executable, "-Pc", _ADMIN_COMMANDS, json.dumps(commands)]
        env = self.env | {"REPLAYPROOF_PASSWORD": PASSWORD}
        return json.loads(subprocess.check_output(program, cwd=self.folder, env=env, text=True))

    def add_project(self, slug="support", scopes=ALL_SCOPES):
        """With an admin, SLUG@example.com, and a key that later commands use."""
        self.key = self.env["REPLAYPROOF_API_KEY"] = self.administer(
            f"create-project {slug}",
            f"create-user {slug}@example.com --project {slug} --role admin",
            f"create-key --project {slug} --scopes {scopes}",
        )["key"]
        return self

    def refusal(self, *arguments, **env):
        done = self.run(*arguments, "--json", **env)
        assert (done.returncode, done.stderr) == (2, ""), done.stdout + done.stderr
        return json.loads(done.stdout)["error"]

    def write(self, *arguments):
        """Previews a write, then confirms it."""
        token = self.json(*arguments)["structuredContent"]["preview"]["confirm_token"]
        return self.json(*arguments, "--confirm-token", token)["structuredContent"]["receipt"]

    def get(self, route, **query):
        headers = {"X-API-Key": self.key}
        answer = httpx.get(f"{self.url}/api/v1{route}", params=query, headers=headers, **DIRECT)
        assert answer.status_code == 200, answer.text
        return answer.json()

    def launch(self, *command, **options):
        """In a session of its own, by which everything that it starts can be found."""
        with (self.folder / "log").open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.env, start_new_session=True, **streams, **options
            )
        return self

    def start(self, command="serve", *options):
        self.launch(self.command, command, "--port", "0", *options)
        self.url = self.env["REPLAYPROOF_URL"] = self.wait_for(r"http://127\.0\.0\.1:\d+")
        return self

    def wait_for(self, pattern, seconds=90):
        def printed():
            assert self.process.poll() is None, self.log
            return re.search(pattern, self.log)

        return eventually(printed, seconds)[0]

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGINT)
            self.process.wait(30)

    @property
    def log(self):
        return (self.folder / "log").read_text()
