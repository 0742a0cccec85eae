"""The tables of runs and workers, and the index of each run directory's events, rollouts and answers.

The queue, and which workers are alive, exist only here.
"""

import json
import tomllib
from datetime import timedelta
from functools import cached_property
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Any

from django.conf import settings
from django.db import models
from django.urls import reverse
from django.utils import timezone

from rlcore.config import RunConfig
from rlcore.config.imported import IMPORTED, stored_config
from rlcore.kinds import RunKind, kind_of
from rlcore.kinds.display import Display
from rlcore.kinds.grpo import GRPO
from rlcore.rundir import recorded_measures
from rlcore.rundir.transcript import Transcript
from rlcore.stats.measures import Measure
from webapp.runs.footprint import Footprint, footprint

DELETED = "deleted"  # the status of a run that is no longer listed, while its rows go
BEST_FIRST = models.F("advantage").desc(nulls_last=True)  # the databases differ in where null goes
SILENCE = timedelta(seconds=30)  # after which a worker no longer counts as alive


class Worker(models.Model):
    """A worker process, as it last reported itself."""

    name = models.CharField(max_length=300, unique=True)
    seen_at = models.DateTimeField()
    machine = models.JSONField(null=True)  # the fields of an rlcore.preflight.machine.Machine
    usage = models.JSONField(null=True)  # its host, load and GPUs; see workers/gpus.py

    def __str__(self) -> str:
        return self.name

    @classmethod
    def alive(cls) -> "models.QuerySet[Worker]":
        return cls.objects.filter(seen_at__gt=timezone.now() - SILENCE)

    @classmethod
    def any_alive(cls) -> bool:
        return cls.alive().exists()


