"""Operations that list suites and their scenes, and download a suite's files."""

from datetime import datetime
from typing import Any

from django.db.models import Count, QuerySet
from pydantic import BaseModel, Field

from evals.datasets.versions import find_dataset_version
from evals.evaluators.schemas import EvaluatorId
from evals.scoring.kinds import scene_keys
from portal.core.actors import Actor
from portal.core.pages.routes import page_url
from portal.core.pagination import Paged, Pagination, page_of
from portal.core.registry.operation import Read, register
from portal.core.scopes import Scope
from replayproof.common.refusals import not_found
from replays.engine.scenes.folders import SCENE
from replays.engine.yaml_files import load_yaml
from replays.models import Suite, SuiteScene
from replays.suites.versions import SuiteChoice, bundle_of, convert_version, stored_suite

# A scene holds a production conversation.
READS_SCENES = (Scope.EVALS_READ, Scope.TRACES_READ)


class SuiteView(BaseModel):
    suite_id: str | None
    dataset_id: str | None
    version: int
    scene_count: int
    content_hash: str
    left_out: dict[str, str] = Field(description="By case id, why a dataset's case has no scene.")
    created_by: str
    created_at: datetime
    proof_url: str


def suite_view(actor: Actor, suite: Suite, scene_count: int) -> SuiteView:
    key = "dataset_id" if suite.from_dataset else "suite_id"
    names = {"suite_id": None, "dataset_id": None, key: suite.suite_id}
    page = page_url(actor, "suite", **names, version=suite.version)
    derived = {"scene_count": scene_count, "proof_url": actor.base_url + page}
    return SuiteView.model_validate(vars(suite) | names | derived)


class SuiteFilter(Paged):
    suite_id: EvaluatorId | None = Field(None, description="Only this suite's versions.")


class SuiteList(BaseModel):
    suites: list[SuiteView]
    pagination: Pagination


@register
class ListSuites(Read[SuiteFilter, SuiteList]):
    """List the versions of suites, newest first. A dataset version is here once it has been replayed."""

    name = "list_suites"
    route = "/replays/suites"
    command = "replays suites list"
    scopes = (Scope.EVALS_READ,)
    columns = ("suite_id", "dataset_id", "version", "scene_count", "created_at")

    def read(self, actor: Actor, arguments: SuiteFilter) -> SuiteList:
        suites: QuerySet[Suite] = Suite.of(actor.project).defer("packed_tools")
        if arguments.suite_id:
            suites = suites.filter(suite_id=arguments.suite_id, from_dataset=False)
        rows, pagination = page_of(suites, actor, arguments)
        scenes = SuiteScene.of(actor.project).filter(suite__in=rows)
        counts = dict(scenes.values_list("suite").annotate(Count("pk")))
        return SuiteList(
            suites=[suite_view(actor, row, counts[row.pk]) for row in rows], pagination=pagination
        )


class SceneFilter(SuiteChoice, Paged):
    pass


class SceneView(BaseModel):
    name: str
    text: str
    customer: dict[str, Any] | None
    task: str | None
    checks: list[dict[str, Any]]


class SceneList(BaseModel):
    scenes: list[SceneView]
    suite: SuiteView
    pagination: Pagination


@register
class ListSuiteScenes(Read[SceneFilter, SceneList]):
    """List a suite's scenes by name, each with its customer or task and its checks."""

    name = "list_suite_scenes"
    route = "/replays/suites/scenes"
    command = "replays suites scenes"
    scopes = READS_SCENES
    columns = ("name", "text")

    def read(self, actor: Actor, arguments: SceneFilter) -> SceneList:
        ref = arguments.exact(actor.project)
        if not (suite := stored_suite(actor.project, ref)):
            find_dataset_version(actor.project, ref.name, ref.version)
            raise not_found(
                f"suite of {ref} yet", "Its first replay makes one. `replayproof pull` works now."
            )
        # Pin the version, so that a cursor stays valid after a newer version arrives.
        request = arguments.model_copy(update={"version": ref.version})
        rows, pagination = page_of(suite.scenes.all(), actor, request)
        view = suite_view(actor, suite, suite.scenes.count())
        return SceneList(scenes=list(map(_scene_view, rows)), suite=view, pagination=pagination)


def _scene_view(scene: SuiteScene) -> SceneView:
    fields = {"customer": None, "task": None} | load_yaml(scene.files[SCENE])
    text = fields["customer"]["goal"] if fields["customer"] else fields["task"]
    checks = [dict.fromkeys(scene_keys()) | check for check in fields["checks"]]
    return SceneView.model_validate(fields | {"name": scene.name, "text": text, "checks": checks})


class SuiteFiles(BaseModel):
    suite_id: str | None
    dataset_id: str | None
    version: int
    tools: str = Field(description="The text of scenes/tools.json.")
    scenes: dict[str, dict[str, str]] = Field(description="By a scene's name, each file's text by its name.")
    left_out: dict[str, str]


@register
class DownloadSuite(Read[SuiteChoice, SuiteFiles]):
    """Read all the files of a suite or a dataset version, as `replayproof pull` does."""

    name = "download_suite"
    route = "/replays/suites/files"
    command = None
    scopes = READS_SCENES

    def read(self, actor: Actor, arguments: SuiteChoice) -> SuiteFiles:
        ref = arguments.exact(actor.project)
        if suite := stored_suite(actor.project, ref):
            bundle, left_out = bundle_of(suite), suite.left_out
        else:
            converted = convert_version(actor.project, ref)
            bundle, left_out = converted.bundle, converted.left_out
        return SuiteFiles(**ref.model_dump(), tools=bundle.tools, scenes=bundle.scenes, left_out=left_out)
