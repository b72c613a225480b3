from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from django.db import connection

from replayproof.common.refusals import Refusal


def at_once(task, items):
    """Runs the task on all items together, in threads. Gives each answer, or a refusal's code."""
    items = list(items)
    start = Barrier(len(items))

    def run(item):
        start.wait()
        try:
            return task(item)
        except Refusal as refusal:
            return refusal.code
        finally:
            connection.close()

    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(run, items))
