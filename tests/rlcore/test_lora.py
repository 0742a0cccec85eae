"""LoRA runs: what they train, what they save, and what they start from."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from rlcore import UserError
from rlcore.algo.advantages import compute_advantages
from rlcore.distributed.loading import load_language_model
from rlcore.distributed.world import World
from rlcore.kinds.grpo.run import update_policy
from rlcore.models.loading import load_whole
from rlcore.training.trainer import Trainer
from tests import tiny
from tests.support.batches import GROUPS, configured, textbook_loss
from tests.support.runs import interrupt_at, train, untimed

LORA = {"lora": {"rank": 4}, "optimizer": {"learning_rate": 1e-2}, "algorithm": {"kl_weight": 0.01}}
PAIR = ((3, 4, 5), (7, 8, 9))
EXAMPLES = tiny.examples([PAIR])


def trainer_of(config):
    return Trainer(World(), config, load_language_model(World(), config, {}))


def learn(trainer, config):
    return update_policy(config, trainer, [compute_advantages(group, config) for group in GROUPS], 1)


@pytest.fixture(scope="module")
def pupil(tmp_path_factory):
    return str(tiny.save(tmp_path_factory.mktemp("pupil"), tiny.guesser(for_lora=True)))


@pytest.fixture(scope="module")
def adapted(vary, pupil, tmp_path_factory):
    gentle = {"optimizer": {"learning_rate": 5e-4}, "sampling": {"group_size": 10}}
    config = vary(**LORA | gentle, model={"name": pupil}, checkpoint={"every": 4})
    return train(config, tmp_path_factory.mktemp("adapted"))


def test_it_learns_and_saves_an_adapter_that_peft_and_transformers_load(adapted, pupil):
    assert adapted.verdict()["conclusion"] == "better"
    assert not (adapted.model_path / "model.safetensors").exists()
    base = AutoModelForCausalLM.from_pretrained(pupil)
    before = tiny.plain_logprobs(base, *PAIR, 1.0)
    merged = tiny.plain_logprobs(load_whole(adapted.model_path), *PAIR, 1.0)
    assert (merged - before).abs().max() > 0.01
    for model in (
        PeftModel.from_pretrained(base, adapted.model_path),
        AutoModelForCausalLM.from_pretrained(adapted.model_path),
    ):
        torch.testing.assert_close(tiny.plain_logprobs(model, *PAIR, 1.0), merged, atol=1e-4, rtol=0)
    # The snapshot of step 5 is what sampled step 6.
    row = next(row for row in adapted.rollouts() if row["step"] == 6)
    expected = tiny.plain_logprobs(
        load_whole(adapted.snapshots()[5]), row["prompt_ids"], row["token_ids"], 0.9
    )
    assert row["logprobs"] == pytest.approx(expected.tolist(), abs=1e-4)


def test_the_gradient_is_the_textbooks_through_stock_peft(adapted, pupil):
    config = configured(
        model={"name": str(adapted.model_path), "device": "cpu"},
        lora={"rank": 4},
        algorithm={"preset": "grpo", "kl_weight": 0},
        groups={"drop_tied": False},
        optimizer={"max_grad_norm": 0},
    )
    trainer, gradients = trainer_of(config), []
    trainer.optimizer.register_step_pre_hook(
        lambda *_: gradients.extend(weight.grad.clone() for weight in trainer.model.weights.trained.values())
    )
    learn(trainer, config)
    stock = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(pupil), adapted.model_path, is_trainable=True
    )
    textbook_loss("grpo", stock, stock, stock, GROUPS, 0).backward()
    expected = [weight.grad for weight in stock.parameters() if weight.requires_grad]
    assert min(each.abs().max() for each in expected) > 1e-4
    torch.testing.assert_close(gradients, expected, rtol=1e-3, atol=1e-5)


def test_a_resumed_run_is_the_run_left_alone(adapted, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        train(adapted.config, tmp_path, on_event=interrupt_at("step", 6))
    [checkpoint] = tmp_path.glob("attempts/1/*.pt")
    assert all(".lora_" in name for name in torch.load(checkpoint)["model"])
    resumed = train(adapted.config, tmp_path)
    assert untimed(resumed) == untimed(adapted)
    assert list(resumed.rollouts()) == list(adapted.rollouts())


@pytest.mark.parametrize("start", ["base", "adapter"])
def test_the_reference_is_the_starting_policy_and_no_second_model(start, adapted, pupil, vary):
    folder = adapted.model_path if start == "adapter" else pupil
    config = vary(**LORA, model={"name": str(folder)})
    trainer = trainer_of(config)
    starting = trainer.logprobs(EXAMPLES, 1.0)
    assert starting[0] == pytest.approx(
        tiny.plain_logprobs(load_whole(trainer.model.folder), *PAIR, 1.0).tolist(), abs=1e-4
    )
    assert learn(trainer, config).kl_sum == 0
    assert learn(trainer, config).kl_sum > 0
    with trainer.model.reference() as reference:
        assert reference.model is trainer.model.network.model
        assert trainer.logprobs(EXAMPLES, 1.0) == starting
    assert trainer.logprobs(EXAMPLES, 1.0) != starting
    assert trainer.model.weights.adapter.base_model_name_or_path == pupil


def test_in_bfloat16_the_base_never_changes_and_the_adapter_is_float32(vary, tmp_path):
    config = vary(**LORA, model={"dtype": "bfloat16"})
    trainer = trainer_of(config)
    base = {
        name: p.clone() for name, p in trainer.model.network.model.named_parameters() if not p.requires_grad
    }
    for _ in range(3):
        learn(trainer, config)
        trainer.save(tmp_path / "adapter", tmp_path / "draft")
    assert {value.dtype for value in base.values()} == {torch.bfloat16}
    assert {value.dtype for value in trainer.model.weights.trained.values()} == {torch.float32}
    assert all(
        torch.equal(trainer.model.network.model.get_parameter(name), value) for name, value in base.items()
    )


def test_an_evaluation_in_bfloat16_keeps_the_adapter_apart_as_training_does(adapted, vary):
    model = {"name": str(adapted.model_path), "dtype": "bfloat16"}
    trained, evaluated = trainer_of(vary(**LORA, model=model)), trainer_of(vary(kind="eval", model=model))
    assert evaluated.logprobs(EXAMPLES, 1.0) == trained.logprobs(EXAMPLES, 1.0)


@pytest.mark.parametrize("architecture", ["gpt2", "bloom", "qwen3"])
def test_other_architectures_take_an_adapter(architecture, vary, tmp_path):
    config = vary(**LORA, model={"name": str(tiny.save(tmp_path / "base", tiny.model(architecture)))})
    trainer = trainer_of(config)
    learn(trainer, config)
    trainer.save(tmp_path / "adapter", tmp_path / "draft")
    expected = tiny.plain_logprobs(load_whole(tmp_path / "adapter"), *PAIR, 1.0)
    assert trainer.logprobs(EXAMPLES, 1.0)[0] == pytest.approx(expected.tolist(), abs=1e-3)


@pytest.mark.parametrize("lora", [{"rank": 0}, {"rank": 4}])
def test_a_perturbation_moves_the_policy_and_is_undone_bit_for_bit(lora, vary):
    trainer = trainer_of(vary(lora=lora))
    weights = [value.clone() for value in trainer.model.network.model.parameters()]
    before = trainer.logprobs(EXAMPLES, 1.0)[0]
    trainer.perturb(True)
    assert trainer.logprobs(EXAMPLES, 1.0)[0] != pytest.approx(before, abs=0.01)
    trainer.perturb(False)
    assert all(map(torch.equal, weights, trainer.model.network.model.parameters()))


def test_without_a_rank_an_adapter_is_merged_and_trained_in_full(adapted, vary, tmp_path):
    run = train(vary(steps=1, model={"name": str(adapted.model_path)}), tmp_path)
    assert run.verdict()["before"] == adapted.verdict()["after"]
    assert load_file(run.model_path / "model.safetensors").keys() == tiny.model().state_dict().keys()


@pytest.mark.parametrize(
    ("start", "lora", "message"),
    [
        (
            "base",
            {"targets": ["q_proj", "query"]},
            "lora.targets: .* no layer named query. Choose among down_proj, ",
        ),
        ("base", {"targets": ["lm_head"]}, "output layer cannot be adapted"),
        ("base", {"targets": ["mlp"]}, "peft cannot adapt"),
        ("adapter", {"rank": 8}, "lora.rank: .* whose rank is 4"),
        ("adapter", {"alpha": 1}, "lora.alpha: .* whose alpha is 32"),
        ("adapter", {"targets": ["q_proj"]}, "has other targets"),
    ],
)
def test_settings_that_cannot_be_met_are_named(start, lora, message, adapted, lucky, vary):
    name = str(adapted.model_path) if start == "adapter" else lucky.model.name
    with pytest.raises(UserError, match=message):
        trainer_of(vary(model={"name": name}, lora={"rank": 4} | lora))


def test_a_foreign_adapter_is_merged_but_only_a_plain_one_is_continued(lucky, vary, tmp_path):
    settings = LoraConfig(r=4, target_modules=["v_proj"], use_dora=True, init_lora_weights=False)
    theirs = get_peft_model(AutoModelForCausalLM.from_pretrained(lucky.model.name), settings)
    theirs.save_pretrained(tmp_path)  # with no tokenizer
    ours = trainer_of(vary(model={"name": str(tmp_path)})).logprobs(EXAMPLES, 1.0)[0]
    assert ours == pytest.approx(tiny.plain_logprobs(theirs, *PAIR, 1.0).tolist(), abs=1e-4)
    with pytest.raises(UserError, match="more than plain LoRA"):
        trainer_of(vary(model={"name": str(tmp_path)}, lora={"rank": 4}))


def test_a_damaged_or_orphaned_adapter_is_refused(adapted, tmp_path):
    folder = shutil.copytree(adapted.model_path, tmp_path / "adapter")
    weights = load_file(adapted.model_path / "adapter_model.safetensors")
    weights.popitem()
    save_file(weights, folder / "adapter_model.safetensors")
    with pytest.raises(UserError, match="does not fit its base model: only one of them has"):
        load_whole(folder)
    settings = json.loads((folder / "adapter_config.json").read_text())
    (folder / "adapter_config.json").write_text(
        json.dumps(settings | {"base_model_name_or_path": "/gone/model"})
    )
    with pytest.raises(UserError, match=r"needs its base model\. /gone/model is neither"):
        load_whole(folder)
