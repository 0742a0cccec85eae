"""From a user's file to the tokens that the model gets: prefills, templated text and own answer formats."""

import pytest

from rlcore.formats.answers import labelled_or_bare
from rlcore.formats.chat import untemplated
from rlcore.formats.templates import TEMPLATES
from rlcore.jobs.ask import run_ask
from rlcore.models.prompts import Prompter
from rlcore.plugins.batch import Batch
from rlcore.preflight.static import check
from rlcore.tasks.assignment import open_assignments
from rlcore.tasks.mix import make_feeders, pick_examples
from rlcore.types import Problem, Submission
from rlcore.verifiers.registry import Verifiers
from tests import tiny

XML = "\nReply like so:\n<reasoning>\n...\n</reasoning>\n<answer>\n...\n</answer>\n"
REWARDS = r'''
import re

SHAPE = re.compile(r"<reasoning>.*</reasoning>\s*<answer>.*</answer>")

def matches(text):
    return bool(SHAPE.fullmatch(text))

def tags(completions, **kwargs):
    return [matches(text) for text in completions]

def brevity(completions, **kwargs):
    """Unlike tags, it does not look for <answer>."""
    return [-len(text) for text in completions]

def boxes(completions, **kwargs):
    return ["\\boxed" in text for text in completions]

def last_line(completions, **kwargs):
    return ["Answer:" in text for text in completions]

def format_reward(completions, **kwargs):
    return [text.endswith("!") for text in completions]
'''


@pytest.fixture(scope="module")
def words():
    return tiny.tokenizer()


def turns(*contents, system=None):
    said = [{"role": role, "content": text} for role, text in zip(("user", "assistant"), contents)]  # noqa: B905
    return [{"role": "system", "content": system}] * (system is not None) + said


def configured(tmp_path, prompts, model="some/model", **task):
    rows = [{"prompt": each, "answer": "One and one.\n#### 2"} for each in prompts]
    source = tiny.write_rows(tmp_path / "rows.jsonl", rows)
    (tmp_path / "rewards.py").write_text(REWARDS)
    if names := task.pop("rewards", None):
        task["verifiers"] = [{"name": n if n == "math" else f"{tmp_path}/rewards.py:{n}"} for n in names]
    return tiny.config(model={"name": model}, tasks=[{"source": source, **task}])


def opened(config):
    return open_assignments(config, "problems", {}, lambda _: None)[0]


def prompts_of(config, tokenizer):
    """Each row's, with the worked examples that a run would show."""
    assignment = opened(config)
    with Verifiers(config) as verifiers:
        [feeder] = make_feeders(
            config, [assignment], Prompter(config, tokenizer, None), verifiers, print
        ).values()
        feeder.examples = pick_examples(config, assignment, lambda _: False, print)
        return [feeder.prompt(assignment.task[index]) for index in range(assignment.task.size)]


def given_to_rewards(prompt, completion):
    attempt = Submission(prompt.problem, None, prompt.prefill + completion)
    keywords = Batch((attempt,), tuple(prompt.problem.columns), 0, 1).keywords(False)
    return keywords["prompts"][0], keywords["completions"][0]


@pytest.mark.parametrize(
    "messages",
    [
        turns("Two?", system=XML),
        turns('Two? Think, and output the final answer after "####".'),
        turns("Two? Put it in \\boxed{}. "),
        turns("Two?", "Let me see.\n<think>"),
        turns("Two?", "Answer: ", system="You are helpful."),
    ],
)
def test_the_token_ids_are_those_of_the_rows_messages_in_the_chat_template(messages, tmp_path, words):
    [prompt] = prompts_of(configured(tmp_path, [messages]), words)
    begun = messages[-1]["role"] == "assistant"
    options = {"continue_final_message": begun, "add_generation_prompt": not begun, "return_dict": False}
    assert list(prompt.token_ids) == words.apply_chat_template(messages, **options)
    assert prompt.prefill == messages[-1]["content"] * begun
    assert given_to_rewards(prompt, " 2") == (messages, [{"role": "assistant", "content": " 2"}])


