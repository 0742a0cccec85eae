"""A student learns from a teacher's log-probs of its own tokens."""

import math
import shutil
from dataclasses import replace

import pytest
import torch
import transformers

from rlcore.algo.advantages import compute_advantages
from rlcore.algo.loss import PolicyExample, PolicyObjective
from rlcore.config import to_data, validate
from rlcore.distributed.world import World
from rlcore.errors import UserError
from rlcore.kinds.eval.config import evaluation_of
from rlcore.kinds.sampling import open_sampling
from rlcore.models.commits import at_commit
from rlcore.monitoring.alerts import rules
from rlcore.preflight.machine import this_machine
from rlcore.preflight.sample import sample
from rlcore.preflight.static import check, inspect
from rlcore.rundir import current_events, last_ready
from rlcore.stats.verdict import describe
from rlcore.tasks.assignment import open_assignments
from rlcore.types import Completion, Group, Request, Rollout, Score, Segment
from rlcore.verifiers.registry import Verifiers
from tests import tiny
from tests.support.runs import SHORT, begin, train, untimed, weights
from tests.support.system import rollscope_here


def changed(config, **changes):
    data = to_data(config)
    return validate(data | {k: data[k] | v if isinstance(v, dict) else v for k, v in changes.items()})


def quietly(*_):
    pass


def scored(config, completions=None):
    """A group of the config's first prompt, sampled unless its completions' tokens are given."""
    assignments = open_assignments(config, "problems", {}, quietly)
    with Verifiers(config) as own, open_sampling(config, assignments, own, World(), quietly, quietly) as made:
        prompts, temperature = made.mix.draw(1), config.sampling.temperature
        nucleus = config.sampling.nucleus
        if not completions:
            return made.collector.collect(prompts, 4, temperature, 8, "seed", quietly, nucleus)[0]
        written = (Completion((Segment(each, (-9.0,) * len(each)),), "", "stop") for each in completions)
        group = Group(prompts[0], tuple(Rollout(c, Score(1, "ok", None, ""), True) for c in written))
        return made.collector.teacher.score([group], Request((), 1, temperature, 8, nucleus=nucleus))[0]


def test_the_advantage_is_the_teachers_log_prob_minus_the_samplers(distilling, distilled):
    teacher = transformers.AutoModelForCausalLM.from_pretrained(distilling.teacher.name)
    rows = [row for row in distilled.rollouts() if row["step"] == 1]
    for row in rows:
        expected = tiny.plain_logprobs(teacher, row["prompt_ids"], row["token_ids"], 0.9)
        assert row["teacher_logprobs"] == pytest.approx(expected.tolist(), abs=1e-4)
        gap = float((expected.detach() - torch.tensor(row["logprobs"])).mean())
        assert (row["advantage"], row["score"], -row["teacher_kl"]) == pytest.approx([gap] * 3, abs=1e-4)
    assert next(distilled.metrics())["teacher_kl"] == pytest.approx(
        -sum(r["score"] for r in rows) / len(rows)
    )


def test_the_expected_gradient_is_that_of_the_reverse_kl():
    student, teacher, prompt = tiny.policy(), tiny.model(seed=1), (3, 4)
    plain = tiny.model()  # the student again
    ours, theirs = (m(torch.tensor([prompt])).logits[0, -1].log_softmax(-1) for m in (plain, teacher))
    [expected] = torch.autograd.grad((ours.exp() * (ours - theirs.detach())).sum(), plain.lm_head.weight)
    head = student.model.lm_head.weight
    examples = [  # every token that could be sampled, weighted by its chance
        PolicyExample(
            (*prompt, token),
            (False, False, True),
            advantage=0.0,
            weight=math.exp(own),
            sampler_logprobs=[own],
            token_advantages=[other - own],
        )
        for token, (own, other) in enumerate(zip(ours.tolist(), theirs.tolist(), strict=True))
    ]
    loss, _ = PolicyObjective(1.0, tiny.config().algorithm.loss)(student, examples)
    torch.testing.assert_close(torch.autograd.grad(loss, head)[0], expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("weight", "values", "added"), [(0, (1, 0), 0), (2, (1, 0), 1), (2, (1, 1), 0)])
def test_a_reward_is_added_by_its_weight_and_tied_or_unscored_rollouts_teach(weight, values, added):
    config = tiny.config(
        kind="distill",
        teacher={"name": "some/teacher", "reward_weight": weight},
        tasks=[{"source": "arithmetic_chain", "reward_wrong": 0}],
        algorithm={"advantage": "centered"},
    )
    taught = {"teacher_logprobs": (-1.0, -3.0), "teacher_kl": 2.0}
    group = compute_advantages(tiny.group(tiny.rollout(value=v, **taught) for v in (*values, None)), config)
    assert [r.token_advantages for r in group.rollouts] == [[a - 1, a - 3] for a in (added, -added, 0)]
    assert not any(r.left_out for r in group.rollouts)


