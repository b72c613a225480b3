"""Runs `replayproof login`, and answers it as a person's browser would."""

import json
import re
import subprocess
from contextlib import contextmanager

import httpx

from tests.support.portal import DIRECT, PASSWORD

NO_KEY = {"REPLAYPROOF_API_KEY": ""}


@contextmanager
def waiting_login(portal, **env):
    """The process, and the address that it prints."""
    command = [portal.command, "login", "--json"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=portal.env | NO_KEY | env, text=True, **streams) as process:
        try:
            prompt = process.stderr.readline()
            assert prompt.startswith("Open "), prompt + process.stdout.read()
            yield process, re.search(r"http\S+", prompt)[0]
        finally:
            process.kill()


def outcome(process):
    printed, _ = process.communicate(timeout=90)
    return process.returncode, json.loads(printed)


def log_in(portal, email="support@example.com", **env):
    with waiting_login(portal, **env) as (process, address), httpx.Client(**DIRECT) as browser:
        form = {"login": email, "password": PASSWORD, "action": "confirm"}
        for page in (f"{portal.url}/accounts/login/", address):
            browser.get(page)
            browser.post(page, data=form | {"csrfmiddlewaretoken": browser.cookies["csrftoken"]})
        code, who = outcome(process)
    assert code == 0, who
    return who