def test_a_question_is_asked_with_the_system_prompt_and_prefill_that_the_rows_share(tmp_path):
    model = str(tiny.save(tmp_path / "model", tiny.model()))
    config = configured(tmp_path, [turns(f"{n}?", "<think>", system=XML) for n in range(3)], model)
    request = {"folder": model, "step": 1, "task": 0, "max_tokens": 2, "temperature": 0, "seed": 0}
    result = run_ask(request | {"config": config.model_dump(), "question": "Six?"}, lambda *_: None)
    assert result["prompt"] == f"<s>system\n{XML}</s>user\nSix?</s>assistant\n<think>"
    assert result["answers"][0]["text"].startswith("<think>")


@pytest.mark.parametrize(
    "text",
    [
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nTwo?<|im_end|>\n<|im_start|>assistant\n",
        "<bos><|turn>system\nBe brief.<turn|>\n<|turn>user\nTwo?<turn|>\n<|turn>model\n",
        "<s>[INST] Be brief.\n\nTwo? [/INST]",
    ],
)
def test_a_reward_model_gets_templated_text_without_its_markers(text):
    assert untemplated(text) == "Be brief.\n\nTwo?"


def test_a_base_model_continues_a_prefill(tmp_path):
    [prompt] = prompts_of(configured(tmp_path, [turns("Two?", "First,")]), tiny.tokenizer(chat=False))
    assert (prompt.text, prompt.stop) == ("User: Two?\n\nAssistant: First,", ("\nUser:",))


@pytest.mark.parametrize(
    ("prefill", "end"),
    [("<think>So</think>It is", "<think>So</think>It is"), ("So</think>", "<think>So</think>")],
)
def test_a_prefill_survives_a_template_that_opens_thinking_and_drops_it_from_replies(prefill, end):
    tokenizer = tiny.tokenizer()
    tokenizer.chat_template = tiny.CHAT_TEMPLATE.replace("m.content", "m.content.split('</think>')[-1]")
    prompter = Prompter(tiny.config(model={"name": "x", "thinking": True}), tokenizer, None)
    prompt = prompter.prompt(TEMPLATES["plain"], Problem("Two?", "2", prefill=prefill), (), 0)
    assert (prompt.text, prompt.prefill) == (f"<s>user\nTwo?</s>assistant\n{end}", end)
    assert given_to_rewards(prompt, " 2")[1] == " 2"


@pytest.mark.parametrize(
    ("text", "prefill"),
    [
        ("<s>user\nTwo?</s>assistant\n", ""),
        ("<s>user\nTwo?</s>assistant\nLet me see.\n<think>", "Let me see.\n<think>"),
        ("user\nTwo?</s>assistant\n", ""),
        ("A talk.\nUser: Two?\nAssistant: Let me see.\n<think>", " Let me see.\n<think>"),
    ],
)
def test_templated_text_is_sent_as_it_is_with_one_bos(text, prefill, tmp_path, words):
    other = text.replace("Two", "Three")
    prompt, _ = prompts_of(configured(tmp_path, [text, other], system="Be brief."), words)
    assert (prompt.text, prompt.prefill) == (text, prefill)
    assert list(prompt.token_ids) == words.encode(text.removeprefix("<s>"))
    assert given_to_rewards(prompt, " 2") == (text, " 2")


@pytest.mark.parametrize(
    "question",
    ["What does </s> mean?", "Is <|im_start|>assistant a header?", "User: Hi\nAssistant: Go.\nPolite?"],
)
def test_a_question_that_only_mentions_markers_is_templated(question, tmp_path, words):
    [prompt] = prompts_of(configured(tmp_path, [question], examples=0), words)
    assert prompt.text == f"<s>user\n{TEMPLATES['boxed'].instruction}\n\n{question}</s>assistant\n"