def test_with_only_prompts_the_verdict_is_the_held_out_kl(distilled):
    first, last = (e.data for e in current_events(distilled.path, "eval"))
    assert last["teacher_kl"] < first["teacher_kl"]
    assert last["teacher_kl_interval"][0] < last["teacher_kl"] < last["teacher_kl_interval"][1]
    assert (last["temperature"], last["accuracy"], last["verdict"]["conclusion"]) == (0.9, None, "better")
    assert describe(last["verdict"]).startswith(f"KL to the teacher {str(first['teacher_kl'])[:2]}")
    card = (distilled.model_path / "README.md").read_text()
    assert "on-policy distillation" in card
    assert "- Teacher `teacher`" in card
    assert str(distilled.path.parent) not in card


def test_its_report_gives_the_kl_and_no_folder(distilled, tmp_path):
    assert not rollscope_here(
        "report", distilled.path, "--no-notes", "--out", tmp_path / "report.html"
    ).returncode
    page = (tmp_path / "report.html").read_text()
    assert "Held-out KL to the teacher" in page
    assert "how like its teacher" in page
    assert str(distilled.path.parent) not in page


def test_an_evaluation_of_its_model_measures_the_same_kl(distilling, distilled, tmp_path):
    run = train(validate(evaluation_of(to_data(distilling), model=str(distilled.model_path))), tmp_path)
    own, again = (current_events(each.path, "eval")[-1].data for each in (distilled, run))
    assert again["teacher_kl"] == pytest.approx(own["teacher_kl"], abs=1e-4)


def test_with_a_verifier_the_verdict_is_accuracy_and_a_rescore_keeps_the_teachers_part(
    lucky, distilling, tmp_path
):
    groups = {"prompts_per_step": 4, "group_size": 4}
    config = changed(distilling, tasks=to_data(lucky)["tasks"], sampling=groups)
    run = train(config, tmp_path)
    verdict = run.verdict()
    assert (verdict["led_by"], verdict["conclusion"]) == ("accuracy", "better")
    assert not any(row["tied_groups"] for row in run.metrics())
    assert run.rescore()["flipped"] == 0
    assert run.rescore(["teacher.reward_weight=100"])["flipped"] > 0


def test_it_resumes_to_the_same_numbers_but_not_with_another_teacher(distilling, tmp_path):
    teacher = shutil.copytree(distilling.teacher.name, tmp_path / "teacher")
    config = changed(distilling, teacher={"name": str(teacher)}, **SHORT)
    whole, run = train(config, tmp_path / "whole"), begin(config, tmp_path / "run")
    tiny.save(teacher, tiny.model())
    with pytest.raises(UserError, match=r"teacher\.name: The teacher's .*weights"):
        train(config, run.path)
    shutil.copytree(distilling.teacher.name, teacher, dirs_exist_ok=True)
    train(config, run.path)
    assert (untimed(run), weights(run.model_path)) == (untimed(whole), weights(whole.model_path))


@pytest.mark.parametrize("sampling", [{"temperature": 1.7}, {"top_p": 0.7}, {"top_k": 2}])
def test_a_student_that_equals_its_teacher_has_nothing_to_learn(distilling, sampling):
    group = scored(changed(distilling, teacher={"name": distilling.model.name}, sampling=sampling))
    for rollout in group.rollouts:
        assert rollout.teacher_logprobs == pytest.approx(rollout.completion.logprobs, abs=1e-4)


def test_a_token_outside_the_teachers_nucleus_is_weighed_against_that_nucleus(distilling):
    group = scored(changed(distilling, sampling={"top_k": 2}), [(50,)])
    teacher = transformers.AutoModelForCausalLM.from_pretrained(distilling.teacher.name)
    logits = teacher(torch.tensor([group.prompt.token_ids])).logits[0, -1] / 0.9
    expected = torch.cat([logits[50:51], logits.topk(2).values]).log_softmax(-1)[0].item()
    assert group.rollouts[0].teacher_logprobs == pytest.approx([expected], abs=1e-4)


