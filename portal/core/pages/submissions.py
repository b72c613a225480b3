"""Answers each POST with a redirect, so that Back, Reload and a double click never send anything twice.

What was posted is stored under a token, and the redirect's URL names it:

    ?preview=TOKEN   a form's fields, shown as its preview or with its errors
    ?typed=TOKEN     the same fields, shown in the form
    ?answer=TOKEN    a page that reports what was done

The admin site wraps every page in `apply_once`, and every page that writes in `resume`. The stored values can
hold a new API key, or the id of someone who is to be erased. So they are encrypted with a key that depends on
the token, which only the browser has.
"""

import json
import secrets
import time
from base64 import urlsafe_b64encode
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

from cryptography.fernet import Fernet
from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.shortcuts import render
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.encoding import escape_uri_path

from portal.core.models import SealedValue
from portal.core.registry.receipts import digest
from replayproof.common.refusals import Refusal

PREVIEW, TYPED, ANSWER = "preview", "typed", "answer"
KEPT = timedelta(days=7)
# For this long, a second click waits for the first one's answer, and may see the secret in it.
SECOND_CLICK = timedelta(minutes=1)
_RESUMED = "replayproof.resumed"

View = Callable[[], HttpResponse]


@dataclass(frozen=True)
class SealedEntry:
    """One encrypted value. Its token works only for the same person, on the same page."""

    request: HttpRequest
    token: str

    def get(self) -> Any:
        row = self._rows().filter(expires_at__gt=timezone.now()).first()
        return row and json.loads(self._cipher().decrypt(bytes(row.ciphertext)))

    def set(self, value: Any, lifetime: timedelta) -> None:
        SealedValue.objects.update_or_create(digest=self._digest(), defaults=self._columns(value, lifetime))

    def add(self, value: Any, lifetime: timedelta) -> bool:
        """Store the value unless there is one, and say whether it was stored. Only one request can win."""
        self._rows().filter(expires_at__lte=timezone.now()).delete()
        columns = self._columns(value, lifetime)
        return SealedValue.objects.get_or_create(digest=self._digest(), defaults=columns)[1]

    def delete(self) -> None:
        self._rows().delete()

    def _columns(self, value: Any, lifetime: timedelta) -> dict[str, Any]:
        ciphertext = self._cipher().encrypt(json.dumps(value).encode())
        return {"ciphertext": ciphertext, "expires_at": timezone.now() + lifetime}

    def _rows(self) -> QuerySet[SealedValue]:
        return SealedValue.objects.filter(digest=self._digest())

    def _digest(self) -> str:
        return self._derive("row").hex()

    def _cipher(self) -> Fernet:
        return Fernet(urlsafe_b64encode(self._derive("key")))

    def _derive(self, purpose: str) -> bytes:
        owner = json.dumps([self.request.user.pk, self.request.path, self.token])
        return salted_hmac(f"replayproof.sealed.{purpose}", owner, algorithm="sha256").digest()


def delete_expired_sealed_values() -> None:
    SealedValue.objects.filter(expires_at__lte=timezone.now()).delete()


@dataclass(frozen=True, kw_only=True)
class AppliedWrite:
    location: str | None = None
    html: str | None = None
    # The same HTML with a secret in it, such as a new key, which is shown only once.
    html_once: str | None = None
    # The level and text of each message. Stored values hold this name.
    said: list[tuple[int, str]] = field(default_factory=list)


class ResumedForm(NamedTuple):
    in_form: bool = False
    # What the confirmation was refused with.
    refusal: Refusal | None = None


class AppliedRedirect(HttpResponseRedirect):
    def __init__(self, request: HttpRequest, outcome: AppliedWrite) -> None:
        # Drop the first click's messages if they are still pending, so that they are not shown twice.
        list(messages.get_messages(request))
        for level, text in outcome.said:
            messages.add_message(request, level, text)
        super().__init__(outcome.location or _keep_answer(request, outcome.html, outcome.html_once))
        self.status_code, self.outcome = 302 if outcome.location else 303, outcome


def applied(
    request: HttpRequest, response: HttpResponse, with_secret: HttpResponse | None
) -> AppliedRedirect:
    outcome = AppliedWrite(
        location=response.get("Location"),
        html=response.text,
        html_once=with_secret.text if with_secret else None,
        said=[(each.level, str(each)) for each in messages.get_messages(request)],
    )
    return AppliedRedirect(request, outcome)


