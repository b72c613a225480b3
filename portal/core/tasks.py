"""The daily sweep that deletes expired sessions, tokens, OAuth clients and form submissions."""

from django.contrib.sessions.backends.db import SessionStore
from django.core.cache import cache

from portal.core.background import sweep
from portal.core.oauth.agents import delete_ended_tokens
from portal.core.oauth.cli_sessions import delete_ended_sessions
from portal.core.oauth.clients import delete_unused_clients
from portal.core.pages.submissions import delete_expired_sealed_values

DAY_IN_SECONDS = 86_400


@sweep
def delete_expired_records() -> None:
    if "sessions-cleared" not in cache and cache.add("sessions-cleared", True, DAY_IN_SECONDS):
        SessionStore.clear_expired()
        delete_ended_sessions()
        delete_ended_tokens()
        delete_unused_clients()
        delete_expired_sealed_values()
