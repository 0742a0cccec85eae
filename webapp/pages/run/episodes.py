"""One whole episode, or the turns that a list has left out of it."""

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.utils.http import urlencode
from django.views.decorators.vary import vary_on_headers

from webapp.pages.query import nearest
from webapp.pages.run.summaries import header
from webapp.runs.models import Answer, Rollout, Run


@vary_on_headers("HX-Request")
def whole(request: HttpRequest, pk: int, sample: int, model: type[Rollout | Answer]) -> HttpResponse:
    run = get_object_or_404(Run.existing(), pk=pk)
    found = get_object_or_404(model, run=run, pk=sample)
    if not (episode := found.transcript):
        raise Http404
    context = {"sample": found, "episode": episode, "alone": True}
    if "HX-Request" in request.headers:
        ends = range(len(episode.entries) + 1)
        entries = range(nearest(request, "from", ends, 0), nearest(request, "to", ends, ends[-1]))
        return render(request, "run/_left_out.html", context | {"entries": entries})
    if isinstance(found, Rollout):
        place = f"step={found.step}&group={found.group}&sample={found.sample}"
        place += f"&{urlencode({'shade': request.GET['shade']})}" if "shade" in request.GET else ""
        return redirect(f"{reverse('rollouts', args=[pk])}?{place}")
    return render(request, "evals/episode.html", header(run) | context | {"tab": "evaluation"})
