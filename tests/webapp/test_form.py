import pytest
from django.utils.timezone import now

from rlcore import check, load_config
from rlcore.config import RECIPES, to_toml
from tests.support.form import URL, Controls, exported, imported, submit
from webapp.runs.models import Run, Worker
from webapp.scheduler.models import Job
from webapp.scheduler.queue import enqueue


@pytest.mark.parametrize("recipe", RECIPES)
def test_an_untouched_recipe_comes_out_as_it_went_in(recipe, owner):
    assert exported(owner, owner.get(f"{URL}?recipe={recipe}")) == load_config(recipe)


def test_import_and_clone_keep_every_setting(owner):
    overrides = ['sampling.stop=["\\n\\n", " é\\"<"]', "algorithm.ratio=sequence", "groups.drop_tied=false"]
    overrides += [
        'tasks.0.instruction="Two\\nlines: Answer: n"',
        "eval.sets.0.source=a/b",
        "eval.sets.0.samples=4",
    ]
    overrides += ["tasks.0.verifiers=[{name='math'}, {name='judge', weight=0.5, rubric='Kind?'}]"]
    config = load_config("quickstart", [*overrides, "tasks.1.source=/data/a b.jsonl", "tasks.1.count=7"])
    assert exported(owner, imported(owner, to_toml(config))) == config
    assert exported(owner, owner.get(f"{URL}?clone={enqueue('x', config, None).pk}")) == config


def test_another_source_brings_its_own_defaults_and_tasks_can_be_added_and_removed(owner):
    page = submit(owner, owner.get(URL), "refresh", {"tasks.0.menu": "sum_digits", "steps": "3"})
    assert exported(owner, page) == load_config("quickstart", ["tasks.0.source=sum_digits", "steps=3"])
    page = submit(owner, submit(owner, owner.get(URL), "add:tasks"), "remove:tasks.0")
    assert [task.source for task in exported(owner, page).tasks] == ["sum_digits"]


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("sampling.group_size", "1", "group of one"),
        ("sampling.temperature", "0", "At temperature 0"),
        ("optimizer.beta1", "0,9", "Use a number"),
        ("model.name", "nobody/nothing", "not in the local cache"),
        ("tasks.0.source", "~/no/such.jsonl", "no file at"),
        ("tasks.0.source", "", "Give the path"),
    ],
)
def test_a_mistake_is_shown_at_its_field_and_what_was_typed_is_kept(key, value, message, owner, lucky):
    response = submit(owner, imported(owner, to_toml(lucky)), "start", {key: value, "name": "Mine"})
    controls = Controls(response)
    assert (controls.invalid, controls.values[key], controls.values["name"]) == ([key], [value], ["Mine"])
    assert message in response.text
    assert not Run.objects.exists()


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("steps = ", "not valid TOML"),
        ("stps = 3", "Did you mean steps?"),
        ("tasks = 3\nmodel = [1]", "table of settings"),
    ],
)
def test_a_bad_import_says_why(toml, message, owner):
    assert message in imported(owner, toml).text


@pytest.mark.parametrize(
    "mistake",
    [
        "steps = ",
        "kind = 'grop'",
        "optimizer.learning_rat = 1e-5",
        "optimizer.learning_rate = ''",
        "optimiser.learning_rate = 1e-5",
        "groups.drop_tied = 'never'",
        "eval.sets = [{source = 'sum_digits', numbers = [2, 3, 4]}]",
        "eval.sets = [{source = 'sum_digit', numbers = [2, 3]}]",
    ],
)
def test_a_mistake_that_no_field_can_hold_stands_until_it_is_dismissed(mistake, owner):
    page = imported(owner, f"model.name = 'a/b'\ntasks = [{{source = 'sum_digits'}}]\n{mistake}")
    for action in ("start", "force", "export", "add:tasks"):
        page = submit(owner, page, action)
        assert len(Controls(page).values["mistake"]) == 1
    assert "Ready" not in owner.post(f"{URL}preview/", Controls(page).values).text
    owner.post(f"{URL}sample/", Controls(page).values)
    assert (Run.objects.count(), Job.objects.count()) == (0, 0)
    assert "mistake" not in Controls(submit(owner, page, "dismiss:0")).values


@pytest.mark.parametrize("text", ["\n\n  Be brief. \n", " ", "\tBe brief."])
def test_a_system_prompt_keeps_its_whitespace(text, owner, vary):
    config = vary(tasks=[{"source": "sum_digits", "system": text}])
    assert exported(owner, imported(owner, to_toml(config))) == config
    assert exported(owner, owner.get(f"{URL}?clone={enqueue('x', config, None).pk}")) == config


