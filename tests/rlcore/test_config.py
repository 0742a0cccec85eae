import pickle
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlcore import UserError, load_config
from rlcore.config import RECIPES, parse_toml, to_data, to_toml, validate
from rlcore.config.fields import flatten
from rlcore.config.reference import reference

DOCS = Path(__file__).parents[2] / "docs"
MINIMAL = 'steps = 3\n[model]\nname = "a/b"\n[[tasks]]\nsource = "sum_digits"\nfraction = 1.0\n'


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_survives_being_written_and_read(recipe):
    config = load_config(recipe)
    assert validate(parse_toml(to_toml(config).encode(), "x")) == config


def test_overrides_convert_by_the_schema():
    overrides = [
        "model.name=123",
        "seed=7",
        "groups.drop_tied=false",
        "tasks.0.add=[1, 3]",
        'sampling.stop=["a=b"]',
    ]
    config = load_config("quickstart", overrides)
    assert (config.model.name, config.seed, config.groups.drop_tied) == ("123", 7, False)
    assert (config.tasks[0].add, config.sampling.stop) == ((1, 3), ("a=b",))


def test_a_new_source_resets_its_task_whatever_the_order():
    [task] = load_config("quickstart", ["tasks.0.examples=3", "tasks.0.source=sum_digits"]).tasks
    assert (task.template, task.format_bonus, task.examples) == ("answer_tag", 0.2, 3)


def test_the_next_index_adds_a_task_and_files_become_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a/b").mkdir(parents=True)
    assert load_config("quickstart", ["model.name=a/b"]).model.name == str(tmp_path / "a/b")
    assert load_config("quickstart", ["tasks.1.source=a.jsonl"]).tasks[1].source == str(tmp_path / "a.jsonl")


