from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.cli.login_flow import log_in
from tests.cli.terminal import in_terminal
from tests.support.portal import DIRECT, PASSWORD

IN_SUPPORT = "--project", "support"


def signs_in(portal, email, password):
    with httpx.Client(base_url=portal.url, **DIRECT) as browser:
        token = browser.get("/accounts/login/").cookies["csrftoken"]
        browser.post(
            "/accounts/login/", data={"login": email, "password": password, "csrfmiddlewaretoken": token}
        )
        return browser.get("/api/v1/run-counts").status_code == 200


def test_several_commands_at_once_on_a_new_database(blank):
    with ThreadPoolExecutor() as pool:
        made = list(pool.map(lambda slug: blank.json("admin", "create-project", slug), ["a", "b", "b", "b"]))
    assert sorted((each["project"], each["created"]) for each in made) == [
        ("a", True), ("b", False), ("b", False), ("b", True),
    ]  # fmt: skip


def test_a_command_leaves_its_write_in_the_database_file_itself(migrated_command):
    migrated_command.json("admin", "create-project", "zanzibar")
    assert b"zanzibar" in (migrated_command.folder / "home" / "replayproof.sqlite3").read_bytes()


def test_a_new_user_signs_in_at_once_and_the_password_can_be_replaced(served):
    create = "admin", "create-user", "Ada@example.com", *IN_SUPPORT, "--role"
    assert served.json(*create, "viewer", REPLAYPROOF_PASSWORD=PASSWORD)["created"]
    assert "unchanged" in served.run(*create, "reviewer").stdout
    assert signs_in(served, "ada@example.com", PASSWORD)
    assert "replaced" in served.run(*create, "reviewer", REPLAYPROOF_PASSWORD="another long phrase").stdout
    assert signs_in(served, "ada@example.com", "another long phrase")
    assert not signs_in(served, "ada@example.com", PASSWORD)


def test_an_invited_account_gets_a_role_only_with_a_new_password_or_once_verified(served):
    ask = {"REPLAYPROOF_API_KEY": ""}
    log_in(served)
    for email in ("ceo@example.com", "cto@example.com"):
        invite = "invitations", "create", "--email", email, "--role", "viewer"
        token = served.json(*invite, **ask)["structuredContent"]["preview"]["confirm_token"]
        link = served.json(*invite, "--confirm-token", token, **ask)["structuredContent"]["receipt"]["url"]
        with httpx.Client(**DIRECT) as browser:
            form = {"csrfmiddlewaretoken": browser.get(link).cookies["csrftoken"]}
            browser.post(link, data=form | dict.fromkeys(("password", "again"), "chosen at the link"))
    ceo, cto = (
        ("admin", "create-user", f"{name}@example.com", *IN_SUPPORT, "--role", "admin")
        for name in ("ceo", "cto")
    )
    assert "verify-address" in served.refusal(*ceo)["message"]
    assert served.json(*ceo, REPLAYPROOF_PASSWORD=PASSWORD)["handed_over"]
    assert signs_in(served, "ceo@example.com", PASSWORD)
    assert served.json("admin", "verify-address", "cto@example.com")["changed"]
    assert not served.json(*cto)["handed_over"]
    assert signs_in(served, "cto@example.com", "chosen at the link")


def test_a_terminal_asks_for_the_password_and_does_not_show_it(served):
    arguments = "admin", "create-user", "grace@example.com", *IN_SUPPORT, "--role", "admin"
    code, shown = in_terminal(served, arguments, {"Password: ": PASSWORD, "confirmation: ": PASSWORD})
    assert (code, PASSWORD in shown) == (0, False)
    assert signs_in(served, "grace@example.com", PASSWORD)


def test_a_key_has_only_its_scopes(served):
    key = served.json("admin", "create-key", *IN_SUPPORT, "--scopes", "traces:read")["key"]
    assert served.json("runs", "count", REPLAYPROOF_API_KEY=key) == {"runs": 0, "spans": 0}
    assert "evals:read" in served.refusal("evals", "results", REPLAYPROOF_API_KEY=key)["message"]


def test_a_sign_in_link_points_at_the_public_url(served):
    public = {"REPLAYPROOF_PUBLIC_URL": "https://proof.example.com/"}
    link = served.json("admin", "sign-in-link", "support@example.com", **public)["url"]
    assert link.startswith("https://proof.example.com/accounts/link/")


@pytest.mark.parametrize(
    ("arguments", "password", "code", "hint"),
    [
        ("create-project Not/A/Slug", None, "invalid_argument", "slug"),
        ("create-key --project suport --scopes evals:read", None, "not_found", "support"),
        ("create-key --project support --scopes evals:raed", None, "invalid_argument", "evals:read"),
        ("create-user a@example.com --project support --role boss", PASSWORD, "invalid_argument", "role"),
        ("create-user a@example.com --project support --role admin", "123", "invalid_argument", "password"),
        ("create-user a@example.com --project support --role admin", None, "password_required", "PASSWORD"),
        ("sign-in-link a@example.com", None, "not_found", "create-user"),
    ],
)
def test_refusals(served, arguments, password, code, hint):
    error = served.refusal(
        "admin", *arguments.split(), **{"REPLAYPROOF_PASSWORD": password} if password else {}
    )
    assert error["code"] == code
    assert hint in error["message"]


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("REPLAYPROOF_HOME", "{folder}/a-file/home", "home_unusable"),
        ("REPLAYPROOF_DATABASE_URL", "mysql://nothing", "invalid_configuration"),
        ("REPLAYPROOF_DATABASE_URL", "postgresql:///name?host={folder}", "database_unavailable"),
    ],
)
def test_a_bad_setting_is_named(command, name, value, code):
    (command.folder / "a-file").touch()
    error = command.refusal("admin", "create-project", "a", **{name: value.format(folder=command.folder)})
    assert error["code"] == code
    assert name in error["message"]