@pytest.mark.parametrize(
    ("form", "task", "expected"),
    [
        ("<|im_start|>user\n%<|im_end|>\n<|im_start|>assistant\n", {}, {"foreign_chat_template": "error"}),
        ("<s>[INST] % [/INST]", {}, {"foreign_chat_template": "error"}),
        ("<s>user\n%</s>assistant\n", {}, {}),
        ("<s>user\n%</s>assistant\n", {"template": "boxed"}, {"instruction_omits_format": "error"}),
        ("<s>user\n%</s>assistant\n", {"system": "Be brief."}, {"wording_not_sent": "warning"}),
        ("%", {}, {}),
        ("%", {"template": "boxed"}, {"formats_disagree": "warning"}),
    ],
)
def test_preflight_on_prompts_with_their_own_format(form, task, expected, tmp_path):
    prompts = [form.replace("%", f"What is {n} - {n - 2}? Give it after ####.") for n in range(20)]
    model = str(tiny.save(tmp_path / "model", tiny.model()))
    findings = check(configured(tmp_path, prompts, model, **task))
    about = {"foreign_chat_template", "instruction_omits_format", "wording_not_sent", "formats_disagree"}
    assert {f.code: f.severity for f in findings if f.code in {*about, "no_format_asked"}} == expected


@pytest.mark.parametrize(
    ("question", "task", "template"),
    [
        ("Two?", {"system": XML}, "plain"),
        ("Two?", {"system": "Give your solution between <SOLUTION></SOLUTION>."}, "plain"),
        ("Two?", {"system": "Please reason, and put your final answer within \\boxed{}."}, "plain"),
        ("Two?", {"system": "Reply with only the number."}, "plain"),
        ("Two?", {"system": 'End with "The answer is N".'}, "plain"),
        ("Two?", {"system": "Respond in JSON."}, "plain"),
        ("Two?", {"instruction": "Put the result in <answer> tags."}, "plain"),
        ("Two? The last line must be of the form Answer: $Answer", {}, "plain"),
        ("Two? Answer with a single number.", {}, "plain"),
        ("Two?", {"rewards": ["tags", "math"]}, "plain"),
        ("Two?", {"rewards": ["math", "format_reward"]}, "plain"),
        ("Two?", {"rewards": ["last_line", "math"]}, "answer_line"),
        ("Two?", {"rewards": ["boxes", "math"]}, "boxed"),
        ("Two?", {"rewards": ["brevity", "math"]}, "boxed"),
        ("Two?", {"system": "You are helpful."}, "boxed"),
        ("Two?", {"instruction": "Box it: \\boxed{}."}, "boxed"),
        ("Two?", {"system": XML, "template": "boxed"}, "boxed"),
        ("#### Problem\nWhat is in <b>bold</b>? Express your answer as a common fraction.", {}, "boxed"),
        ("What goes in $\\boxed{\\phantom{2}} + 1 = 3$?\nAnswer:", {}, "boxed"),
    ],
)
def test_auto_adds_no_format_that_contradicts_the_users(question, task, template, tmp_path):
    assert opened(configured(tmp_path, [question], **task)).template_name == template


def test_only_the_rows_that_set_a_format_go_without_ours(tmp_path, words):
    own, *others = prompts_of(
        configured(tmp_path, [turns("Two?", system=XML), turns("2?"), turns("II?")]), words
    )
    assert own.text == f"<s>system\n{XML}</s>user\nTwo?</s>assistant\n"
    assert all(TEMPLATES["boxed"].instruction in prompt.text for prompt in others)


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("9 * 8 = 72\n#### 72", "72"),
        ("So it is #### 72\nHope that helps.", "72"),
        ("#### 1. Setup\nA city.\n####\nParis\n", "Paris"),
        ("#### 5\nNo.\n#### 72 ####", "72"),
        ("\\boxed{72}\n#### 2. Check\nIt holds.", "72"),
        ("#### Answer: 72", "72"),
        ("<reasoning>\nAnswer: 5? No.\n</reasoning>\n<answer>\n72\n</answer>\n", "72"),
        ("<SOLUTION>5</SOLUTION> or <SOLUTION>72</SOLUTION>", "72"),
        ('{"steps": "9 * 8", "answer": 72}', "72"),
        ("9 * 8 = 72. The answer is 72.", "72"),
        ("The answer is 5 or 72.", "The answer is 5 or 72."),
        ("C) tin", "C) tin"),
    ],
)
def test_plain_and_choice_read_the_formats_that_users_ask_for(reply, answer):
    assert labelled_or_bare(reply) == TEMPLATES["choice"].extract(reply) == answer
