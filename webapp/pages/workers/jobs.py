from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_POST

from webapp.scheduler import queue
from webapp.scheduler.models import Job


def progress(request: HttpRequest, pk: int) -> HttpResponse:
    """Returns a job's progress bar or, once it has ended, has the page raise the event `job-ended`."""
    job = get_object_or_404(Job.objects.defer("request", "result"), pk=pk)
    if job.active:
        return render(request, "workers/_progress.html", {"job": job})
    return HttpResponse(status=204, headers={"HX-Trigger": "job-ended"})


@require_POST
def cancel(request: HttpRequest, pk: int) -> HttpResponse:
    queue.cancel(get_object_or_404(Job, pk=pk))
    return HttpResponse(status=204)
