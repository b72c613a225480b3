"""The pages that list suites and show one suite's scenes."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from portal.core.actors import Actor
from portal.core.pages.routes import query_for
from portal.core.registry.invoke import read
from replays.suites.queries import ListSuites, ListSuiteScenes, SceneFilter, SuiteFilter
from replays.suites.versions import suite_versions

# Pages are short because each scene's YAML is parsed to show it.
SCENES_A_PAGE = 20


def suites(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListSuites(), actor, query_for(SuiteFilter, request))
    return render(request, "suites/suites.html", {"listing": listing})


def suite(request: HttpRequest, actor: Actor) -> HttpResponse:
    listing = read(ListSuiteScenes(), actor, {"limit": SCENES_A_PAGE} | query_for(SceneFilter, request))
    shown = listing.suite
    name, key = shown.suite_id or shown.dataset_id or "", "suite_id" if shown.suite_id else "dataset_id"
    context = {
        "listing": listing,
        "suite": shown,
        "name": name,
        "key": key,
        "left_out": list(shown.left_out.items()),
        "newest": suite_versions(actor.project, name, from_dataset=not shown.suite_id).first(),
        "pull": f"replayproof pull {'--dataset ' * (not shown.suite_id)}{name} --version {shown.version}",
    }
    return render(request, "suites/suite.html", context)
