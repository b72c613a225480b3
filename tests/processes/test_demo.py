import json
import re
import stat
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.portal import ALL_SCOPES, DIRECT

LINK = r"http://\S+/accounts/link/\S+"


def start_demo(portal):
    link = portal.start("demo", "--no-replays").wait_for(LINK)
    portal.key = portal.json("admin", "create-key", "--project", "helpdesk-demo", "--scopes", ALL_SCOPES)[
        "key"
    ]
    portal.env["REPLAYPROOF_API_KEY"] = portal.key
    return link


def contents(portal):
    lists = [("results",), ("evaluators", "list"), ("backfills", "list")]
    return [portal.get("/run-counts"), *(portal.json("evals", *each, "--all") for each in lists)]


@pytest.fixture(scope="module")
def demo(new_portal, migrated):
    portal = new_portal(migrated)
    # The user's own package of the same name, even on the path, must not be taken for ours.
    (portal.folder / "evals").mkdir()
    (portal.folder / "evals" / "__init__.py").write_text("raise RuntimeError('not ours')")
    portal.env["PYTHONPATH"] = str(portal.folder)
    try:
        start_demo(portal)
        yield portal
    finally:
        portal.stop()


def test_it_says_that_the_data_is_synthetic_and_logs_nothing(demo):
    assert "synthetic" in demo.log
    assert re.search(r"61 runs and [1-9]\d+ scores are in helpdesk-demo\.\n", demo.log)
    assert not re.search("Traceback|WARNING|ERROR|again", demo.log)


def test_the_data_folder_and_the_secret_key_are_private(demo):
    home = demo.folder / "home"
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    assert len((home / "secret_key").read_text()) >= 50
    assert {
        stat.S_IMODE(file.stat().st_mode) for file in [home / "secret_key", *home.glob("*.sqlite3*")]
    } == {0o600}


@pytest.mark.skipif(sys.platform != "linux", reason="Reads the kernel's table of sockets.")
def test_it_listens_on_loopback_only(demo):
    port = f":{httpx.URL(demo.url).port:04X}"
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    assert [row[1] for row in rows if row[1].endswith(port) and row[3] == "0A"] == [f"0100007F{port}"]


def test_an_unknown_address_gets_no_debug_page(demo):
    answer = httpx.get(f"{demo.url}/api/v1/nothing", **DIRECT)
    assert answer.status_code == 404
    assert "URLconf" not in answer.text


def test_a_taken_port_is_refused(demo):
    done = demo.run("serve", "--port", httpx.URL(demo.url).port)
    assert done.returncode == 2
    assert "port_unavailable" in done.stderr


def test_running_it_again_duplicates_nothing(demo):
    key_file = demo.folder / "home" / "secret_key"
    link, before, secret = demo.wait_for(LINK), contents(demo), key_file.read_text()
    old_url = demo.url
    demo.stop()
    assert start_demo(demo).removeprefix(demo.url) != link.removeprefix(old_url)
    assert before[0] == {"runs": 61, "spans": 505}
    assert json.dumps(contents(demo)).replace(demo.url, old_url) == json.dumps(before)
    assert key_file.read_text() == secret
