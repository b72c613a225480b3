"""django-q2 turns a task's exception into text, values included, which it logs and stores.

So the exception is logged here while it is still an object, and that text is replaced.
"""

import logging
from importlib import import_module
from typing import Any

from django.dispatch import receiver
from django_q.signals import post_execute_in_worker, post_spawn

logger = logging.getLogger(__name__)


class Reporter:
    def report(self) -> None:
        logger.exception("A worker's task failed.")


@receiver(post_spawn)
def report_failures(**details: Any) -> None:
    # The setting for this takes only the entry points of installed plugins.
    vars(import_module("django_q.worker"))["error_reporter"] = Reporter()


@receiver(post_execute_in_worker)
def withhold_text(task: dict[str, Any], **details: Any) -> None:
    if not task.get("success", True):
        task["result"] = "Its traceback is in the worker's log."