def apply_once(request: HttpRequest, view: View) -> HttpResponse:
    """Give a repeated confirmation the first one's answer.

    This runs before every other check, since the first may have used up an id or ended the person's role.
    """
    if not request.POST.get("confirm_token"):
        return view()
    sent = {name: values for name, values in request.POST.lists() if name != "csrfmiddlewaretoken"}
    click = SealedEntry(request, digest(_own_query(request).urlencode(), sent))
    while not click.add({}, SECOND_CLICK):
        if earlier := click.get():
            return AppliedRedirect(request, AppliedWrite(**earlier))
        time.sleep(0.2)
    try:
        response = view()
    except Exception:
        click.delete()
        raise
    if not isinstance(response, AppliedRedirect):
        click.delete()
        return response
    outcome = response.outcome
    click.set(asdict(outcome), SECOND_CLICK if outcome.html_once else KEPT)
    if token := request.GET.get(PREVIEW):
        SealedEntry(request, token).set({"done": response["Location"]}, KEPT)
    return response


def resume(request: HttpRequest, view: View) -> HttpResponse:
    """On the GET after a redirect, restore the stored fields as `request.POST`, or show the stored page."""
    if request.method == "POST":
        response = view()
        if response.status_code == 200 and response["Content-Type"].startswith("text/html"):
            return _see_other(_keep_answer(request, response.text))
        return response
    name = next((each for each in (ANSWER, TYPED, PREVIEW) if request.GET.get(each)), None)
    if name is None:
        return view()
    sealed = SealedEntry(request, request.GET[name])
    kept = sealed.get() or {}
    # Remove the token, or links that repeat the page's query would carry the fields to another form.
    request.GET = _own_query(request)  # type: ignore[assignment]
    if "html" in kept:
        if once := kept.pop("html_once", None):
            sealed.set(kept, KEPT)
        return HttpResponse(once or kept["html"])
    if "done" in kept:
        return render(request, "core/already_done.html", {"result": kept["done"], "form": _address(request)})
    if "fields" in kept:
        restored = QueryDict(mutable=True)
        for key, values in kept["fields"].items():
            restored.setlist(key, values)
        request.POST = restored  # type: ignore[assignment]
        refusal = kept["refusal"] and Refusal(*kept["refusal"], field=kept.get("refused_field"))
        request.META[_RESUMED] = ResumedForm(name == TYPED, refusal)
    elif name != TYPED:
        messages.info(
            request, f"That page was kept for {KEPT.days} days, and only for whoever sent its form."
        )
    return view()


def keep_form(request: HttpRequest, refusal: Refusal | None = None) -> HttpResponse:
    """Store what was posted and redirect to its preview, or to the form after a refusal or "Back"."""
    # form_drafts.js puts a token into the form's own address, so that Back finds what was typed there too.
    token = request.GET.get(TYPED, "")
    token = token if len(token) >= 32 else secrets.token_hex(16)
    fields = {name: values for name, values in request.POST.lists() if name not in ("confirm_token", "edit")}
    refused = {
        "refusal": refusal and [refusal.code, refusal.message],
        "refused_field": refusal and refusal.field,
    }
    SealedEntry(request, token).set({"fields": fields, **refused}, KEPT)
    return _see_other(_address(request, **{TYPED if refusal or "edit" in request.POST else PREVIEW: token}))


def resumed(request: HttpRequest) -> ResumedForm:
    found: ResumedForm = request.META.get(_RESUMED, ResumedForm())
    return found


def _keep_answer(request: HttpRequest, html: str | None, html_once: str | None = None) -> str:
    token = secrets.token_hex(16)
    SealedEntry(request, token).set(
        {"html": html, "html_once": html_once}, SECOND_CLICK if html_once else KEPT
    )
    return _address(request, **{ANSWER: token})


def _own_query(request: HttpRequest) -> QueryDict:
    query = request.GET.copy()
    for name in (PREVIEW, TYPED, ANSWER):
        query.pop(name, None)
    return query


def _address(request: HttpRequest, **kept: Any) -> str:
    query = _own_query(request)
    query.update(kept)
    return escape_uri_path(request.path) + (f"?{query.urlencode()}" if query else "")


def _see_other(address: str) -> HttpResponse:
    return HttpResponseRedirect(address, status=303)
