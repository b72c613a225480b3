from django.contrib.sessions.backends.db import SessionStore
from django.core.cache import cache

from portal.core.background import sweep
from portal.core.cli_sessions import forget_ended_sessions

DAY_IN_SECONDS = 86_400


@sweep
def forget_expired_sessions() -> None:
    if "sessions-cleared" not in cache and cache.add("sessions-cleared", True, DAY_IN_SECONDS):
        SessionStore.clear_expired()
        forget_ended_sessions()
