"""The short form that queues an evaluation of any model, or of one of a run's."""

from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from django import forms
from django.contrib.auth.models import User
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse

from rlcore.config import RunConfig, load_config
from rlcore.config.sources import REWARD_MODEL
from rlcore.errors import ConfigError, UserError
from rlcore.kinds.eval.config import evaluation_of, for_evaluating, only_graded
from rlcore.models.commits import at_commit
from webapp.accounts.confinement import confine
from webapp.launch.form import FILE, RunForm
from webapp.launch.menus import RewardModelFields, source_menu, verifier_menu
from webapp.launch.preflight import preflight
from webapp.launch.starting import stands_in_the_way
from webapp.pages.weights.weights import step_label
from webapp.runs.evaluations import ready_of
from webapp.runs.lineage import keep, origin_of, snapshots
from webapp.runs.models import Run
from webapp.scheduler.queue import enqueue

_OTHER = "other"  # the choice of a model that is not one of the run's
_LONGEST_NAME = 120
_NUMBERS = ("samples", "temperature", "top_p", "top_k", "max_tokens", "problems")


class EvaluationForm(RewardModelFields):
    """An evaluation's few settings. The schema checks them, so refusals read the same everywhere."""

    field_order = ("step", "model", "source", "path", "verifier")
    step = forms.ChoiceField(
        label="Model",
        help_text="The run keeps the weights of these steps.",
        error_messages={"invalid_choice": "The weights of that step are no longer kept. Choose another."},
    )
    model = forms.CharField(
        label="Hub id or folder", required=False, help_text="Any causal language model, as in a new run."
    )
    source = forms.ChoiceField(label="Problems from", required=False)
    path = forms.CharField(
        label="File or hub dataset", required=False, help_text="A path on the server, or owner/name."
    )
    verifier = forms.ChoiceField(
        required=False, help_text="What grades the answers. Your own functions come from the plugins folder."
    )
    samples = forms.IntegerField(required=False, help_text="Answers to each problem, for avg@k and pass@k.")
    temperature = forms.FloatField(required=False, help_text="0 is greedy, which suits a single sample.")
    top_p = forms.FloatField(
        label="Top-p", required=False, help_text="Sample from the likeliest tokens that hold this share."
    )
    top_k = forms.IntegerField(
        label="Top-k", required=False, help_text="Sample from this many of the likeliest. 0 is all."
    )
    max_tokens = forms.IntegerField(
        label="Token limit", required=False, help_text="An answer is cut off after this many tokens."
    )
    problems = forms.IntegerField(
        required=False, min_value=1, help_text="A seeded subset of this size, the same for every model."
    )
    gpus = forms.IntegerField(
        label="GPUs", required=False, help_text="Several answer sooner. Each holds the whole model."
    )
    name = forms.CharField(required=False, max_length=_LONGEST_NAME, help_text="For the list of runs.")

    def __init__(self, run: Run | None, data: Any, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial, label_suffix="")
        self.run, self.kept = run, snapshots(run) if run else {}
        self.follows_run = bool(run and run.kind.reads != "pairs")  # in how it asks and grades
        steps, sources, verifiers = (
            cast(forms.ChoiceField, self.fields[name]) for name in ("step", "source", "verifier")
        )
        usual: dict[str, Any] = {"": "As in the run" if self.follows_run else "Suited to the data"}
        every = verifier_menu(
            bool(run and run.config.has_teacher),
            bool(run and any(s.environment or s.agent for s in run.config.sources.values())),
        )
        offered = {group: options for group, options in every.items() if options}
        verifiers.choices = usual | offered
        menu: dict[str, Any] = {group: options for group, options in source_menu().items() if options}
        hints = {"samples": "1", "temperature": "0, or 1 with several samples", "max_tokens": "1024"}
        hints |= {"top_p": "1", "top_k": "0"}
        hints["problems"] = "All, or 200 of a built-in task"
        if run:
            own = [(step, step_label(run, step)) for step in (*reversed(self.kept), 0)]
            steps.choices = [*own, (_OTHER, "Another model…")]
        else:
            del self.fields["step"]
            self.fields["model"].label, self.fields["model"].required = "Model", True
            self.fields[
                "model"
            ].help_text = "A hub id or a folder. For a trained model, see its run's Model tab."
        if self.follows_run:
            assert run
            sources.help_text = "Other sources are asked as the run asked its own, worked examples included."
            if run.config.eval.problems or run.config.eval.sets:
                menu = {"": "The run's held-out problems and sets"} | menu
            hints = dict.fromkeys(_NUMBERS, "As in the run") | {"problems": hints["problems"]}
        else:
            sources.required, sources.help_text = True, "The prompt suits the data and the verifier."
        if run and run.config.python_objects:
            verifiers.choices = usual | {"": "Choose one"} | offered
            verifiers.required = True
            verifiers.help_text = verifiers.error_messages["required"] = (
                "The run's rewards were given from Python, and a run stores no code. Save one in a file "
                "in the plugins folder of ROLLSCOPE_HOME, and choose that plugin in their place."
            )
        hints["gpus"] = "One, if there is any"
        sources.choices = menu | {FILE: "A file or a hub dataset…"}
        for name, hint in hints.items():
            self.fields[name].widget.attrs["placeholder"] = hint

    def config(self, user: Any) -> RunConfig | None:
        """The config, or None with the form's errors set."""
        if not self.is_valid():
            return None
        given = self.cleaned_data
        data = for_evaluating(at_commit(self.run.config, ready_of(self.run))) if self.run else {}
        data = only_graded(data, self.run.config, ready_of(self.run)) if self.run else data
        if not self.follows_run:
            data["sampling"] = {"max_tokens": 1024}
        if given["gpus"] is not None:
            data["hardware"] = {"gpus": given["gpus"]}
        source = given["path"] if given["source"] == FILE else given["source"] or None
        try:
            data = evaluation_of(data, model=self._model(), source=source, **{n: given[n] for n in _NUMBERS})
        except ConfigError as invalid:
            self.refuse(invalid.errors)
            return None
        if given["verifier"]:
            self._choose_verifier(data)
        form = RunForm(data)
        config = form.config()  # which also refuses Python files
        self.refuse(form.errors)
        if config:
            try:
                confine(config, user)
            except ConfigError as outside:
                self.refuse(outside.errors)
                return None
        return config

    def refuse(self, errors: list[UserError]) -> None:
        """Each beside the field that can put it right, if there is one."""
        given = self.cleaned_data.copy()
        fields = {f".{name}": name for name in (*_NUMBERS, "gpus")}
        fields["model.name"] = "model" if given.get("step", _OTHER) == _OTHER else "step"
        if given["source"]:
            fields["eval.sets.0.source"] = "path" if given["source"] == FILE else "source"
        if given["verifier"]:
            fields |= {".verifiers.0.name": "verifier", ".verifiers.0.label": "label"}
            fields[".verifiers.0.model"] = "trained" if given["trained"] else "typed"
        placed = [
            (next((field for key, field in fields.items() if (error.key or "").endswith(key)), None), error)
            for error in errors
        ]
        for field, message in dict.fromkeys((f, error.message if f else str(error)) for f, error in placed):
            self.add_error(field, message)

    def origin(self, config: RunConfig) -> tuple[Run | None, int | None]:
        """The run and step whose model it is, which may also have been typed as a folder."""
        if self.run and self.run.kind.trains and self.cleaned_data["step"] != _OTHER:
            return self.run, int(self.cleaned_data["step"])
        origin = origin_of(config.model.name)
        return (origin.run, origin.step) if origin else (None, None)

    def _choose_verifier(self, data: dict[str, Any]) -> None:
        """Have the chosen verifier alone grade all that is evaluated."""
        given = self.cleaned_data
        verifier = {"name": given["verifier"]}
        if given["verifier"] == REWARD_MODEL:
            verifier["model"] = given["trained"] or given["typed"]
            if given["label"] and not given["trained"]:
                verifier["label"] = given["label"]
        # Tasks that are not evaluated are still opened, which their Python objects would prevent.
        with_tasks = data["eval"]["problems"] or (self.run and self.run.config.python_objects)
        for table in [*(data["tasks"] if with_tasks else []), *data["eval"].get("sets", [])]:
            for name in ("verifier", "reward_model", "threshold"):
                table.pop(name, None)
            table["verifiers"] = [verifier]

    def _model(self) -> str | None:
        step = self.cleaned_data.get("step", _OTHER)
        if step == _OTHER:
            return self.cleaned_data["model"]
        return str(self.kept[int(step)]) if int(step) else None