@pytest.mark.parametrize("content", [MINIMAL, "\ufeff" + MINIMAL, MINIMAL.replace("\n", "\r\n")])
def test_a_file_reads_the_same_however_it_was_saved(content, tmp_path):
    (tmp_path / "run.toml").write_bytes(content.encode())
    config = load_config(tmp_path / "run.toml", ["tasks.0.count=5"])
    assert (config.steps, config.tasks[0].count, config.tasks[0].fraction) == (3, 5, None)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sampling.group_size=1", "sampling.group_size: GRPO learns by comparing"),
        ("sampling.temperature=0", "sampling.temperature: At temperature 0"),
        ("sampling.top_p=0", "sampling.top_p: 0 is too small"),
        ("sampling.top_k=1", "sampling.top_k: With one token to draw from"),
        ("eval.top_p=0.9", "eval.top_p: This evaluation is greedy"),
        ("groups.skip_mastered=1", "must still be drawn now and then"),
        ("sampling.temprature=1", "Did you mean sampling.temperature?"),
        ("learning_rate=1e-5", "Did you mean optimizer.learning_rate?"),
        ("optimizer.steps=3", "Did you mean steps, above every table?"),
        ("samplng.temperature=1", "Did you mean sampling?"),
        ("tasks.0.source=sum_digit", "Did you mean sum_digits?"),
        ("tasks.0.template=box", "Did you mean boxed?"),
        ("tasks.0.numbers=[1,2]", "tasks.0.numbers: There is no such setting"),
        ("tasks.0.add=[9,1]", "Write it as [1, 9]"),
        ("tasks.0.add=3", "Use two whole numbers"),
        ("tasks.0.reward_wrong=2", "as much as right"),
        ("tasks.5.source=sum_digits", "from 0 to 1"),
        ("tasks.source=sum_digits", "as in tasks.0.source"),
        ("engine.kind=sglang", "Use one of: auto, native"),
        ("steps=0", "Use at least 1"),
        ("steps=many", "Use a whole number"),
        ("steps.x=1", "single value"),
        ("steps", "Write key=value"),
        ("optimizer.learning_rate=nan", "Use a number"),
        ("model.name=", "model.name: This setting is required"),
        ("model=gpt2", "under [model]"),
        ("sampling.stop=END", "Use a list"),
        ("groups.min_tokens=99", "Use at most 48"),
        ("tasks.0.verifier=mth", "Did you mean math?"),
        ("tasks.0.verifiers=math", "under [[tasks.verifiers]]"),
        ("tasks.0.verifiers=[{name='math', wieght=2}]", "Did you mean tasks.0.verifiers.0.weight?"),
        ("eval.sets.0.samples=4", "eval.sets.0.source: This setting is required"),
        ("eval.sets=[{source='sum_digits', fraction=0.5}]", "eval.sets.0.fraction: There is no such"),
        ("eval.sets=[{source='sum_digits', samples=4, temperature=0}]", "All samples would be the same"),
        ("tasks=sum_digits 1.0 arithmetic_chain", "needs an amount"),
    ],
)
def test_a_mistake_gets_one_message_with_its_fix(override, message):
    with pytest.raises(UserError) as refusal:
        load_config("quickstart", [override])
    assert message in str(refusal.value)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"steps = ", "not valid TOML"),
        (MINIMAL.encode("utf-16"), "not UTF-8"),
        (b"#" * 1_000_001, "over 1 MB"),
        (b"", "model.name: This setting is required"),
        (MINIMAL.replace("3", "true").encode(), "not a switch"),
        (MINIMAL.replace("[[tasks]]", "[tasks]").encode(), r"under \[\[tasks\]\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(content, message, tmp_path):
    (tmp_path / "run.toml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "run.toml")


def test_a_source_is_a_file_a_hub_id_or_a_library_dataset_by_its_spelling(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_config("quickstart", ["tasks=openai/gsm8k 0.5 data/a.csv 7 library:x@2 1.0 t.py:make 1.0"])
    sources = [task.source.replace(str(tmp_path), "") for task in config.tasks]
    assert sources == ["openai/gsm8k", "/data/a.csv", "library:x@2", "/t.py:make"]
    assert config.task_labels == ["gsm8k", "a.csv", "x", "make"]
    assert pickle.loads(pickle.dumps(config)) == config


def test_files_beside_a_config_are_found_from_anywhere(tmp_path):
    (tmp_path / "a.jsonl").touch()
    (tmp_path / "r.py").touch()
    (tmp_path / "run.toml").write_text(MINIMAL.replace("sum_digits", "a.jsonl") + 'verifier = "r.py:f"')
    [task] = load_config(tmp_path / "run.toml").tasks
    assert (task.source, task.verifier) == (f"{tmp_path}/a.jsonl", f"{tmp_path}/r.py:f")


def test_a_mistyped_recipe_gets_the_nearest():
    with pytest.raises(UserError, match="Did you mean sum-digits"):
        load_config("sum_digits")


LISTED = ["eval.sets", "eval.sets.0.source", "tasks.0.verifiers", "tasks.0.verifiers.0.name"]
keys = st.sampled_from(
    [*flatten(to_data(load_config("quickstart"))), "tasks", "tasks.0", "tasks.0.add.0", "eval", "", *LISTED]
)
values = st.one_of(
    st.text(max_size=8), st.sampled_from(["[]", "[[1]]", "{a=1}", "[1]", "1e999", "-1", "~x/y", "true"])
)


@given(st.lists(st.tuples(keys, values), max_size=4))
def test_any_overrides_give_a_storable_config_or_a_message(pairs):
    try:
        config = load_config("quickstart", [f"{key}={value}" for key, value in pairs])
    except UserError:
        return
    assert validate(parse_toml(to_toml(config).encode(), "x")) == config


def test_the_settings_reference_is_up_to_date():
    assert (DOCS / "settings.md").read_text() == reference() + "\n"


def test_the_references_example_is_a_valid_config(tmp_path):
    (path := tmp_path / "my-run.toml").write_text(re.search(r"```toml(.*?)```", reference(), re.DOTALL)[1])
    config = load_config(path, re.findall(r"--set (\S+)", reference()))
    assert (config.steps, config.sampling.temperature, config.tasks[0].examples) == (12, 0.8, 2)


def test_the_documented_config_is_valid():
    example, *_ = re.findall(r"```toml\n(.*?)```", (DOCS / "command-line.md").read_text(), re.DOTALL)
    assert validate(parse_toml(example.encode(), "x")).steps == 12
