"""Updates against the loss as the papers write it, one stock forward pass for each sequence."""

import math
from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch

from rlcore.algo.advantages import compute_advantages
from rlcore.algo.loss import policy_loss, token_weights
from rlcore.config.algorithm import PRESETS, LossSettings
from rlcore.distributed.loading import LoadedModel
from rlcore.distributed.world import World
from rlcore.kinds.grpo.run import update_policy
from rlcore.models.loading import load_policy
from rlcore.models.shortcuts import fit_policy
from rlcore.models.weights import Weights
from rlcore.rollouts.records import step_metrics
from rlcore.training.trainer import Trainer, learning_rate
from rlcore.types import Completion, Segment
from tests import tiny
from tests.support.batches import GROUPS, LIMIT, TEMPERATURE, configured, textbook_loss


def trainer_of(config, policy, reference=None):
    starting = reference and (lambda: nullcontext(reference))
    return Trainer(
        World(), config, LoadedModel(None, None, policy, Weights(policy.model, None), None, starting)
    )


def learn(config, policy, reference=None, groups=GROUPS, cap=0.0):
    """The update, and the gradients that each optimizer step was given."""
    trainer, gradients = trainer_of(config, policy, reference), []
    trainer.optimizer.register_step_pre_hook(
        lambda *_: gradients.append(torch.cat([p.grad.flatten() for p in policy.model.parameters()]))
    )
    return update_policy(
        config, trainer, [compute_advantages(group, config) for group in groups], 1, cap
    ), gradients


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize(
    ("architecture", "micro_batch", "kl_weight"),
    [("llama", 1, 0), ("llama", 999, 0.01), ("qwen3", 12, 0), ("gpt2", 12, 0.01), ("bloom", 24, 0)],
)
def test_loss_and_gradient_are_the_textbooks(preset, architecture, micro_batch, kl_weight):
    config = configured(
        algorithm={"preset": preset, "kl_weight": kl_weight, "epochs": 2},
        groups={"drop_tied": False},
        optimizer={"learning_rate": 3e-3, "max_grad_norm": 0, "micro_batch_tokens": micro_batch},
    )
    policy, weights = tiny.policy(architecture), []
    trainer = trainer_of(config, policy, tiny.policy(architecture, seed=1) if kl_weight else None)

    def snapshot(*_):
        state = {name: value.clone() for name, value in policy.model.state_dict().items()}
        weights.append((state, torch.cat([p.grad.flatten() for p in policy.model.parameters()])))

    trainer.optimizer.register_step_pre_hook(snapshot)
    update = update_policy(config, trainer, [compute_advantages(group, config) for group in GROUPS], step=1)

    assert len(weights) == 2  # the second epoch is off-policy, so ratios and clipping count
    assert update.clipped_tokens > 0 or preset == "cispo"
    for loss, (state, gradient) in zip(update.losses, weights, strict=True):
        stock = tiny.model(architecture)
        stock.load_state_dict(state)
        old, reference = tiny.model(architecture), tiny.model(architecture, seed=1)
        expected = textbook_loss(preset, stock, old, reference, GROUPS, kl_weight)
        expected.backward()
        assert loss == pytest.approx(expected.item(), rel=1e-4, abs=1e-5)
        expected_gradient = torch.cat([p.grad.flatten() for p in stock.parameters()])
        torch.testing.assert_close(
            gradient, expected_gradient, rtol=1e-3, atol=1e-5 * (1 + gradient.abs().max())
        )


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma4_text", "gpt_oss", "deepseek_v3", "lfm2"])
def test_what_the_micro_batches_of_episodes_begin_with_is_computed_once(architecture):
    tools, said = tuple(range(20, 60)), tuple(range(100, 135))
    groups = [
        tiny.group([tiny.rollout((*turn, end, 1), end % 2) for end in (7, 8, 9)], prompt)
        for prompt, turn in [((*tools, 3), said), ((*tools, 4, 5), said), (tools, (6,)), ((3, 4), (6,))]
    ]
    config = tiny.config(
        tasks=[{"source": "arithmetic_chain", "tools": ["calculator"]}],
        sampling={"temperature": TEMPERATURE},
        algorithm={"preset": "dapo"},
        optimizer={"max_grad_norm": 0, "micro_batch_tokens": 1},
    )
    policy, stock, widths = tiny.policy(architecture), tiny.model(architecture), []
    policy.model.get_input_embeddings().register_forward_hook(lambda *given: widths.append(given[2].shape[1]))
    _, [gradient] = learn(config, policy, groups=groups)

    textbook_loss("dapo", stock, stock, stock, groups, 0).backward()
    expected = torch.cat([p.grad.flatten() for p in stock.parameters()])
    torch.testing.assert_close(gradient, expected, rtol=1e-3, atol=1e-5 * (1 + gradient.abs().max()))
    # What is shorter than a pass is worth is computed again, and a recurrent layer cannot go on from a part.
    once = len(tools) + (1 + len(said) + 3) + (2 + len(said) + 3) + 3 * 2 + 3 * 4
    assert sum(widths) == once or (policy.mixers and sum(widths) > 3 * once)