def new_evaluation(request: HttpRequest) -> HttpResponse:
    pk, step = request.GET.get("run", ""), request.GET.get("step", "")
    run = get_object_or_404(Run.ours(), pk=pk) if pk.isdecimal() and len(pk) < 19 else None
    if run and not run.kind.writes:
        return redirect(f"{reverse('run-model', args=[run.pk])}#other-pairs")
    initial = {"step": step, "source": request.GET.get("source", "")}
    initial["model"] = "" if run else load_config("quickstart").model.name
    form = EvaluationForm(run, request.POST or None, initial)
    context: dict[str, Any] = {
        "form": form,
        "run": run,
        "is_gone": run and step not in ("", "0", *map(str, form.kept)),
    }
    if config := form.config(request.user):
        report = preflight(config)
        against = list(filter(stands_in_the_way, report["findings"]))
        may_force, action = not any(finding.fatal for finding in against), request.POST.get("action")
        if action != "check" and (not against or (action == "force" and may_force)):
            try:
                return redirect(_queue(form, config, cast(User, request.user)))
            except UserError as error:
                form.add_error(None, str(error))
        findings = [replace(finding, key=None) for finding in report["findings"]]  # no such fields to link to
        context |= {"findings": findings, "prompts": report["prompts"], "is_refused": against}
        context |= {"is_checked": True, "may_force": against and may_force}
    return render(request, "weights/new_evaluation.html", context)


def _queue(form: EvaluationForm, config: RunConfig, owner: User) -> Run:
    parent, step = form.origin(config)
    if parent and step:
        keep(parent, step)
    model = f"{parent.name[:60]}, step {step}" if parent else Path(config.model.name).name
    problems = ", ".join([*(["held-out problems"] if config.eval.problems else []), *config.set_labels])
    name = " ".join(form.cleaned_data["name"].split()) or f"{model} on {problems}"[:_LONGEST_NAME]
    return enqueue(name, config, owner, parent=parent, parent_step=step)