class Run(models.Model):
    """A run: its config, its state in the queue, and how far its directory has been indexed."""

    class Status(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        PAUSED = "paused"
        FINISHED = "finished"
        STOPPED = "stopped"
        FAILED = "failed"

    name = models.CharField(max_length=120)
    owner = models.ForeignKey(settings.AUTH_USER_MODEL, null=True, on_delete=models.SET_NULL)
    config_toml = models.TextField()
    folder = models.CharField(max_length=100, unique=True)  # under the home's runs/
    # The directory of a run that is trained elsewhere. Workers leave such a run alone.
    external_path = models.TextField(blank=True, default="")
    created_at = models.DateTimeField(auto_now_add=True)

    tags = models.JSONField(default=list)
    notes = models.TextField(blank=True, default="")
    archived = models.BooleanField(default=False)
    grid = models.CharField(max_length=32, blank=True, default="")  # shared by runs launched together
    # The run and the step whose model it starts from, or evaluates.
    parent = models.ForeignKey("self", null=True, on_delete=models.SET_NULL, related_name="children")
    parent_step = models.PositiveIntegerField(null=True)

    status = models.CharField(max_length=16, choices=Status, default=Status.QUEUED, db_index=True)
    reason = models.TextField(blank=True)  # why it failed, or why a finished run was not extended
    stop_requested = models.BooleanField(default=False)
    stop_now = models.BooleanField(default=False)  # with stop_requested: without waiting for a checkpoint
    pause_requested = models.BooleanField(default=False)
    worker = models.CharField(max_length=300, blank=True)
    claim = models.PositiveIntegerField(default=0)  # rises whenever a worker takes it; only the latest counts
    # The `cause` of each automatic resume since the last one by hand, and the `step` of its checkpoint.
    interruptions = models.JSONField(default=list)
    gpus = models.JSONField(default=list)  # the UUIDs of those that it was last given
    heartbeat_at = models.DateTimeField(null=True)
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    earlier_seconds = models.FloatField(null=True)  # how long it had run when it was last resumed

    # How far the run directory has been ingested, and what it said last.
    attempt = models.PositiveIntegerField(default=1)
    offset = models.PositiveBigIntegerField(default=0)
    seq = models.PositiveBigIntegerField(default=0)
    step = models.PositiveIntegerField(default=0)
    progress = models.JSONField(null=True)
    evaluation = models.JSONField(null=True)
    log_tail = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("run", args=[self.pk])

    @classmethod
    def existing(cls) -> "models.QuerySet[Run]":
        return cls.objects.exclude(status=DELETED)

    @classmethod
    def ours(cls) -> "models.QuerySet[Run]":
        """Those that have settings and weights: all but the ones read from another trainer's logs."""
        return cls.existing().exclude(config_toml__startswith=f'kind = "{IMPORTED}"')

    @classmethod
    def managed(cls, status: str) -> "models.QuerySet[Run]":
        """The runs with this status that are the workers' to train, oldest first."""
        return cls.objects.filter(status=status, external_path="").order_by("pk")

    @cached_property
    def config(self) -> RunConfig:
        return stored_config(tomllib.loads(self.config_toml))

    @property
    def kind(self) -> RunKind:
        return kind_of(self.config)

    @property
    def display(self) -> Display:
        return self.kind.display

    @cached_property
    def logs(self) -> dict[str, Any]:
        """What the logs hold that it was converted from. It is empty unless another trainer wrote them."""
        if self.kind.is_ours:
            return {}
        readies = self.events.filter(kind="ready").order_by("seq").values_list("data", flat=True)
        return (readies.last() or {}).get("logs", {})

    @property
    def imported_from(self) -> str:
        """The folder that `rollscope import` was given."""
        return self.external_path if self.kind.is_ours else self.config.tasks[0].source

    @cached_property
    def scored(self) -> frozenset[str]:
        """The labels of the tasks and sets that the score leads, where no answer is simply right or wrong."""
        config = self.config
        if not self.kind.is_ours:
            return frozenset(() if self.logs.get("judged") else config.task_labels)
        sources, labels = [*config.tasks, *config.eval.sets], [*config.task_labels, *config.set_labels]
        may_score = config.has_teacher or any(each.is_free for s in sources for each in s.all_verifiers)
        may_score |= any(each.environment or each.agent for each in sources)
        may_score |= self.kind.reads == "demonstrations"  # which the loss leads
        if not (self.kind.samples and may_score):
            return frozenset()
        led = {
            label: each.all_verifiers[0].name in ("reward_model", "teacher")
            for label, each in zip(labels, sources, strict=True)
        }
        led |= {label: measure.by_score for label, measure in self._measures.items()}
        return frozenset(label for label in led if led[label])

    @cached_property
    def unjudged(self) -> frozenset[str]:
        """Those of them whose reward turned out to be no pass or fail, whatever their first rows say."""
        measures = self._measures if self.scored and self.kind.is_ours else {}
        return frozenset(label for label, each in measures.items() if each.deciders and not each.has_accuracy)

    @cached_property
    def _measures(self) -> dict[str, Measure]:
        """The latest of each task and set."""
        counts = {"step": 1, "eval": 1, "set": len(self.config.eval.sets)}
        events = (self.events.filter(kind=kind).order_by("-seq")[:count] for kind, count in counts.items())
        measures: dict[str, Measure] = {}
        for event in sorted(chain(*events), key=attrgetter("seq")):
            measures |= recorded_measures(event.data)
        return measures

    @cached_property
    def logged(self) -> list[str]:
        """The names that its reward functions have given `log_metric`."""
        latest = self.events.filter(kind="step").order_by("seq").values_list("data", flat=True).last()
        return sorted(latest.get("logged", ())) if latest and self.kind.is_ours else []

    @property
    def has_results(self) -> bool:
        return self.events.filter(kind__in=("step", "eval", "set")).exists()

    @property
    def has_updated(self) -> bool:
        """Whether any step has changed the weights."""
        return not self.kind.is_ours or self.events.filter(kind="step", data__updates__gt=0).exists()

    @property
    def led_by_score(self) -> bool:
        return self.scored.issuperset(self.config.task_labels or self.config.set_labels)

    @property
    def path(self) -> Path:
        return Path(self.external_path) if self.external_path else settings.HOME / "runs" / self.folder

    @property
    def log_path(self) -> Path:
        return self.path / "output.log"

    @cached_property
    def disk(self) -> Footprint | None:
        return footprint(self.path, self.status)

    @property
    def active(self) -> bool:
        return self.status in (self.Status.QUEUED, self.Status.RUNNING)

    @property
    def resumable(self) -> bool:
        halted = (self.Status.PAUSED, self.Status.STOPPED, self.Status.FAILED)
        return self.status in halted and not self.external_path

    @property
    def extendable(self) -> bool:
        is_ours = not (self.external_path or self.config.python_objects)
        return is_ours and not self.active and self.step > 0

    @property
    def continuable(self) -> bool:
        """Whether it has finished training a language model in some other way, from which GRPO can go on."""
        kind = self.kind
        is_other = kind.is_ours and kind.trains and kind.writes and kind is not GRPO
        return is_other and self.status == self.Status.FINISHED

    @property
    def stoppable(self) -> bool:
        return (self.active or self.status == self.Status.PAUSED) and not self.external_path

    @property
    def pausable(self) -> bool:
        return self.active and self.kind.trains and not self.external_path

    @property
    def silent(self) -> bool:
        """Whether it should be running but its worker, or whatever follows it, has not been heard from."""
        if self.status != self.Status.RUNNING:
            return False
        return timezone.now() - self.heartbeat_at > SILENCE if self.heartbeat_at else bool(self.external_path)

    @property
    def seconds(self) -> float | None:
        """From its first start to its end, less the time that it lay paused, stopped or failed."""
        if not (self.started_at and self.ended_at):
            return self.earlier_seconds if self.ended_at else None
        return (self.earlier_seconds or 0) + (self.ended_at - self.started_at).total_seconds()

    @cached_property
    def position(self) -> int | None:
        """Its place in the queue, from 1."""
        if self.status != self.Status.QUEUED:
            return None
        return Run.managed(self.Status.QUEUED).filter(pk__lte=self.pk).count()


class Event(models.Model):
    """An event of a run directory."""

    run = models.ForeignKey(Run, on_delete=models.CASCADE, related_name="events", db_index=False)
    seq = models.PositiveBigIntegerField()  # from 1, in the order ingested; never reused
    kind = models.CharField(max_length=16)
    step = models.PositiveIntegerField(null=True)
    data = models.JSONField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["run", "seq"], name="event_order")]
        indexes = [
            models.Index(fields=["run", "kind", "seq"], name="event_kind"),
            models.Index(fields=["run", "kind", "step"], name="event_step"),
        ]

    def __str__(self) -> str:
        return f"{self.kind} {self.seq}"


