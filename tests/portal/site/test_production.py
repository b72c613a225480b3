"""One real portal with deploy/'s variables, behind a real nginx with deploy/'s file."""

import json
import re
import secrets
import shutil
import socket
import ssl
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.portal.site.databases import sql
from tests.portal.site.form_posts import sign_in
from tests.portal.site.test_metrics import TOKEN, samples
from tests.portal.traces.expectations import ROOT
from tests.portal.traces.spans import request, run_id, span, turn
from tests.support.needs import need
from tests.support.portal import DIRECT, PASSWORD, eventually
from tests.support.postgres import ON_POSTGRESQL
from tests.support.requests import rule

MARKER = "zanzibar"


def documented_variables():
    lines = (ROOT / "deploy" / "replayproof.env").read_text().splitlines()
    given = dict(line.split("=", 1) for line in lines if line and not line.startswith("#"))
    del given["REPLAYPROOF_DATABASE_URL"]
    return given | {"REPLAYPROOF_SECRET_KEY": secrets.token_hex(32), "REPLAYPROOF_METRICS_TOKEN": TOKEN}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as held:
        return held.getsockname()[1]


@pytest.fixture(scope="module")
def production(new_portal, with_project):
    portal = new_portal(with_project)
    portal.tls_port = free_port()
    portal.public_url = f"https://127.0.0.1:{portal.tls_port}"
    portal.env |= documented_variables() | {"REPLAYPROOF_PUBLIC_URL": portal.public_url}
    try:
        portal.start()
        with httpx.Client(base_url=portal.url, headers={"X-API-Key": portal.key}, **DIRECT) as portal.http:
            yield portal
    finally:
        portal.stop()


def send(client, *spans):
    body = request(*spans).SerializeToString()
    return client.post("/v1/traces", content=body, headers={"Content-Type": "application/x-protobuf"})


def scrape(portal):
    return portal.http.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).text


def test_the_documented_set_up_passes_the_deployment_checks_and_the_default_does_not(command):
    done = command.json("admin", "check", "--deploy", **documented_variables())
    assert done == {
        "passed": True,
        "warnings": [],
        "silenced": [f"security.W0{n}" for n in ("05", "08", "21")],
    }
    bare = command.run("admin", "check", "--deploy", REPLAYPROOF_SECRET_KEY="short")
    assert bare.returncode == 1
    assert re.findall(r"^security\.(\w+): .* Set REPLAYPROOF_", bare.stdout, re.M) == [
        "W004",
        "W009",
        "W012",
        "W016",
    ]


def test_real_workers_make_the_strict_check_pass(production):
    eventually(lambda: sql(production, "SELECT 1 FROM core_heartbeat"), 180)
    assert production.http.get("/healthz/strict").status_code == 200
    assert samples(scrape(production))["workers_live",] == 2


def test_requests_and_spans_are_counted_under_fixed_labels(production):
    before, spans, without_id = samples(scrape(production)), turn(1), span(1, trace=2)
    without_id.span_id = b""
    assert send(production.http, *spans, without_id).status_code == 200
    send(production.http, *spans)
    for path in (f"/api/v1/runs/{MARKER}", f"/{MARKER}", f"/static/{MARKER}", f"/invitations/{MARKER}/"):
        production.http.get(path)
    production.http.request("PROPFIND", "/mcp")
    text = scrape(production)
    grown = {key: value - before.get(key, 0) for key, value in samples(text).items()}
    assert (grown["spans_stored_total",], grown["spans_rejected_total",]) == (len(spans), 1)
    assert grown["http_requests_total", "POST", "/v1/traces", "200"] == 2
    assert grown["http_request_duration_seconds_count", "/invitations/<str:secret>/"] == 1
    assert grown["http_requests_total", "GET", "unmatched", "404"] == 1
    assert not re.search(f"{MARKER}|PROPFIND|support", text)


@contextmanager
def refusing_rows(portal, table):
    """The error's text then holds the marker: PostgreSQL quotes the row, and SQLite is told to say it."""
    if ON_POSTGRESQL:
        sql(portal, f"ALTER TABLE {table} ADD CONSTRAINT planted CHECK (false) NOT VALID")
    else:
        sql(
            portal,
            f"CREATE TRIGGER planted BEFORE INSERT ON {table} BEGIN SELECT RAISE(ABORT, '{MARKER}'); END",
        )
    try:
        yield
    finally:
        sql(
            portal,
            f"ALTER TABLE {table} DROP CONSTRAINT planted" if ON_POSTGRESQL else "DROP TRIGGER planted",
        )


