"""The doctor's checks of the portal. They only read, and ask no portal that the user has not named."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

import httpx

from replayproof.cli.client import (
    call,
    client_with,
    connect,
    portal_is_named,
    portal_url,
    send_once,
    unexpected,
)
from replayproof.cli.doctor.findings import PATIENCE_SECONDS, Finding, not_checked, not_configured, ok
from replayproof.common.refusals import Refusal

Get = Callable[[str], dict[str, Any]]

CHECKS = ("portal", "workers", "key", "portal_judge", "portal_agents")
# What an engineer does with a key, and the scopes that each takes.
_USES = {
    "send traces": {"traces:write"},
    "export traces": {"traces:read"},
    "upload a run": {"evals:write"},
    "check a gate": {"evals:read", "evals:write"},
}


def check_portal(project: str | None) -> Iterator[tuple[str, Finding]]:
    """After a check that the later ones need has not passed, they are reported as skipped."""
    left, last = list(CHECKS), not_checked("")
    try:
        for last in _findings(project):
            yield left.pop(0), last
    except Refusal as failure:
        last = Finding.of(failure)
        yield left.pop(0), last
    needed = CHECKS[len(CHECKS) - len(left) - 1]
    for name in left:
        yield name, not_checked(f"It needs {'a' if last.status == 'skipped' else 'a working'} {needed}.")


def _findings(project: str | None) -> Iterator[Finding]:
    if not portal_is_named():
        yield not_configured(
            "None is named, and `import` and `run` need none. To use one, set REPLAYPROOF_URL, and "
            "REPLAYPROOF_API_KEY or run `replayproof login`."
        )
        return
    with client_with(None) as client:
        client.timeout = httpx.Timeout(PATIENCE_SECONDS)
        yield _release(client)
        yield _workers(client)
    with connect() as client:
        client.timeout = httpx.Timeout(PATIENCE_SECONDS)
        who = call(client, "GET", "/api/auth/whoami")
        access = _chosen_project(who, project)
        yield _key(who, access)
        get = partial(call, client, "GET", params={"project_id": access["project"]})
        for check in (_judge, _agents):
            yield _asked(check, get, access["scopes"])


def _release(client: httpx.Client) -> Finding:
    response = send_once(client, "GET", "/api/v1/openapi.json")
    if response.is_redirect:
        target = response.headers.get("Location", "").removesuffix("/api/v1/openapi.json")
        message = f"{portal_url()} redirects to {target}, and commands follow no redirect."
        raise Refusal("redirected", f"{message} Set REPLAYPROOF_URL to the portal's own address.")
    try:
        if response.status_code == 503 and isinstance((error := response.json()["error"])["code"], str):
            raise Refusal(error["code"], str(error["message"]))
        title, theirs = (response.json()["info"][name] for name in ("title", "version"))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise unexpected(response) from None
    if title != "Replayproof":
        raise unexpected(response)
    found = f"Replayproof {theirs} answers at {portal_url()}."
    if theirs == (ours := version("replayproof")):
        return ok(found)
    return Finding("warning", "version_differs", f"{found} This command is {ours}. Upgrade the older one.")


def _workers(client: httpx.Client) -> Finding:
    response = send_once(client, "GET", "/healthz/strict")
    try:
        health = response.json()
        if response.status_code == 503:
            return Finding("failed", health["error"]["code"], health["error"]["message"])
        return ok(f"{health['workers']['live']} alive, and no work is overdue.")
    except (ValueError, KeyError, TypeError):
        return not_checked(
            f"/healthz/strict answered HTTP {response.status_code}. Upgrade the portal, or have its proxy "
            "pass that address on."
        )


def _chosen_project(who: dict[str, Any], wanted: str | None) -> dict[str, Any]:
    projects: dict[str, dict[str, Any]] = {each["project"]: each for each in who["projects"]}
    if not projects:
        raise Refusal("no_project", f"{who['name']} is in no project. Ask an admin for an invitation.")
    if wanted is None and len(projects) == 1:
        return next(iter(projects.values()))
    if wanted in projects:
        return projects[wanted]
    reaches = f"{who['name']} reaches {', '.join(projects)}"
    if wanted is None:
        raise Refusal("project_required", f"{reaches}. Name one with --project.")
    raise Refusal("wrong_project", f"{reaches}, not {wanted}. Use a key or a login of that project.")


def _key(who: dict[str, Any], access: dict[str, Any]) -> Finding:
    source = f"Your login, as {access['role']}," if who["kind"] == "person" else "REPLAYPROOF_API_KEY"
    found = f"{source} reaches the project {access['project']} with {', '.join(access['scopes'])}."
    if who["expires_at"]:
        found += f" It expires at {who['expires_at'][:16].replace('T', ' ')} UTC."
    lacking = {use: missing for use, scopes in _USES.items() if (missing := scopes - set(access["scopes"]))}
    if not lacking:
        return ok(found)
    scopes = ",".join(sorted(set().union(*lacking.values())))
    fix = f"If it should, use a key that also has {scopes}: an admin creates one under Settings."
    return Finding("warning", "scope_missing", f"{found} It cannot {' or '.join(lacking)}. {fix}")


def _asked(check: Callable[[Get], Finding], get: Get, scopes: list[str]) -> Finding:
    if "evals:read" not in scopes:
        return not_checked("It needs a key with evals:read.")
    try:
        return check(get)
    except Refusal as failure:
        if failure.code in ("not_found", "unexpected_answer"):
            return not_checked("This portal does not tell. Upgrade it.")
        return Finding.of(failure)


def _judge(get: Get) -> Finding:
    judge = get("/api/v1/evaluation/judge")
    if not judge["host"]:
        return not_configured(
            "The portal has no model, and rules need none. For judges, set OPENROUTER_API_KEY or "
            "REPLAYPROOF_JUDGE_BASE_URL, with REPLAYPROOF_JUDGE_MODEL, where `serve` and `worker` run."
        )
    found = f"The portal asks {judge['default_model'] or 'the model that a judge names'} at {judge['host']}."
    if obstacles := judge["obstacles"]:
        return Finding("warning", obstacles[0]["code"], " ".join([found, *(o["message"] for o in obstacles)]))
    return ok(f"{found} The policy and the budget allow a call. None was made.")


def _agents(get: Get) -> Finding:
    agents = get("/api/v1/replays/agents")["agents"]
    if not agents:
        return not_configured(
            "None is registered. Only replays that the portal runs need one, in agents.yaml."
        )
    if offline := [agent["name"] for agent in agents if not agent["online"]]:
        message = f"No running worker has {', '.join(offline)}. Start the worker whose agents.yaml names it."
        return Finding("warning", "agent_offline", message)
    return ok(f"Workers can run {', '.join(agent['name'] for agent in agents)}.")
