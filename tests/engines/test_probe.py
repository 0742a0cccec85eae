"""The probe names each fault of an engine, and finds none where there is none."""

from copy import deepcopy
from dataclasses import replace

import pytest
import torch

from rlcore.engines.native.engine import NativeEngine
from rlcore.engines.probe import probe_engine
from rlcore.errors import UserError
from rlcore.models.loading import load_frozen, load_trainable
from rlcore.models.shortcuts import fit_policy
from rlcore.models.weights import Weights
from tests import tiny
from tests.engines.rigs import PROMPTS, Trainer


class Copying(NativeEngine):
    """Samples from weights of its own, as vLLM does, and can be given a fault."""

    def __init__(self, trainer, tokenizer, takes=lambda name: True, temperature=lambda t: t):
        self.own = replace(trainer.policy, model=deepcopy(trainer.policy.model))
        super().__init__(self.own, tokenizer, frozenset({tiny.EOS}))
        self._trainer, self._takes, self._temperature = trainer, takes, temperature

    def weights_updated(self, version):
        taken = {name: value for name, value in self._trainer.weights.tensors() if self._takes(name)}
        self.own.model.load_state_dict(taken, strict=False)

    def generate(self, requests):
        return super().generate([replace(r, temperature=self._temperature(r.temperature)) for r in requests])


def trainer_of(model, dtype=torch.float32):
    return Trainer(fit_policy(model, dtype, 200), Weights(model, None))


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"temperature": lambda t: 1.0}, "reports raw log-probs"),
        ({"temperature": lambda t: t * t}, "double scaling"),
        ({"takes": lambda name: False}, "samples from stale weights"),
        ({"takes": lambda name: "layers" not in name}, "partly stale weights"),
        ({"temperature": lambda t: 0.4}, "disagree"),
    ],
)
def test_each_fault_is_named_and_the_weights_come_back(fault, named, exact, tokenizer):
    trainer = trainer_of(tiny.model(initializer_range=0.4))
    before = deepcopy(trainer.weights.model.state_dict())
    with pytest.raises(UserError, match=named):
        probe_engine(Copying(trainer, tokenizer, **fault), trainer, PROMPTS, exact, trains=True)
    assert all(torch.equal(value, before[name]) for name, value in trainer.weights.tensors())


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(
    ("applied", "named"),
    [
        (lambda asked: replace(asked, top_p=1.0), "At top_p 0.5 and top_k 0.* the whole vocabulary"),
        (lambda asked: replace(asked, top_k=0), "At top_p 1 and top_k 3.* the whole vocabulary"),
        (lambda asked: replace(asked, top_p=asked.top_p**3), "does not apply top-p and top-k as"),
    ],
)
def test_an_engine_with_another_nucleus_is_named(applied, named, exact, tokenizer):
    class Otherwise(Copying):
        def generate(self, requests):
            return super().generate([replace(each, nucleus=applied(each.nucleus)) for each in requests])

    trainer = trainer_of(tiny.model(initializer_range=0.4))
    with pytest.raises(UserError, match=named):
        probe_engine(Otherwise(trainer, tokenizer), trainer, PROMPTS[2:], exact, False, 9, has_nucleus=True)


def test_an_engine_that_missed_the_first_push_too_is_stale(tokenizer):
    engine = NativeEngine(tiny.policy(seed=1), tokenizer, frozenset())
    with pytest.raises(UserError, match="samples from stale weights"):
        probe_engine(engine, trainer_of(tiny.model()), PROMPTS, exact=True, trains=True)


def test_the_weights_come_back_when_the_engine_fails(tokenizer):
    def dies(name):
        raise UserError("gone")

    trainer = trainer_of(tiny.model())
    with pytest.raises(UserError, match="gone"):
        probe_engine(Copying(trainer, tokenizer, dies), trainer, PROMPTS, exact=True, trains=True)
    assert torch.equal(trainer.weights.model.lm_head.weight, tiny.model().lm_head.weight)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("logits", [{tiny.EOS: 0.0}, {5: 0.0, 6: 0.0}, {5: 0.3, 6: 1.7}, None], ids=str)