def test_failures_can_be_found_in_a_log_that_holds_no_secret_or_content(production):
    with refusing_rows(production, "runs_storedrun"):
        assert send(production.http, *turn(3, MARKER, session=MARKER)).status_code >= 500
    with refusing_rows(production, "runs_searchentry"):
        assert send(production.http, *turn(4, MARKER)).status_code == 200
        production.wait_for(r"(?s)ERROR portal\.core\.background.*in index_runs.*IntegrityError")
    for table, path in (("core_invitation", "invitations"), ("core_signinlink", "accounts/link")):
        sql(production, f"ALTER TABLE {table} RENAME TO hidden")
        status = production.http.get(f"/{path}/{MARKER}/?next={MARKER}").status_code
        sql(production, f"ALTER TABLE hidden RENAME TO {table}")
        assert f"{status} for GET /{path}/<str:secret>/" in production.log

    def write(route, body):
        token = production.http.post(route, json=body).json()["structuredContent"]["preview"]["confirm_token"]
        production.http.post(route, json=body, params={"confirm_token": token}).raise_for_status()

    write("/api/v1/evaluation/evaluators", rule())
    sql(production, f"UPDATE evals_evaluatorversion SET config_json = '{json.dumps({'assertions': MARKER})}'")
    asked = {"evaluator": {"evaluator_id": "says_yes", "version": 1}, "subject_ref": run_id(4)}
    assert production.http.post("/api/v1/evaluation/evaluate", json=asked).status_code == 500

    failed_tasks = eventually(lambda: sql(production, "SELECT result FROM django_q_task WHERE NOT success"))
    assert max(len(result) for (result,) in failed_tasks) < 200
    log = production.log
    assert re.search(r"(?s) for POST /v1/traces\n.*ingest\.py.*IntegrityError \(\w+", log)
    assert re.search(r"(?s)500 for POST /api/v1/evaluation/evaluate\n.*InvalidConfig", log)
    hidden = [MARKER, production.key, PASSWORD, TOKEN, production.env["REPLAYPROOF_SECRET_KEY"]]
    assert [each for each in hidden if each in log] == []


@contextmanager
def nginx(folder, portal, plain_port):
    program = need(shutil.which("nginx") or shutil.which("/usr/sbin/nginx"), "nginx")
    certify = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout privkey.pem -out fullchain.pem"
    )
    names = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(["openssl", *certify.split(), *names], cwd=folder, check=True, capture_output=True)
    site = (ROOT / "deploy" / "nginx.conf").read_text()
    for theirs, ours in {
        "127.0.0.1:8000": portal.url.removeprefix("http://"),
        "listen 80": f"listen 127.0.0.1:{plain_port}",
        "listen 443": f"listen 127.0.0.1:{portal.tls_port}",
        "https://proof.example.com": portal.public_url,
        "/etc/ssl/replayproof": str(folder),
        "/var/log/nginx": str(folder),
    }.items():
        assert theirs in site
        site = site.replace(theirs, ours)
    scratch = "".join(
        f"{use}_temp_path {use};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    whole = f"daemon off; master_process off; pid pid; events {{}} http {{ {scratch}\n{site} }}"
    (folder / "nginx.conf").write_text(whole)

    def listens():
        assert process.poll() is None, "nginx refused the file."
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", portal.tls_port)):
            return True

    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            eventually(listens)
            yield DIRECT | {"verify": ssl.create_default_context(cafile=folder / "fullchain.pem")}
        finally:
            process.terminate()


def test_people_and_traces_get_through_the_proxy(production, tmp_path):
    plain_port, public = free_port(), production.public_url
    with (
        nginx(tmp_path, production, plain_port) as trusting,
        httpx.Client(base_url=public, **trusting) as browser,
        httpx.Client(base_url=public, headers={"X-API-Key": production.key}, **trusting) as agent,
    ):
        moved = httpx.get(f"http://127.0.0.1:{plain_port}/p/support/", **DIRECT)
        assert (moved.status_code, moved.headers["Location"]) == (301, f"{public}/p/support/")
        signed_in = sign_in(browser, "support@example.com")
        assert "Secure" in next(
            each for each in signed_in.headers.get_list("Set-Cookie") if "sessionid" in each
        )
        assert signed_in.headers["Strict-Transport-Security"] == "max-age=31536000"
        # Past the 1 MiB that nginx takes by default.
        assert send(agent, *turn(5, "Through the proxy?", "Yes. " * 300_000)).status_code == 200
        link = agent.get(f"/api/v1/runs/{run_id(5)}").json()["proof_url"]
        assert link.startswith(public) and "Through the proxy?" in browser.get(link).text
        assert agent.get("/metrics", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 404
        browser.get(f"/invitations/{MARKER}/")
    logged = "".join(each.read_text() for each in tmp_path.glob("*.log"))
    assert "POST 200" in logged and MARKER not in logged