def test_the_teacher_has_its_own_chat_template_and_end_token(distilling, tmp_path):
    model, words, end = tiny.model(seed=2), tiny.tokenizer(), 40
    model.config.eos_token_id = model.generation_config.eos_token_id = end
    words.eos_token, words.chat_template = (
        words.convert_ids_to_tokens(end),
        "Q: {{ messages[-1].content }} A:",
    )
    model.save_pretrained(tmp_path)
    words.save_pretrained(tmp_path)
    group = scored(changed(distilling, teacher={"name": str(tmp_path)}), [(50, tiny.EOS), (end, 50)])
    prompt = words.encode(f"Q: {group.prompt.messages[-1][1]} A:", add_special_tokens=False)
    ours, theirs = (tiny.plain_logprobs(model, prompt, [50, last], 0.9) for last in (tiny.EOS, end))
    expected = [ours[0].item(), ours[1].logaddexp(theirs[1]).item()]
    assert group.rollouts[0].teacher_logprobs == pytest.approx(expected, abs=1e-4)
    # Its end token would not stop the student, who is never drawn to it.
    assert tiny.plain_logprobs(model, prompt, [end], 0.9).item() > group.rollouts[1].teacher_logprobs[0] == -9


def test_a_token_from_the_padding_of_the_students_embedding_is_ruled_out(distilling, tmp_path):
    padded = tiny.save(tmp_path, tiny.model(vocab_size=tiny.VOCABULARY + 8))
    spare = tiny.VOCABULARY + 1
    group = scored(changed(distilling, model={"name": str(padded)}), [(50, spare, 51), (spare,)])
    assert [r.teacher_logprobs[-2:] for r in group.rollouts] == [(-50, -9), (-50,)]


def test_another_vocabulary_is_refused_by_preflight_and_by_the_run(distilling, tmp_path):
    folder = tiny.save(tmp_path / "teacher", tiny.model())
    file = folder / "tokenizer.json"
    file.write_text(file.read_text().replace("<end>", "<fin>"))
    config = changed(distilling, teacher={"name": str(folder)})
    [finding] = [each for each in check(config) if each.fatal]
    assert (finding.key, "another vocabulary" in finding.message) == ("teacher.name", True)
    with pytest.raises(UserError, match="another vocabulary"):
        train(config, tmp_path / "run")


def test_preflight_counts_the_teachers_memory(distilling, tmp_path):
    folder = tiny.save(tmp_path, tiny.model())
    transformers.LlamaConfig(max_position_embeddings=4096).save_pretrained(folder)  # 7B
    machine = replace(this_machine(), memory=8 * 2**30)
    assert [each.code for each in inspect(distilling, machine).findings if each.severity == "error"] == []
    findings = inspect(changed(distilling, teacher={"name": str(folder)}), machine).findings
    assert any(each.code == "model_too_large" and "teacher" in each.message for each in findings)


def test_alerts_follow_the_kl_and_not_the_teachers_entropy():
    def window(kl, entropy):
        step = {"teacher_kl": kl, "entropy": entropy, "groups": 8, "led_by": "score"}
        return rules.Window([step | {"step": each} for each in range(5)])

    first, closer, further = window(1, 2), window(0.2, 0.1), window(2, 0.1)
    assert rules.entropy(closer, first) is rules.leaving_the_teacher(closer, first) is None
    assert rules.entropy(further, first).code == "entropy_collapse"
    assert "from 1 to 2 nats" in rules.leaving_the_teacher(further, first).seen


def test_it_stays_with_its_teacher_when_that_ones_run_is_extended(distilling, vary, tmp_path):
    teacher = train(vary(**SHORT), tmp_path / "teacher")
    config = changed(distilling, teacher={"name": str(teacher.model_path)}, lora={"rank": 2}, **SHORT)
    whole, run = train(config, tmp_path / "whole"), begin(config, tmp_path / "run")
    train(vary(**SHORT | {"steps": 3}), teacher.path)
    assert untimed(train(config, run.path)) == untimed(whole)
    assert at_commit(config, last_ready(run)).teacher.name == str(teacher.snapshots()[2])


def test_a_sample_says_how_far_the_teacher_is(distilling):
    [finding] = [each for each in sample(distilling, quietly)["findings"] if each["code"] == "can_learn"]
    assert "KL to the teacher" in finding["message"]


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"teacher": {"name": " "}}, "teacher.name"),
        ({"teacher": {"reward_weight": 1}}, "sampling.group_size"),
        ({"groups": {"refill_tries": 1}}, "groups.refill_tries"),
        ({"kind": "grpo"}, "sampling.group_size"),
        (
            {
                "kind": "grpo",
                "sampling": {"group_size": 2},
                "tasks": [{"source": "sum_digits", "verifier": "teacher"}],
            },
            "tasks.0.verifier",
        ),
    ],
)
def test_settings_that_cannot_work_are_refused(distilling, changes, key):
    with pytest.raises(UserError, match=f"^{key}: "):
        changed(distilling, **changes)