class Stretch(models.Model):
    """One metric over a block of steps, so that a chart need not parse every step's event."""

    run = models.ForeignKey(Run, on_delete=models.CASCADE, related_name="stretches", db_index=False)
    step = models.PositiveIntegerField()  # the block's last
    metric = models.TextField()  # its path in the event's data, as JSON
    values = models.BinaryField()  # little-endian doubles; NaN where a step has none

    class Meta:
        indexes = [models.Index(fields=["run", "step"], name="stretch_step")]

    def __str__(self) -> str:
        return f"{self.metric} to step {self.step}"


class Sample(models.Model):
    """A graded completion. The fields are those of its row in the run directory."""

    run = models.ForeignKey(Run, on_delete=models.CASCADE, related_name="%(class)ss", db_index=False)
    step = models.PositiveIntegerField()
    task = models.TextField()
    problem_id = models.CharField(max_length=64)
    question = models.TextField()
    reference = models.TextField()
    text = models.TextField()
    # These two and `formatted` are null where another trainer's logs do not have them.
    length = models.PositiveIntegerField(null=True)
    finish_reason = models.CharField(max_length=16, null=True)  # noqa: DJ001 - as in the run directory
    extracted = models.TextField(null=True)  # noqa: DJ001 - null is "no answer found"
    correct = models.BooleanField(null=True)
    formatted = models.BooleanField(null=True)
    status = models.CharField(max_length=16)
    explanation = models.TextField()
    score = models.FloatField(null=True)
    scores = models.JSONField(null=True)  # each verifier's, when there are several
    # Null for a single answer. The first is JSON as text, since jsonb would reorder a call's arguments.
    episode = models.TextField(null=True)  # noqa: DJ001
    tags = models.TextField(null=True)  # noqa: DJ001 - see episode_tags.py

    class Meta:
        abstract = True

    @property
    def text_url(self) -> str:
        return reverse(f"{self._meta.model_name}-text", args=[self.run_id, self.pk])

    @property
    def episode_url(self) -> str:
        return reverse(f"{self._meta.model_name}-episode", args=[self.run_id, self.pk])

    @cached_property
    def transcript(self) -> Transcript | None:
        return Transcript(json.loads(self.episode)) if self.episode else None


class Rollout(Sample):
    """A completion that was sampled in a training step."""

    group = models.PositiveIntegerField()
    sample = models.PositiveIntegerField()
    reward = models.FloatField(null=True)
    reward_parts = models.JSONField()
    advantage = models.FloatField(null=True)
    left_out = models.CharField(max_length=16, null=True)  # noqa: DJ001 - as in the run directory
    repetitive = models.BooleanField(default=False)
    prompt = models.TextField(blank=True)  # on a group's first rollout only
    searched = models.TextField(null=True)  # noqa: DJ001 - all of an episode's words, in place of `text`
    # Where its row starts in the run directory, which alone has its tokens.
    attempt = models.PositiveIntegerField(null=True)
    offset = models.PositiveBigIntegerField(null=True)

    class Meta:
        indexes = [models.Index(fields=["run", "reward"], name="rollout_reward")]
        constraints = [
            models.UniqueConstraint(fields=["run", "step", "group", "sample"], name="rollout_place")
        ]

    def __str__(self) -> str:
        return f"step {self.step}, group {self.group}, sample {self.sample}"


class Answer(Sample):
    """An answer to a held-out problem or to one of a set; or a reward model's ranking of a pair."""

    set = models.TextField(blank=True, default="")  # empty for the held-out problems
    sample = models.PositiveIntegerField(default=0)
    lenient_correct = models.BooleanField()

    # Only a pair has these. Its `text` is the chosen reply.
    chosen_score = models.FloatField(null=True)
    rejected_score = models.FloatField(null=True)
    chosen_length = models.PositiveIntegerField(null=True)  # in characters
    rejected_length = models.PositiveIntegerField(null=True)
    rejected = models.TextField(null=True)  # noqa: DJ001 - a reply may be empty
    history = models.JSONField(null=True)  # the turns before the question

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["run", "step", "set", "problem_id", "sample"], name="answer_sample"
            )
        ]

    def __str__(self) -> str:
        return f"step {self.step}, problem {self.problem_id}"

    @property
    def margin(self) -> float:
        return (self.chosen_score or 0) - (self.rejected_score or 0)

    @property
    def replies(self) -> list[dict[str, Any]]:
        chosen = {"role": "chosen", "text": self.text, "score": self.chosen_score, "text_url": self.text_url}
        rejected = {"role": "rejected", "text": self.rejected, "score": self.rejected_score}
        rejected["text_url"] = f"{self.text_url}?reply=rejected"
        return [chosen | {"is_higher": self.margin > 0}, rejected | {"is_higher": self.margin < 0}]