def loss_of(settings, logprobs, old, lengths, advantages, weights, reference=None):
    return policy_loss(
        settings, logprobs, old, reference, torch.zeros_like(old), lengths, advantages, weights
    )


def test_micro_batches_add_up_to_the_mean_over_tokens():
    short, long = token_weights([1, 3], "token", max_tokens=9)
    one = loss_of(PRESETS["dapo"], torch.zeros(1), torch.zeros(1), [1], [-1.0], [short])
    zeros = loss_of(PRESETS["dapo"], torch.zeros(3), torch.zeros(3), [3], [0.0], [long])
    assert (one.value + zeros.value).item() == 0.25


def test_the_weighted_objective_caps_the_ratio_and_keeps_the_gradient():
    logprobs = torch.tensor([-1.0], requires_grad=True)
    loss = loss_of(PRESETS["cispo"], logprobs, torch.tensor([-4.0]), [1], [1.0], [1.0])
    loss.value.backward()
    assert (logprobs.grad.item(), loss.clipped.item()) == (-5.0, True)


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("weight", [0.0, 1.0])
@pytest.mark.parametrize("advantage", [-1.0, 0.0, 1.0])
def test_a_log_ratio_of_100_overflows_nothing(preset, weight, advantage):
    settings = configured(algorithm={"preset": preset, "kl_weight": 0.1}).algorithm.loss
    logprobs = torch.tensor([0.0, -100.0], requires_grad=True)
    other = torch.tensor([-100.0, 0.0])
    loss = loss_of(settings, logprobs, other, [1, 1], [advantage] * 2, [weight] * 2, reference=other)
    loss.value.backward()
    assert loss.value.isfinite()
    assert logprobs.grad.isfinite().all()


@pytest.mark.parametrize("architecture", ["llama", "mamba"])
def test_a_segment_that_is_not_trainable_is_read_but_not_trained_on(architecture):
    def rollout(value, last):
        segments = (Segment((7, 8), (0.0, 0.0)), Segment((9, 9), (0.0, 0.0), False), Segment((last,), (0.0,)))
        return replace(tiny.rollout(value=value), completion=Completion(segments, "", "stop"))

    group = tiny.group([rollout(1, 5), rollout(0, 6)])
    config = configured(algorithm={"preset": "dr_grpo"}, optimizer={"max_grad_norm": 0})
    update, [gradient] = learn(config, tiny.policy(architecture), groups=[group])

    stock = tiny.model(architecture)
    right, wrong = (
        tiny.plain_logprobs(stock, (3, 4), (7, 8, 9, 9, n), TEMPERATURE)[[0, 1, 4]] for n in (5, 6)
    )
    ((wrong - right).sum() / (2 * LIMIT)).backward()
    assert update.tokens == 6
    assert update.logprobs[0, 0, 0] == pytest.approx(right.tolist(), abs=1e-4)
    expected = torch.cat([p.grad.flatten() for p in stock.parameters()])
    torch.testing.assert_close(gradient, expected, rtol=1e-3, atol=1e-4)


def test_masked_truncations_leave_the_denominator():
    config = configured(algorithm={"mask_truncated": True})
    update, _ = learn(config, tiny.policy(), groups=GROUPS[1:2])
    assert update.losses == pytest.approx([-1 / math.sqrt(3)], abs=1e-5)  # the advantage of the two kept