def test_what_the_user_set_survives_a_walk_through_other_sources(owner):
    page = submit(owner, owner.get(URL), "refresh", {"tasks.0.menu": "file"})
    typed = {"source": "/data/a.csv", "template": "boxed", "prompt_column": "q", "instruction": "Box it."}
    page = submit(owner, page, "refresh", {f"tasks.0.{name}": text for name, text in typed.items()})
    before = exported(owner, page)
    for source, verifier in (("arithmetic_chain", "math"), ("python_functions", "code")):
        page = submit(owner, page, "refresh", {"tasks.0.menu": source})
        [task] = exported(owner, page).tasks
        assert (task.template, task.instruction, task.verifier) == ("boxed", "Box it.", verifier)
    assert exported(owner, submit(owner, page, "refresh", {"tasks.0.menu": "file"})) == before


def test_an_uploaded_dataset_goes_to_the_table_that_has_no_source(owner):
    config = exported(
        owner, submit(owner, submit(owner, owner.get(URL), "add:eval.sets"), "resume:library:a")
    )
    assert (config.tasks, config.set_labels) == (load_config("quickstart").tasks, ["a"])


def test_the_preview_is_the_prompt_that_training_used(owner, lucky, trained):
    [prompt] = owner.post(f"{URL}preview/", Controls(imported(owner, to_toml(lucky))).values).context[
        "preview"
    ]["prompts"]
    first = next(trained.rollouts())
    assert (prompt["text"], prompt["tokens"]) == (first["prompt"], len(first["prompt_ids"]))


def test_start_queues_the_run_and_wakes_a_worker_only_on_commit(
    owner, lucky, django_capture_on_commit_callbacks
):
    with django_capture_on_commit_callbacks() as callbacks:
        response = submit(owner, imported(owner, to_toml(lucky)), "start")
    run = Run.objects.get()
    assert (response.url, run.status, run.config, run.name) == (f"/runs/{run.pk}/", "queued", lucky, "mine")
    assert [callback.__name__ for callback in callbacks] == ["wake_a_worker"]


def test_verifiers_and_sets_can_be_added_and_removed(owner):
    page = submit(owner, submit(owner, owner.get(URL), "add:tasks.0.verifiers"), "add:eval.sets")
    page = submit(
        owner, page, "refresh", {"eval.sets.0.menu": "sum_digits", "tasks.0.verifiers.1.weight": "2"}
    )
    config = exported(owner, page)
    assert [(each.name, each.weight) for each in config.tasks[0].verifiers] == [("math", 1), ("judge", 2)]
    assert config.set_labels == ["sum_digits"]
    for key in ("eval.sets.0", "tasks.0.verifiers.1", "tasks.0.verifiers.0", "tasks.0.verifiers.7", "model"):
        page = submit(owner, page, f"remove:{key}")
    assert exported(owner, page) == load_config("quickstart")


@pytest.mark.parametrize("key", ["tasks.0.source", "tasks.0.verifier"])
@pytest.mark.parametrize("path", ["", "preview/", "sample/"])
def test_a_form_never_runs_python_from_a_path(key, path, owner, lucky, tmp_path):
    (tmp_path / "r.py").write_text(f"open('{tmp_path}/ran', 'w')\ndef f(**_): pass")
    values = Controls(imported(owner, to_toml(lucky))).values | {key: f"{tmp_path}/r.py:f", "action": "force"}
    assert "only from its plugins folder" in owner.post(URL + path, values).text
    assert (Run.objects.count(), Job.objects.count(), (tmp_path / "ran").exists()) == (0, 0, False)


def test_a_preflight_error_blocks_start_unless_overridden_and_is_what_check_finds(owner, vary):
    config = vary(sampling={"stop": ["</answer>"]})
    page = imported(owner, to_toml(config))
    assert owner.post(f"{URL}preview/", Controls(page).values).context["preview"]["findings"] == check(config)
    refused = submit(owner, page, "start")
    assert (Controls(refused).invalid, Run.objects.exists()) == (["sampling.stop"], False)
    assert "Start anyway" in refused.text
    assert submit(owner, refused, "force").url == Run.objects.get().get_absolute_url()


def test_preflight_goes_by_the_workers_machine(owner, lucky):
    Worker.objects.create(name="w", seen_at=now(), machine={"memory": 1000, "gpu_memory": 0, "lacks": {}})
    assert Controls(submit(owner, imported(owner, to_toml(lucky)), "start")).invalid == ["model.name"]


def test_a_run_is_checked_against_the_workers_that_could_take_it_and_may_wait_for_one(owner, vary):
    for name, gpus, memory in (("laptop", 0, 1000), ("pair", 2, 10**11)):
        machine = {"memory": memory, "gpu_memory": memory * bool(gpus), "lacks": {}, "gpus": gpus}
        Worker.objects.create(name=name, seen_at=now(), machine=machine)
    page = imported(owner, to_toml(vary(model={"device": "auto"}, hardware={"gpus": 4})))
    refused = submit(owner, page, "start")
    assert Controls(refused).invalid == ["hardware.gpus"]
    assert "no live worker has more than 2" in refused.text
    assert "Start anyway" in refused.text
