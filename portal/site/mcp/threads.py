"""Database work for the event loop, with the care that Django's request cycle would take."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Executor
from typing import TypeVar

from django.db import InterfaceError, OperationalError, close_old_connections

from portal.site.errors import database_unavailable, internal_error
from replayproof.common.refusals import Refusal

Answer = TypeVar("Answer")

logger = logging.getLogger(__name__)


async def in_thread(threads: Executor, work: Callable[[], Answer]) -> Answer:
    """Whatever goes wrong is raised as a Refusal."""
    return await asyncio.get_running_loop().run_in_executor(threads, _as_a_request, work)


def _as_a_request(work: Callable[[], Answer]) -> Answer:
    try:
        close_old_connections()
        return work()
    except Refusal:
        raise
    except (OperationalError, InterfaceError) as error:
        logger.warning("The database is unavailable: %s", error)
        raise database_unavailable() from None
    except Exception:
        # Left to the SDK, the exception's text would go to the caller.
        logger.exception("An MCP request failed.")
        raise internal_error() from None
    finally:
        close_old_connections()
