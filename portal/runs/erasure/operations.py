"""The operations that erase a run, a conversation or an end user, and that set retention."""

import re
from abc import abstractmethod
from typing import Any, TypeVar
from urllib.parse import unquote_plus

from django.db.models import Q
from django.utils import timezone
from pydantic import Field

from portal.core.actors import Actor
from portal.core.background import wake
from portal.core.models import Project
from portal.core.registry.arguments import Arguments, invalid_argument
from portal.core.registry.operation import Plan, Write, register
from portal.core.scopes import Scope
from portal.runs.erasure.erasers import count_notes
from portal.runs.erasure.queries import (
    MOST_DAYS,
    ErasureArguments,
    ErasureView,
    Id,
    RetentionView,
    find_erasure,
)
from portal.runs.erasure.retention import cutoff, expired_runs
from portal.runs.erasure.selection import ErasureRequest, estimate_erasure
from portal.runs.erasure.targets import CONVERSATION, RUN, USER, fingerprint, key_mark
from portal.runs.erasure.tasks import erase, erase_waiting_runs, expire
from portal.runs.models import Erasure, Retention, StoredRun, Tombstone
from replayproof.common.refusals import Refusal, not_found
from replayproof.common.text import counted

Input = TypeVar("Input", bound=ErasureArguments)

MOST_NAMED = 5
NOUNS = {RUN: "run", CONVERSATION: "conversation", USER: "end user"}
_OF_EVERY_ERASURE = (
    "What people typed about them goes too: reviewers' notes, and what cases and scenes expect.",
    "Scores, labels, counts and times stay, on tombstones that give the time and your reason. "
    "The overview no longer counts them.",
    "Backups, exported files and the text of evaluators and rubrics are out of its reach.",
)


class _Erase(Write[Input, ErasureView]):
    scopes = (Scope.TRACES_ERASE,)
    limited = False

    @abstractmethod
    def request(self, arguments: Input) -> ErasureRequest: ...

    def outline(self, actor: Actor, arguments: Input) -> Plan:
        # This preview gives no counts: whether any run has this id is known only to those who read traces.
        request, plan = self.request(arguments), self.plan(actor, arguments)
        effects = [
            f"Erases the {NOUNS[request.kind]} {request.name[:200]} and every copy. That cannot be undone.",
            *_OF_EVERY_ERASURE,
        ]
        return Plan(before=None, proposed=plan.proposed, effects=effects)

    def plan(self, actor: Actor, arguments: Input) -> Plan:
        request = self.request(arguments)
        if request.kind != RUN and _quotes(arguments.reason, request.name):
            raise _reason_refused()
        stored = request.runs(actor.project).filter(erased_at=None).count()
        effects = [
            f"Erases the {NOUNS[request.kind]} {request.name[:200]}: {counted(stored, 'stored run')}, "
            "and every copy. That cannot be undone.",
            *_OF_EVERY_ERASURE,
        ]
        if spared := request.spared(actor.project).count():
            remedy = "Ask for whole conversations" if request.kind == USER else "Erase the conversation"
            effects.append(
                f"It leaves {counted(spared, 'other turn')} in the same conversations, which may repeat what "
                f"was said. {remedy} to erase every turn."
            )
        if request.kind != RUN and (lost := _count_unmatchable(actor.project)):
            effects.append(
                f"{counted(lost, 'run')} expired under another secret key, so it cannot tell which user that "
                "was. Notes on such runs stay. Erase them by run, or have retention erase notes."
            )
        # `proposed` goes to the audit log, so it leaves the id out. The token still covers the id.
        return Plan(
            before=None, proposed={"erase": NOUNS[request.kind], "reason": arguments.reason}, effects=effects
        )

    def illustrate(self, actor: Actor, arguments: Input) -> dict[str, Any]:
        request = self.request(arguments)
        targets = request.targets(_new_erasure(actor, request, arguments))
        if targets.scrub(arguments.reason) != arguments.reason:
            raise _reason_refused()
        foreseen = estimate_erasure(targets)
        lost = request.kind != RUN and _count_unmatchable(actor.project)
        if foreseen.complete and not foreseen.places and not lost:
            what = f"content of such a{'n' * (request.kind == USER)} {NOUNS[request.kind]}"
            hint = "Check the id. If it was erased before, the list of erasures has it."
            raise not_found(what, hint, field=f"{request.kind}_id")
        # Only a caller with `traces:read` gets this far.
        shown = MOST_NAMED if Scope.EVALS_READ in actor.scopes else 0
        return {
            "cases_and_scenes": {
                loss: {"count": len(names), "first": names[:shown]} for loss, names in foreseen.named.items()
            },
            "will_erase": foreseen.places,
            "typed_text": foreseen.typed,
            "counted_everything": foreseen.complete,
        }

    def apply(self, actor: Actor, arguments: Input) -> ErasureView:
        request = self.request(arguments)
        erasure = _new_erasure(actor, request, arguments)
        erasure.save()
        targets = request.targets(erasure)
        targets.save()
        # Erase one batch now, so that a run or a conversation is already gone when the caller looks.
        erase_waiting_runs(targets)
        erasure.save()
        wake(erase, erasure.pk)
        return ErasureView.of(actor, find_erasure(actor.project, erasure.erasure_id))

    def summarise(self, arguments: Input, receipt: ErasureView) -> str:
        return f"Began to erase one {NOUNS[receipt.kind]}, as erasure {receipt.erasure_id}."


