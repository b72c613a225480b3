"""Read the operator's agents file, and announce the agents' names to the portal.

That file is the only thing that can make a worker run a command; a request never can. The web server may
share no disk with the worker, so it learns the names from the `AnnouncedAgent` rows.
"""

import hashlib
import logging
import os
import re
import socket
from collections.abc import Mapping
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

from django.conf import settings
from django.db.models import Q
from django.utils import timezone
from pydantic import AfterValidator, Field

from portal.core.models import Project
from replayproof.common.refusals import Refusal
from replays.engine.settings import MAX_WORKERS, AgentSettings, NetworkSettings, Seconds, ToolSettings
from replays.engine.spending import Price
from replays.engine.yaml_files import YamlFile, YamlSection
from replays.models import AnnouncedAgent

logger = logging.getLogger(__name__)

# An agent inherits only these environment variables and the locale's LC_ variables.
INHERITED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "TZ", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR")


def _well_formed(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
        raise ValueError("must be up to 64 letters, digits, underscores, dots and hyphens.")
    return name


Text = Annotated[str, Field(min_length=1)]


class AgentLimits(YamlSection):
    workers: Annotated[int, Field(ge=1, le=MAX_WORKERS)] | None = None
    max_turns: Annotated[int, Field(ge=1)] | None = None
    timeout_seconds: Seconds | None = None
    unsealed: bool = False


class RegisteredAgent(YamlSection):
    name: Annotated[str, AfterValidator(_well_formed)]
    projects: Annotated[list[Text], Field(min_length=1)]
    command: Text
    folder: Text
    environment: dict[str, str] = {}
    agent: AgentSettings = AgentSettings()
    tools: ToolSettings = ToolSettings()
    network: NetworkSettings = NetworkSettings()
    run: AgentLimits = AgentLimits()
    prices: dict[str, Price] = {}

    @property
    def path(self) -> Path:
        folder = os.path.expanduser(self.folder)  # noqa: PTH111 (Path.expanduser can raise)
        return Path(settings.AGENTS_FILE).parent / folder

    @property
    def hidden(self) -> list[Path]:
        """The agents file holds the other agents' keys, unless the operator keeps it with this agent."""
        file = Path(settings.AGENTS_FILE).resolve()
        return [Path(settings.HOME), *[file] * (not file.is_relative_to(self.path.resolve()))]

    def environment_from(self, environ: Mapping[str, str]) -> dict[str, str]:
        kept = {name: value for name, value in environ.items() if name in INHERITED or name.startswith("LC_")}
        return kept | self.environment


class _AgentsFile(YamlSection):
    version: Literal[1]
    agents: list[RegisteredAgent] = []


# The key is a project's slug and an agent's name.
AgentRegistry = Mapping[tuple[str, str], RegisteredAgent]


def read_agents(path: Path) -> AgentRegistry:
    file = YamlFile(path, "agents_file_invalid")
    found: dict[tuple[str, str], RegisteredAgent] = {}
    for index, agent in enumerate(file.validated(_AgentsFile).agents):
        _check(file, index, agent)
        for slug in agent.projects:
            if found.setdefault((slug, agent.name), agent) is not agent:
                cause = f"is already an agent of the project {slug}. Rename or remove one."
                raise file.mistake(["agents", index, "name"], cause)
    return found


def _check(file: YamlFile, index: int, agent: RegisteredAgent) -> None:
    if agent.agent.command is not None:
        raise file.mistake(["agents", index, "agent", "command"], "belongs one level up, beside the name.")
    # Unlike in replayproof.yaml, an unknown key is an error, since nobody would see a warning here.
    for key in agent.tools.model_extra or ():
        cause = f"is not a setting of tools. Use: {', '.join(ToolSettings.model_fields)}."
        raise file.mistake(["agents", index, "tools", key], cause)
    for name, value in agent.environment.items():
        if not name or "=" in name or "\0" in name + value:
            cause = "cannot be a variable. A name is not empty and has no =, and nothing holds a NUL."
            raise file.mistake(["agents", index, "environment", name], cause)


def registered_agents() -> AgentRegistry:
    path = Path(settings.AGENTS_FILE)
    try:
        found = path.stat()
    except OSError:
        # The default file may be absent. A file that the operator named must exist.
        return {} if path == settings.HOME / "agents.yaml" else _read_once(path, None)
    return _read_once(path, (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))


@lru_cache(maxsize=1)
def _read_once(path: Path, stamp: object) -> AgentRegistry:
    """`stamp` changes with the file, so each state of it is read, and its mistake logged, only once."""
    try:
        return read_agents(path)
    except Refusal as refusal:
        logger.error("No agent is registered on this machine. %s", refusal.message)
        return {}


ANNOUNCE_EVERY = timedelta(seconds=30)
# A machine that was removed cannot withdraw its names, so they expire.
FORGOTTEN_AFTER = timedelta(days=7)


def announce() -> None:
    agents, now = registered_agents(), timezone.now()
    machine = hashlib.sha256(f"{socket.gethostname()} {settings.AGENTS_FILE}".encode()).hexdigest()[:16]
    rows, gone = AnnouncedAgent.across_projects, Q(seen_at__lt=now - FORGOTTEN_AFTER)
    last_said = rows.filter(Q(machine=machine) | gone).values_list("pk", "project__slug", "name")
    if withdrawn := [pk for pk, slug, name in last_said if (slug, name) not in agents]:
        rows.filter(pk__in=withdrawn).delete()
    if not agents:
        return
    projects = {each.slug: each for each in Project.objects.filter(slug__in={slug for slug, _ in agents})}
    fresh = rows.filter(project__in=projects.values(), seen_at__gt=now - ANNOUNCE_EVERY)
    due = sorted(agents.keys() - set(fresh.values_list("project__slug", "name")))
    rows.bulk_create(
        [
            AnnouncedAgent(project=projects[slug], name=name, machine=machine, seen_at=now)
            for slug, name in due
            if slug in projects
        ],
        update_conflicts=True,
        unique_fields=["project", "name"],
        update_fields=["machine", "seen_at"],
    )
