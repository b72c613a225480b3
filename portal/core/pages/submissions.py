"""A page answers a POST with a redirect, so that Back, Reload and a second click send nothing twice.

The address that it redirects to names what was kept:

    ?preview=TOKEN   a form's fields, shown as its preview or with its errors
    ?typed=TOKEN     the same, shown in the form
    ?answer=TOKEN    a page that reports what was done
"""

import secrets
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.shortcuts import render
from django.utils.encoding import escape_uri_path

from portal.core.pages.sealed import Sealed
from portal.core.registry.tokens import digest
from replayproof.common.refusals import Refusal

PREVIEW, TYPED, ANSWER = "preview", "typed", "answer"
KEPT = timedelta(days=7)
# A second click waits this long for the first, and can be shown a secret that the first was sent.
SECOND_CLICK = timedelta(minutes=1)
_RESUMED = "replayproof.resumed"

View = Callable[[], HttpResponse]


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """How a write that was applied ended: on another page, or on one of its own."""

    location: str | None = None
    html: str | None = None
    # That page with a secret in it.
    html_once: str | None = None
    said: list[tuple[int, str]] = field(default_factory=list)


class Resumed(NamedTuple):
    in_form: bool = False
    # What the confirmation was refused with.
    refusal: Refusal | None = None


class Applied(HttpResponseRedirect):
    def __init__(self, request: HttpRequest, outcome: Outcome) -> None:
        # The first click's messages may or may not have reached the browser.
        list(messages.get_messages(request))
        for level, text in outcome.said:
            messages.add_message(request, level, text)
        super().__init__(outcome.location or _keep_answer(request, outcome.html, outcome.html_once))
        self.status_code, self.outcome = 302 if outcome.location else 303, outcome


def applied(request: HttpRequest, response: HttpResponse, with_secret: HttpResponse | None) -> Applied:
    outcome = Outcome(
        location=response.get("Location"),
        html=response.text,
        html_once=with_secret.text if with_secret else None,
        said=[(each.level, str(each)) for each in messages.get_messages(request)],
    )
    return Applied(request, outcome)


def apply_once(request: HttpRequest, view: View) -> HttpResponse:
    """Comes before every check, since the first click may have taken the id or ended the person's role."""
    if not request.POST.get("confirm_token"):
        return view()
    sent = {name: values for name, values in request.POST.lists() if name != "csrfmiddlewaretoken"}
    click = Sealed(request, digest(_own_query(request).urlencode(), sent))
    while not click.add({}, SECOND_CLICK):
        if earlier := click.get():
            return Applied(request, Outcome(**earlier))
        time.sleep(0.2)
    try:
        response = view()
    except Exception:
        click.delete()
        raise
    if not isinstance(response, Applied):
        click.delete()
        return response
    outcome = response.outcome
    click.set(asdict(outcome), SECOND_CLICK if outcome.html_once else KEPT)
    if token := request.GET.get(PREVIEW):
        Sealed(request, token).set({"done": response["Location"]}, KEPT)
    return response


def resume(request: HttpRequest, view: View) -> HttpResponse:
    """Gives the view the fields that the address names as `request.POST`, though the method is GET."""
    if request.method == "POST":
        response = view()
        if response.status_code == 200 and response["Content-Type"].startswith("text/html"):
            return _see(_keep_answer(request, response.text))
        return response
    name = next((each for each in (ANSWER, TYPED, PREVIEW) if request.GET.get(each)), None)
    if name is None:
        return view()
    sealed = Sealed(request, request.GET[name])
    kept = sealed.get() or {}
    # Or links that repeat the page's query would carry the fields to another form.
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
        request.META[_RESUMED] = Resumed(name == TYPED, kept["refusal"] and Refusal(*kept["refusal"]))
    elif name != TYPED:
        messages.info(
            request, f"That page was kept for {KEPT.days} days, and only for whoever sent its form."
        )
    return view()


def keep_form(request: HttpRequest, refusal: Refusal | None = None) -> HttpResponse:
    """Redirects to the preview of what was posted, or to its form if that was asked for."""
    # form_drafts.js puts a token into the form's own address, so that Back finds what was typed there too.
    token = request.GET.get(TYPED, "")
    token = token if len(token) >= 32 else secrets.token_hex(16)
    fields = {name: values for name, values in request.POST.lists() if name not in ("confirm_token", "edit")}
    Sealed(request, token).set(
        {"fields": fields, "refusal": refusal and [refusal.code, refusal.message]}, KEPT
    )
    return _see(_address(request, **{TYPED if refusal or "edit" in request.POST else PREVIEW: token}))


def resumed(request: HttpRequest) -> Resumed:
    found: Resumed = request.META.get(_RESUMED, Resumed())
    return found


def _keep_answer(request: HttpRequest, html: str | None, html_once: str | None = None) -> str:
    token = secrets.token_hex(16)
    Sealed(request, token).set({"html": html, "html_once": html_once}, SECOND_CLICK if html_once else KEPT)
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


def _see(address: str) -> HttpResponse:
    return HttpResponseRedirect(address, status=303)