@pytest.mark.parametrize(
    "tables",
    [{"algorithm": {"mask_truncated": True}}, {"groups": {"drop_tied": False}}, {"algorithm": {"epochs": 2}}],
)
def test_a_step_without_signal_moves_no_weight_yet_measures_the_gap(tables):
    values = (0, 1) if "mask_truncated" in str(tables) else (1, 1)
    group = tiny.group([tiny.rollout((6,) * 8, value, "length") for value in values])
    policy = tiny.policy()
    update, gradients = learn(configured(optimizer={"weight_decay": 0.5}, **tables), policy, groups=[group])
    assert (gradients, update.losses) == ([], [])
    assert len(update.logprobs) == 2
    assert all(map(torch.equal, policy.model.parameters(), tiny.model().parameters()))


def test_tied_groups_are_not_run_and_count_in_the_denominator_unless_dropped():
    dropped, _ = learn(configured(), tiny.policy())
    counted, _ = learn(configured(groups={"drop_tied": False}), tiny.policy())
    assert counted.losses[0] == pytest.approx(dropped.losses[0] * 22 / 29)
    assert {group for group, *_ in counted.logprobs} == {0, 1}


def test_later_updates_of_a_batch_are_measured_against_the_weights_that_sampled():
    config = configured(algorithm={"updates_per_batch": 2}, optimizer={"learning_rate": 0.02})
    update, gradients = learn(config, tiny.policy())
    assert len(gradients) == 2
    assert update.clipped_tokens > 0
    expected = tiny.plain_logprobs(tiny.model(), (3, 4, 6, 6), (8, 1), TEMPERATURE)
    assert update.logprobs[1, 2, 0] == pytest.approx(expected.tolist(), abs=1e-4)


def test_kl_is_exactly_zero_before_the_first_update_despite_dropout(tmp_path):
    config = configured(algorithm={"kl_weight": 0.1}, model={"name": "x", "device": "cpu"})
    folder = tiny.save(tmp_path, tiny.model("gpt2", resid_pdrop=0.5, attn_pdrop=0.5))
    update, _ = learn(config, load_policy(folder, config), load_policy(folder, config))
    assert update.kl_sum == 0


def test_the_reference_is_tempered_like_the_policy():
    policy, reference = (fit_policy(tiny.with_logits({5: 0.0, 6: x}), torch.float32, 99) for x in (0.0, 1.0))
    config = tiny.config(
        sampling={"temperature": 0.5}, algorithm={"kl_weight": 1}, groups={"drop_tied": False}
    )
    update, _ = learn(config, policy, reference, [tiny.group([tiny.rollout((6,))] * 2)])
    d = -0.1269 - math.log(0.5)
    assert update.kl_sum / 2 == pytest.approx(math.exp(d) - d - 1, abs=1e-4)


def test_an_entropy_bonus_raises_entropy():
    config = configured(
        algorithm={"entropy_bonus": 1.0}, groups={"drop_tied": False}, optimizer={"learning_rate": 1e-3}
    )
    policy = tiny.policy()
    before, after = (learn(config, policy, groups=GROUPS[2:])[0].entropies[0, 1, 0] for _ in range(2))
    assert sum(after) > sum(before) + 0.01


def test_gradients_are_clipped_and_reported_unclipped():
    update, [gradient] = learn(configured(optimizer={"max_grad_norm": 0.01}), tiny.policy())
    assert gradient.norm().item() == pytest.approx(0.01, rel=1e-3)
    assert update.grad_norms[0] > 1


def test_a_non_finite_gradient_is_not_applied():
    policy = tiny.policy()
    policy.model.lm_head.weight.register_hook(lambda gradient: gradient * torch.inf)
    update, gradients = learn(configured(), policy)
    assert not math.isfinite(update.grad_norms[0])
    assert gradients == []


def test_bfloat16_compute_does_not_swallow_a_small_update(tmp_path):
    model = tiny.model().to(torch.bfloat16)
    model.model.norm.weight.data.fill_(0.02)
    config = configured(
        model={"name": "x", "dtype": "bfloat16", "device": "cpu"}, optimizer={"learning_rate": 1e-6}
    )
    policy = load_policy(tiny.save(tmp_path, model), config)
    before = policy.model.model.norm.weight.clone()
    trainer = trainer_of(config, policy, None)
    update_policy(config, trainer, [compute_advantages(group, config) for group in GROUPS], step=1)
    assert (policy.model.model.norm.weight - before).abs().tolist() == pytest.approx([1e-6] * 32, rel=0.02)
    assert {state["exp_avg"].dtype for state in trainer.optimizer.state.values()} == {torch.float32}