def _quotes(reason: str, name: str) -> bool:
    # A short id such as 7 must stand alone, since many ticket numbers contain it by chance.
    pattern = re.escape(name) if len(name) > 3 else rf"(?<![\w-]){re.escape(name)}(?![\w-])"
    return any(re.search(pattern, each, re.IGNORECASE) for each in (reason, unquote_plus(reason)))


def _reason_refused() -> Refusal:
    problem = "It is kept for good, so leave the id out of it. Give a ticket's number, say."
    return invalid_argument("reason", problem)


def _count_unmatchable(project: Project) -> int:
    """Count expired runs whose user's fingerprint was made with another secret key."""
    fingerprinted = Tombstone.of_retention(project).exclude(user_fingerprint=None)
    return fingerprinted.exclude(user_fingerprint__startswith=key_mark(project)).count()


def _new_erasure(actor: Actor, request: ErasureRequest, arguments: ErasureArguments) -> Erasure:
    return Erasure(
        project=actor.project,
        kind=request.kind,
        fingerprint=fingerprint(actor.project, request.name),
        reason=arguments.reason,
        requested_by=actor.label,
    )


class RunToErase(ErasureArguments):
    run_id: Id


@register
class EraseRun(_Erase[RunToErase]):
    """Erase one run's content and every copy of it, leaving a tombstone."""

    name = "erase_run"
    route = "/erasures/run"
    command = "erasures run"
    input = RunToErase

    def request(self, arguments: RunToErase) -> ErasureRequest:
        return ErasureRequest(RUN, arguments.run_id)


class ConversationToErase(ErasureArguments):
    conversation_id: Id


@register
class EraseConversation(_Erase[ConversationToErase]):
    """Erase every run of a conversation and every copy of them, leaving tombstones."""

    name = "erase_conversation"
    route = "/erasures/conversation"
    command = "erasures conversation"
    input = ConversationToErase

    def request(self, arguments: ConversationToErase) -> ErasureRequest:
        return ErasureRequest(CONVERSATION, arguments.conversation_id)


class UserToErase(ErasureArguments):
    user_id: Id
    whole_conversations: bool = Field(False, description="Also other users' turns in their conversations.")


@register
class EraseUser(_Erase[UserToErase]):
    """Erase an end user's runs, their conversations' turns that name no user, and every copy of them."""

    name = "erase_user"
    route = "/erasures/user"
    command = "erasures user"
    input = UserToErase

    def request(self, arguments: UserToErase) -> ErasureRequest:
        return ErasureRequest(USER, arguments.user_id, arguments.whole_conversations)


class NewRetention(Arguments):
    days: int = Field(
        ge=0, le=MOST_DAYS, description="How long to keep a run after its last span arrived. 0 turns it off."
    )
    # Left out when false, so that stored idempotency keys still match the digest of their request.
    erase_notes: bool = Field(
        False,
        description="Also erase what reviewers typed about a run, such as comments. By default it stays.",
        exclude_if=lambda wanted: not wanted,
    )


@register
class SetRetention(Write[NewRetention, RetentionView]):
    """Choose how long the project keeps its runs. Reviewers' notes, datasets and suites stay."""

    name = "set_retention"
    method = "PUT"
    route = "/retention"
    command = "retention set"
    scopes = (Scope.TRACES_ERASE,)
    limited = False

    def plan(self, actor: Actor, arguments: NewRetention) -> Plan:
        effects = ["Runs are kept for good. Those that have expired do not come back."]
        if days := arguments.days:
            effects = [
                f"A run is deleted {counted(days, 'day')} after its last span arrived. "
                "That cannot be undone.",
                f"That deletes {counted(expired_runs(actor.project, days).count(), 'stored run')} now.",
                "A run that has a score, a label or a trial stays as a tombstone, with those numbers.",
                _about_notes(actor.project, days, arguments.erase_notes),
                "Datasets, suites and gate decisions keep their copies, with all that was typed in them.",
            ]
        before = RetentionView.of(actor.project).model_dump(include={"days", "erase_notes"})
        proposed = {"days": days or None, "erase_notes": bool(days) and arguments.erase_notes}
        return Plan(before=before, proposed=proposed, effects=effects)

    def apply(self, actor: Actor, arguments: NewRetention) -> RetentionView:
        if arguments.days:
            anew = dict(arguments) | {"due_at": timezone.now(), "caught_up_at": None}
            Retention.across_projects.update_or_create(project=actor.project, defaults=anew)
            wake(expire, actor.project.pk)
        else:
            Retention.of(actor.project).delete()
        return RetentionView.of(actor.project)

    def summarise(self, arguments: NewRetention, receipt: RetentionView) -> str:
        if not receipt.days:
            return "Turned retention off."
        notes = "go with their runs" if receipt.erase_notes else "stay"
        return f"Set retention to {counted(receipt.days, 'day')}. Reviewers' notes {notes}."


def _about_notes(project: Project, days: int, erasing: bool) -> str:
    old = Q(grew_at__lt=cutoff(days), erased_at=None) | Tombstone.by_retention()
    counts = count_notes(project, [StoredRun.of(project).filter(old)])
    notes = ", ".join(f"{what} ({count:,})" for what, count in counts.items()) or "none so far"
    if erasing:
        return f"What reviewers typed about a run is erased with it, for good. Erased now: {notes}."
    return (
        f"Nothing that people typed is erased. Kept on the tombstones, and able to quote the runs: {notes}."
    )
