"""The scripted judge. It is no model: it waits, says yes, and notes whose run it was asked about."""

import json
import re
import time
from collections.abc import Callable
from typing import Any

from benchmarks.faults.records import Records
from tests.support.provider import Answer, level

USD_A_CALL = "0.001"


def question_about(run_id: str) -> str:
    return f"Where is parcel-{run_id.lstrip('0')}?"


def slow_judge(records: Records, seconds: float) -> Callable[[Any], Answer]:
    def answer(body: Any) -> Answer:
        [name], [run] = (
            set(re.findall(rf"{word}-(\w+)\?", json.dumps(body))) for word in ("judge", "parcel")
        )
        records.calls.append((name, run.zfill(32)))
        time.sleep(seconds)
        return level("yes", cost=USD_A_CALL)

    return answer
