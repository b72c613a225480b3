from uuid import UUID

from django.http import HttpRequest, HttpResponse

from annotations.forms.datasets import ReviewedCasesForm
from annotations.lookups import find_queue
from annotations.operations.datasets import AddReviewedCases
from evals.datasets.views.writing import to_the_draft
from portal.core.actors import Actor
from portal.core.pages.forms import WritePage
from portal.core.pages.routes import page_url


def add_reviewed_cases(request: HttpRequest, actor: Actor, queue_id: UUID) -> HttpResponse:
    queue = find_queue(actor.project, queue_id)
    return WritePage(
        request=request,
        actor=actor,
        operation=AddReviewedCases(),
        title="Add reviewed items to a dataset",
        button="Add",
        back=page_url(actor, "queue", queue_id),
        done=to_the_draft(request, actor),
        form_template="datasets/adding.html",
        context={"queue_name": queue.name},
    ).with_form(ReviewedCasesForm(actor, queue, request.POST or None))
