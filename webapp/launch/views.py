from typing import Any, cast

from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.http import content_disposition_header
from django.utils.text import slugify
from django.views.decorators.http import require_POST

from rlcore.config import RECIPES, RunConfig, load_config, parse_toml, to_toml
from rlcore.config.files import MAX_CONFIG_BYTES
from rlcore.errors import UserError
from rlcore.events import storable
from webapp.launch.form import RunForm
from webapp.launch.prompts import first_prompts
from webapp.runs.models import Run
from webapp.runs.queue import enqueue

_LONGEST_NAME = 120


def new_run(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return _blank(request)
    form = RunForm.of_post(request.POST)
    name = storable(" ".join(request.POST.get("name", "").split()))[:_LONGEST_NAME]
    action, _, index = request.POST.get("action", "start").partition(":")
    tasks = form.data["tasks"]
    if action == "start":
        config, _ = _checked(form)
        if config:
            return redirect(
                enqueue(
                    name or ", ".join(config.task_labels)[:_LONGEST_NAME], config, cast(User, request.user)
                )
            )
    elif action == "export":
        if config := form.config():
            return toml_download(name, to_toml(config))
    elif action == "import" and (file := request.FILES.get("toml")):
        try:
            form = RunForm(parse_toml(file.read(MAX_CONFIG_BYTES + 1), str(file.name)))
            name = str(file.name).removesuffix(".toml")
            if config := form.config():
                form = RunForm.of_config(config)
        except UserError as error:
            form.errors = [error]
    elif action == "add-task":
        tasks.append({"source": "sum_digits"})
    elif action == "remove-task":
        form.data["tasks"] = [task for i, task in enumerate(tasks) if str(i) != index]
    return _page(request, form, name)


@require_POST
def preview(request: HttpRequest) -> HttpResponse:
    form = RunForm.of_post(request.POST)
    config, prompts = _checked(form)
    return render(request, "launch/_preview.html", {"form": form, "config": config, "preview": prompts})


def toml_download(name: str, toml: str) -> HttpResponse:
    disposition = content_disposition_header(True, f"{slugify(name) or 'run'}.toml")
    return HttpResponse(toml, "application/toml; charset=utf-8", headers={"Content-Disposition": disposition})


def _blank(request: HttpRequest) -> HttpResponse:
    clone = request.GET.get("clone", "")
    if clone.isdecimal() and len(clone) < 19:
        run = get_object_or_404(Run, pk=clone)
        return _page(request, RunForm.of_config(run.config), f"{run.name[: _LONGEST_NAME - 7]} (copy)")
    recipe = RECIPES.get(request.GET.get("recipe", ""), RECIPES["quickstart"])
    return _page(request, RunForm.of_config(load_config(recipe.name)), recipe.title, recipe.name)


def _checked(form: RunForm) -> tuple[RunConfig | None, dict[str, Any] | None]:
    config = form.config()
    try:
        return config, first_prompts(config) if config else None
    except UserError as error:
        form.errors = [error]
        return None, None


def _page(request: HttpRequest, form: RunForm, name: str, recipe: str | None = None) -> HttpResponse:
    context = {"form": form, "name": name, "recipes": RECIPES.values(), "recipe": recipe}
    return render(request, "launch/new_run.html", context)
