"""The scopes that operations require, and those that each role and an API key can have."""

from enum import StrEnum

from django.db import models


class Scope(StrEnum):
    TRACES_READ = "traces:read"
    TRACES_WRITE = "traces:write"
    TRACES_ERASE = "traces:erase"
    EVALS_READ = "evals:read"
    EVALS_WRITE = "evals:write"
    SCORES_READ = "scores:read"
    SCORES_WRITE = "scores:write"
    LIMITS_WRITE = "limits:write"
    MCP_READ = "mcp:read"
    MCP_WRITE = "mcp:write"
    PROJECT_ADMIN = "project:admin"


class Role(models.TextChoices):
    ADMIN = "admin"
    REVIEWER = "reviewer"
    VIEWER = "viewer"


# `project:admin` is left out: a leaked key must not be able to mint keys or invite people.
KEY_SCOPES = {
    Scope.TRACES_READ: "Read runs and conversations",
    Scope.TRACES_WRITE: "Send traces",
    Scope.TRACES_ERASE: "Erase runs for good, and set retention",
    Scope.EVALS_READ: "Read evaluators and results",
    Scope.EVALS_WRITE: "Create evaluators and score runs",
    Scope.SCORES_READ: "Read human judgments",
    Scope.SCORES_WRITE: "Write scores, but never a human judgment",
    Scope.LIMITS_WRITE: "Change budgets and the content policy",
    Scope.MCP_READ: "Read through MCP",
    Scope.MCP_WRITE: "Write through MCP",
}

_READING = frozenset({Scope.TRACES_READ, Scope.EVALS_READ, Scope.SCORES_READ, Scope.MCP_READ})

ROLE_SCOPES: dict[str, frozenset[Scope]] = {
    Role.VIEWER: _READING,
    Role.REVIEWER: _READING | {Scope.SCORES_WRITE, Scope.MCP_WRITE},
    Role.ADMIN: frozenset(Scope),
}
