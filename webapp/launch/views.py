"""The new-run page, and the parts of it that are fetched as the user types."""

from typing import cast

from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from django.views.decorators.http import require_POST

from rlcore.config import RECIPES, load_config, to_data, to_toml
from rlcore.config.files import MAX_CONFIG_BYTES
from rlcore.errors import UserError
from rlcore.kinds import KINDS
from rlcore.rundir.events import storable
from webapp.launch.form import RunForm
from webapp.launch.grid import Grid
from webapp.launch.prefilling import (
    clone_form,
    fork_form,
    fork_of,
    imported,
    move_to_step,
    number_in,
    prefilled,
    take_rewards,
)
from webapp.launch.preflight import preflight
from webapp.launch.stages import grpo_after, supervised_start
from webapp.launch.starting import LONGEST_NAME, objections, stands_in_the_way, start, start_name
from webapp.runs.models import Run
from webapp.runs.selection import address
from webapp.scheduler.models import Job
from webapp.scheduler.queue import submit


def new_run(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return _blank(request)
    form = RunForm.of_post(request.POST)
    name = storable(" ".join(request.POST.get("name", "").split()))[:LONGEST_NAME]
    action, _, key = request.POST.get("action", "start").partition(":")
    if action in ("start", "force"):
        return _start(request, form, name, forced=action == "force")
    if action == "export" and not form.mistakes and (config := form.config()):
        return toml_download(name, to_toml(config))
    if action == "import" and (file := request.FILES.get("toml")):
        try:
            form = imported(file.read(MAX_CONFIG_BYTES + 1), str(file.name))
            name = str(file.name).removesuffix(".toml")
        except UserError as error:
            form.mistakes = [f"{error} Nothing was imported."]
    elif action == "dismiss":
        form.mistakes = [each for i, each in enumerate(form.mistakes) if str(i) != key]
    elif action == "resume":
        return _page(request, form, name, is_resumed=True, chosen=key, used=key and form.use(key))
    elif action == "supervise":
        form, notice = supervised_start(form)
        return _page(request, form, start_name(name), notice=notice)
    elif action == "add":
        form.add(key)
    elif action == "remove":
        form.remove(key)
    elif action == "step":
        move_to_step(form, number_in(request.POST.get("fork_step", "")))
    return _page(request, form, name)


@require_POST
def preview(request: HttpRequest) -> HttpResponse:
    form = RunForm.of_post(request.POST)
    variants = Grid(form, request.POST).variants(request.user)
    report = preflight(variants[0].config) if variants else {"findings": []}
    faulty = [each.key or "" for each in (*form.errors, *filter(stands_in_the_way, report["findings"]))]
    context = {"form": form, "variants": variants, "preview": report, "faulty": faulty}
    return render(request, "launch/_preview.html", context)


@require_POST
def outline(request: HttpRequest) -> HttpResponse:
    """What Start would queue. Unlike the preview, it answers at once."""
    form = RunForm.of_post(request.POST)
    context = {"form": form, "grid": Grid(form, request.POST), "fork": fork_of(form)}
    return render(request, "launch/_outline.html", context)


@require_POST
def start_sample(request: HttpRequest) -> HttpResponse:
    form = RunForm.of_post(request.POST)
    variants = Grid(form, request.POST).variants(request.user)
    job = variants and submit("sample", {"config": to_data(variants[0].config)}, cast(User, request.user))
    return render(request, "launch/_sample.html", {"form": form, "job": job})


def sample(request: HttpRequest, pk: int) -> HttpResponse:
    return render(request, "launch/_sample.html", {"job": get_object_or_404(Job, pk=pk, kind="sample")})


def toml_download(name: str, toml: str) -> HttpResponse:
    disposition = content_disposition_header(True, f"{slugify(name) or 'run'}.toml")
    return HttpResponse(toml, "application/toml; charset=utf-8", headers={"Content-Disposition": disposition})


def _start(request: HttpRequest, form: RunForm, name: str, forced: bool) -> HttpResponse:
    grid = Grid(form, request.POST)
    variants = grid.variants(request.user)
    against = objections(variants)
    may_force = bool(against) and not any(finding.fatal for each in against for finding in each.findings)
    if variants and (not against or (forced and may_force)):
        try:
            runs = start(name, variants, cast(User, request.user))
            return redirect(address("compare", runs) if len(runs) > 1 else runs[0])
        except UserError as error:
            form.errors = [UserError(error.message, "model.name")]
    else:
        for each in against:
            grid.blame([UserError(f"{f.message} {f.fix}", f.key) for f in each.findings], each.variant.label)
    return _page(request, form, name, grid=grid, may_force=may_force)


def _blank(request: HttpRequest) -> HttpResponse:
    if fork := number_in(request.GET.get("fork", "")):
        run = get_object_or_404(Run.ours(), pk=fork)
        form, notice = fork_form(run, number_in(request.GET.get("step", "")))
        if rescore := number_in(request.GET.get("rescore", "")):
            notice = f"{notice} {take_rewards(form, get_object_or_404(run.jobs, pk=rescore, kind='rescore'))}"
        return _page(request, form, f"{run.name[: LONGEST_NAME - 7]} (fork)", notice=notice)
    if earlier := number_in(request.GET.get("continue", "")):
        run = get_object_or_404(Run.ours(), pk=earlier)
        form, notice = grpo_after(run)
        return _page(request, form, f"{run.name[: LONGEST_NAME - 11]}, then GRPO", notice=notice)
    if clone := number_in(request.GET.get("clone", "")):
        run = get_object_or_404(Run.ours(), pk=clone)
        return _page(request, clone_form(run), f"{run.name[: LONGEST_NAME - 7]} (copy)")
    if linked := prefilled(request.GET):
        return _page(request, linked[0], linked[1], notice=linked[2])
    recipe = RECIPES.get(request.GET.get("recipe", ""), RECIPES["quickstart"])
    return _page(request, RunForm.of_config(load_config(recipe.name), recipe.name), recipe.title)


def _page(request: HttpRequest, form: RunForm, name: str, **more: object) -> HttpResponse:
    form.ask_for_plugins()
    recipes = [each for each in RECIPES.values() if each.kind == form.kind.name]
    context = {"form": form, "name": name, "recipes": recipes, "fork": fork_of(form)}
    context["kinds"] = [each for each in KINDS.values() if each.trains]
    return render(request, "launch/new_run.html", context | {"grid": Grid(form, request.POST)} | more)
