"""What a new kind of run could leave out, or misspell, without any other test noticing."""

from pkgutil import resolve_name
from typing import get_args

import pytest
from django.template.loader import get_template

from rlcore.config import RECIPES, RunConfig, load_config
from rlcore.config.fields import settings_of, tables
from rlcore.config.sources import BUILT_IN, DatasetSource
from rlcore.config.tasks import SetConfig, TaskConfig
from rlcore.kinds import KINDS, kind_named, kind_of
from rlcore.preflight.settings import check_idle
from rlcore.preflight.static import ROW_CHECKS

SETTINGS = {
    *(each.key for each in settings_of(RunConfig)),
    *(each.key for name, table in tables().items() for each in settings_of(table, f"{name}.")),
    *(f"*.{name}" for table in (TaskConfig, SetConfig, DatasetSource) for name in table.model_fields),
}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def test_the_schema_names_the_same_kinds():
    field = RunConfig.model_fields["kind"]
    assert set(get_args(field.annotation)) == set(KINDS)
    assert kind_named(None) is kind_named(["no", "name"]) is KINDS[field.default]


@each_kind
def test_its_functions_and_templates_exist(kind):
    checks = ROW_CHECKS[kind.reads]
    functions = [resolve_name(kind.run), resolve_name(kind.sample)]
    assert all(map(callable, [*functions, checks.check_sources, checks.open_tokenizer, checks.check_tokens]))
    for name in (f"launch/_preview_{kind.reads}.html", kind.display.template, kind.display.model_page):
        assert get_template(name)


@each_kind
def test_the_settings_that_it_names_are_in_the_schema(kind):
    assert {key for ignored in kind.ignores for key in ignored.keys} <= SETTINGS | set(tables())
    assert [key for key in kind.setup.labels if key not in SETTINGS or not kind.uses(key)] == []
    assert kind.setup.source in BUILT_IN
    assert kind.setup.recipe in RECIPES
    assert kind_of(load_config(kind.setup.recipe)).reads == kind.reads


@each_kind
def test_it_has_steps_and_a_batch_only_if_it_trains(kind):
    config = load_config(kind.setup.recipe, [f"kind={kind.name}"])
    assert bool(config.steps) == kind.uses("steps") == kind.trains
    if kind.training:
        assert kind.uses(kind.training.batch_key)
        assert kind.training.batch_size(config) > 0


@pytest.mark.parametrize(
    ("recipe", "changes", "named"),
    [
        ("reward-model", ["tasks.0.examples=3", "engine.kind=vllm"], "engine.kind, tasks.0.examples do"),
        ("reward-model", ["tasks.0.verifiers=[{name='math', label='a'}]"], "tasks.0.verifiers does"),
        ("quickstart", ["reward_model.margin=1"], "reward_model.margin does"),
        ("quickstart", ["tasks.0.verifiers=[{name='math', label='a'}]"], "tasks.0.verifiers.0.label does"),
        ("quickstart", ["kind=eval", "lora.rank=4"], None),
    ],
)
def test_preflight_names_the_changed_settings_that_do_nothing(recipe, changes, named):
    found = [each.message.partition(", so ")[2] for each in check_idle(load_config(recipe, changes))]
    assert found == ([f"{named} nothing."] if named else [])
