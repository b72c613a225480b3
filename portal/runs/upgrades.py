"""What migrations need of today's code to read stored spans.

A released migration is never edited, so this module keeps its path and the names in `__all__`.
"""

import json
import re
from collections import defaultdict
from typing import Any
from urllib.parse import unquote_plus

from django.db.models import QuerySet

from portal.core.bulk import in_batches
from portal.core.registry.receipts import ERASED
from portal.runs import storage
from portal.runs.erasure.targets import alias_range
from portal.runs.models import Erasure, StoredRun
from portal.runs.storage import only_adds_feedback
from portal.traces.conversations import session_conversation_id
from portal.traces.fragments import read_spans
from portal.traces.summary import summarise

__all__ = ["erase_receipts_that_link_to_erased_conversations", "find_feedback_revisions", "in_batches"]


def find_feedback_revisions(apps: Any) -> dict[int, list[int]]:
    """For each run's primary key, the revisions that only added feedback. An erased run has none to find."""
    rated = apps.get_model("runs.StoredRun")._default_manager.filter(revision__gt=1).exclude(sentiment=None)
    fragments = apps.get_model("runs.StoredFragment")._default_manager.order_by("revision")
    found = defaultdict(list)
    for pk in list(rated.values_list("pk", flat=True)):
        spans: list[Any] = []
        for revision, data in fragments.filter(run=pk).values_list("revision", "data"):
            added = read_spans(storage.decode_fragment(data))
            if spans and only_adds_feedback(spans, added):
                found[pk].append(revision)
            spans += added
        if len({span.span_id for span in spans}) < len(spans):
            _summarise_again(apps, rated.get(pk=pk), spans)
    return dict(found)


def _summarise_again(apps: Any, row: Any, spans: list[Any]) -> None:
    """Rebuild a row whose feedback may have had a step's span id, and so have replaced that step."""
    summary = summarise(row.run_id, spans)
    vars(row).update(StoredRun.columns_for(summary))
    if summary.session_id:
        row.conversation_id = session_conversation_id(summary.session_id)
    row.save()
    apps.get_model("runs.UnindexedRun")._default_manager.create(project_id=row.project_id, run=row)


def erase_receipts_that_link_to_erased_conversations(apps: Any) -> None:
    """Erase receipts that link to an erased conversation, which is recognised by its id's fingerprint."""
    requested = apps.get_model("runs.Tombstone")._default_manager.exclude(erasure=None)
    receipts = apps.get_model("core.Receipt")._default_manager
    for receipt in receipts.filter(project__in=requested.values("run__project")).iterator():
        for encoded in set(re.findall(r'/conversation/\?id=([^"&]+)', json.dumps(receipt.body))):
            aliases = alias_range(receipt.project, unquote_plus(encoded))
            turns = requested.filter(run__project=receipt.project, run__conversation_id__range=aliases)
            # A later receipt is of a new conversation with the same id.
            if turn := turns.filter(run__erased_at__gte=receipt.created_at).first():
                notice = Erasure(created_at=turn.erasure.created_at, reason=turn.erasure.reason).notice
                QuerySet.update(receipts.filter(pk=receipt.pk), body={ERASED: notice})
