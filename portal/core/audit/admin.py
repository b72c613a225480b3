"""Registers the audit log's page."""

from portal.core.audit import views
from portal.core.pages.routes import Section, Tab
from portal.core.scopes import Scope

Tab(Section.SETTINGS, "Audit log", Scope.PROJECT_ADMIN).page("settings/audit/", "audit", views.audit_log)