def test_a_sound_engine_passes_on_flat_and_constant_distributions(logits, dtype, tokenizer):
    trainer = trainer_of(tiny.with_logits(logits) if logits else tiny.model(initializer_range=0.002), dtype)
    engine = Copying(trainer, tokenizer)
    measured = probe_engine(engine, trainer, PROMPTS[2:], dtype == torch.float32, True, 12, has_nucleus=True)
    assert max(measured["gap"], measured["nucleus_gap"]) < 0.01


def test_it_stays_within_a_tiny_context_and_leaves_a_frozen_model_alone(tokenizer):
    trainer = trainer_of(tiny.model("gpt2", n_positions=8))
    trainer.perturb = None
    measured = probe_engine(Copying(trainer, tokenizer), trainer, [(3,) * 7], exact=True, trains=False)
    assert measured["gap"] < 1e-4
    assert "moved" not in measured


def evaluated_adapter(tmp_path, dtype, size):
    """An adapter of one kind of layer, whose second factors have about this size."""
    base = tiny.save(tmp_path / "base", tiny.model(initializer_range=0.1))
    config = tiny.config(
        model={"name": str(base), "device": "cpu", "dtype": dtype}, lora={"rank": 2, "targets": ["q_proj"]}
    )
    _, weights = load_trainable(base, config, torch.device("cpu"))
    for name, value in weights.trained.items():
        if ".lora_B." in name:
            torch.nn.init.normal_(value, std=size)
    weights.save(tmp_path / "adapter")
    return Trainer(*load_frozen(tmp_path / "adapter", config))


class Ignoring(Copying):
    """Holds the base alone, and like a GPU never rounds the same way twice."""

    def __init__(self, trainer, tokenizer):
        super().__init__(trainer, tokenizer)
        for name, value in self.own.model.named_parameters():
            if ".lora_B." in name:
                value.data.zero_()

    def weights_updated(self, version):
        self.own.model.model.norm.weight.data[0] *= 1.01


@pytest.mark.parametrize("size", [1e-6, 0.01])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_evaluation_tells_an_adapter_from_its_base_however_close_they_are(
    dtype, size, tokenizer, tmp_path
):
    trainer = evaluated_adapter(tmp_path, dtype, size)
    before = deepcopy(trainer.weights.model.state_dict())
    options = {"exact": dtype == "float32", "trains": False, "pushed": True}
    with pytest.raises(UserError, match="stale weights"):
        probe_engine(Ignoring(trainer, tokenizer), trainer, PROMPTS, **options)
    sound = NativeEngine(trainer.policy, tokenizer, frozenset({tiny.EOS}))
    measured = probe_engine(sound, trainer, PROMPTS, **options)
    assert measured["moved"] > 3 * measured["gap_after_push"]
    torch.testing.assert_close(trainer.weights.model.state_dict(), before, atol=0, rtol=0)


def test_a_frozen_model_in_bfloat16_is_changed_and_comes_back(tokenizer, tmp_path):
    folder = tiny.save(tmp_path, tiny.model(initializer_range=0.4))
    config = tiny.config(model={"name": str(folder), "device": "cpu", "dtype": "bfloat16"})
    trainer = Trainer(*load_frozen(folder, config))
    before = deepcopy(trainer.weights.model.state_dict())
    with pytest.raises(UserError, match="stale weights"):
        probe_engine(
            Copying(trainer, tokenizer, lambda name: False), trainer, PROMPTS, False, False, pushed=True
        )
    assert (
        probe_engine(Copying(trainer, tokenizer), trainer, PROMPTS, False, False, pushed=True)["moved"] > 0.1
    )
    torch.testing.assert_close(trainer.weights.model.state_dict(), before, atol=0, rtol=0)