@pytest.mark.parametrize(
    ("decay", "expected"),
    [("constant", [1, 1, 1, 1]), ("linear", [1, 0.75, 0.5, 0.25]), ("cosine", [1, 0.8536, 0.5, 0.1464])],
)
def test_the_rate_warms_up_and_decays(decay, expected):
    optimizer = tiny.config(optimizer={"learning_rate": 1, "warmup_steps": 2, "decay": decay}).optimizer
    assert [learning_rate(optimizer, step, 6) for step in range(1, 7)] == pytest.approx(
        [0.5, 1, *expected], abs=1e-4
    )


def test_a_setting_overrides_its_preset_and_nothing_else():
    loss = tiny.config(algorithm={"preset": "dr_grpo", "clip_high": 0.5}).algorithm.loss
    assert loss == LossSettings(advantage="centered", normalize="constant", clip_high=0.5)


@pytest.mark.parametrize(("sampled", "weight"), [(0.4, 1.25), (0.5, 1), (0.1, 2)])
def test_a_token_is_weighted_by_its_capped_ratio_to_the_sampler(sampled, weight):
    def gradient(cap):
        completion = Completion((Segment((6,), (math.log(sampled),)),), "", "stop")
        other = Completion((Segment((5,), (math.log(sampled),)),), "", "stop")
        group = tiny.group(
            [replace(tiny.rollout(value=v), completion=c) for v, c in ((1, completion), (0, other))]
        )
        policy = fit_policy(tiny.with_logits({5: 0.0, 6: 0.0}), torch.float32, 99)
        update, [gradient] = learn(
            configured(optimizer={"max_grad_norm": 0}), policy, groups=[group], cap=cap
        )
        return gradient, step_metrics([compute_advantages(group, configured())], update, 1.0, 1.0)

    (plain, uncorrected), (corrected, metrics) = gradient(0), gradient(2)
    assert plain.abs().max() > 0.1
    torch.testing.assert_close(corrected, weight * plain)
    ratio = 0.5 / sampled
    assert (uncorrected["capped_fraction"], metrics["capped_fraction"]) == (None, ratio > 2)
    assert metrics["ratio_error"] == pytest.approx(ratio)
    assert metrics["sampler_kl"] == pytest.approx(ratio - math.log(ratio) - 1, abs=1e-6)


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "mamba"])
def test_gradient_checkpointing_keeps_less_and_changes_nothing(architecture):
    def run(switch):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.numel()) or t, lambda t: t):
            config = configured(optimizer={"gradient_checkpointing": switch})
            return learn(config, tiny.policy(architecture, resid_pdrop=0.5))[1][0], sum(kept)

    (plain, kept_plainly), (checkpointed, kept) = run("off"), run("on")
    torch.testing.assert_close(checkpointed, plain)
    assert kept < 0.75 * kept_plainly


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_when_memory_runs_out_the_update_is_done_again_in_smaller_parts(direction):
    config = configured(algorithm={"epochs": 2, "kl_weight": 0.1}, optimizer={"micro_batch_tokens": 4096})
    policy = tiny.policy()
    refusals = tiny.limit_memory(policy.model, 11, direction)
    update, gradients = learn(config, policy, tiny.policy(seed=1))
    expected, expected_gradients = learn(config, tiny.policy(), tiny.policy(seed=1))
    assert refusals
    torch.testing.assert_close(gradients, expected_gradients)
    assert (update.tokens, update.kl_sum) == (expected.tokens, pytest.approx(expected.kl_sum, rel=1e-5))
    assert update.losses == pytest.approx(expected.losses, abs=1e-5)


def test_when_one_sequence_is_too_much_the_error_stands():
    policy = tiny.policy()
    tiny.limit_memory(policy.model, 10)
    with pytest.raises(RuntimeError, match="allocate memory"):
        learn(configured(), policy)


def test_a_sequence_that_does_not_fit_alone_is_checkpointed():
    policy = tiny.policy()

    def refuse_to_keep(module, arguments, output):
        # A checkpointed layer, going forward or again, saves its tensors through hooks.
        if torch.is_grad_enabled() and not torch._C._autograd._top_saved_tensors_default_hooks(True):
            torch.empty(2**60, dtype=torch.uint8)

    policy.model.model.layers[0].mlp.register_forward_hook(refuse_to_keep)
    torch.testing.assert_close(learn(configured(), policy)[1], learn(configured(), tiny.policy())[1])
