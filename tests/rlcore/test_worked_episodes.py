"""A supervised run of a task with tools trains on whole episodes, made from its solutions."""

from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rlcore
from rlcore import UserError, load_config
from rlcore.config import to_data, validate
from rlcore.envs import calculator, price
from rlcore.formats.templates import TEMPLATES
from rlcore.kinds.stages import start_of
from rlcore.models.conversations import ConversationEncoder
from rlcore.models.turns import TurnEncoder
from rlcore.preflight.sample import sample
from rlcore.preflight.static import inspect
from rlcore.tasks import open_task
from rlcore.tasks.assignment import open_assignments
from rlcore.tasks.demonstrations import demonstration_feeders, solved_episode
from rlcore.tasks.episodes import episode_messages
from rlcore.tasks.worked_episodes import NoEpisode, worked_episode
from rlcore.types import Completion, Problem, Segment
from rlcore.verifiers.registry import Verifiers
from tests import tiny
from tests.support.episodes import call, episode_config
from tests.support.runs import train

TOOLS = (price.PriceList.schema(), calculator.Calculator.schema())
HALF = "She sold 48/2 = <<48/2=24.00>>24 clips.\nIn all, 48+24 = <<48+24=72>>72.\n#### 72"


def turns(solution, tools=TOOLS):
    messages = worked_episode(Problem("How many?", "72", solution), TEMPLATES["answer_line"], tools)
    return [(m["content"], *(c["function"]["arguments"] for c in m.get("tool_calls", ()))) for m in messages]


def supervised(folder, rows, **task):
    config = episode_config(folder, {"Answer: 72": 1}, {"tools": ["calculator"], **task}, rows)
    return validate(to_data(config) | {"kind": "sft", "sampling": {}, "sft": {"rows_per_step": 2}})


def test_gsm8k_s_notes_become_calls_with_the_calculator_s_own_results():
    assert turns(HALF) == [
        ("She sold 48/2 =", {"expression": "48/2"}),
        ("24",),
        ("24 clips.\nIn all, 48+24 =", {"expression": "48+24"}),
        ("72",),
        ("72.\nAnswer: 72",),
    ]


@pytest.mark.parametrize(
    ("solution", "expected"),
    [
        ('<<price("a)=b")=x=1>>Answer: 72', [("", {"item": "a)=b"}), ("x=1",), ("Answer: 72",)]),
        ("<<sqrt(4)=2>>", [("", {"expression": "sqrt(4)"}), ("2",), ("Answer: 72",)]),
        ("a <<5=5>>5 <<x+=1>>b <<1+1=2>>", [("a 5 b", {"expression": "1+1"}), ("2",), ("Answer: 72",)]),
    ],
)
def test_a_note_may_name_its_tool_and_one_that_is_no_sum_is_dropped(solution, expected):
    assert turns(solution) == expected


@pytest.mark.parametrize(
    ("solution", "why"),
    [
        ("48/2 = 24", "shows no call"),
        ('<<weather("Oslo")=rain>><<1+1=2>>', "calls weather, which is not among"),
        ("<<price(lamp)=3>>", "is not written as"),
        ('<<price("a", "b")=3>>', "more arguments than it takes"),
    ],
)
def test_a_solution_that_cannot_be_played_says_why(solution, why):
    with pytest.raises(NoEpisode, match=why):
        turns(solution)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["<<", ">>", "price(", ")", "=", '"a"', "1", "+", "/0", "####", "\n", "["])))
def test_any_solution_is_an_episode_with_a_call_or_is_refused(parts):
    try:
        roles = [len(turn) for turn in turns("".join(parts))]
    except NoEpisode:
        return
    assert roles == [2, 1] * max(1, len(roles) // 2) + [1]


@pytest.mark.parametrize("share", [0, 1])
def test_shopping_s_solutions_are_what_its_tools_answer(share):
    task = load_config("tools", [f"tasks.0.two_calls={share}"]).tasks[0]
    answers = {"price": price.look_up, "calculator": calculator.calculate}
    for problem in islice(open_task(task).shuffled("test"), 100):
        *steps, last = worked_episode(problem, TEMPLATES["answer_line"], TOOLS)
        functions = [message["tool_calls"][0]["function"] for message in steps[::2]]
        results = [answers[each["name"]](*each["arguments"].values()).text for each in functions]
        assert results == [message["content"] for message in steps[1::2]]
        assert (len(results), last["content"]) == (1 + share, f"Answer: {results[-1]}")
        assert not share or results[0] not in problem.question  # so one call cannot do


@pytest.mark.parametrize("chat", [True, False])
def test_the_start_trains_on_the_very_tokens_that_an_episode_has(tmp_path, chat):
    folder = tiny.save(tmp_path / "model", tiny.model(max_position_embeddings=4096), chat)
    config = start_of(load_config("tools", [f"model.name={folder}", "supervised_start.settings=[]"]))
    [assignment] = open_assignments(config, "demonstrations", {}, print)
    encoder, problem = ConversationEncoder.load(folder, False), next(assignment.task.shuffled(""))
    with Verifiers(config) as verifiers:
        row = demonstration_feeders(config, [assignment], encoder, verifiers, print)[0].prompt(problem)
    trained = [
        (example.tokens[:start], example.tokens[start : [*example.mask, False].index(False, start)])
        for example in row.examples
        for start in example.trained
        if not example.mask[start - 1]
    ]

    player, template = TurnEncoder(encoder.tokenizer, [tiny.EOS], False), assignment.template(problem)
    context = player.open(episode_messages(template, problem), assignment.tools, template)
    assert context.token_ids == row.token_ids
    solved = solved_episode(assignment, problem)
    for (before, written), wanted, result in zip(trained, solved[::2], [*solved[1::2], None], strict=True):
        assert before == context.token_ids
        text = encoder.tokenizer.decode(written, skip_special_tokens=True)
        completion = Completion((Segment(written, (0.0,) * len(written)),), text, "stop")
        message = player.parse(context, completion).message
        assert message == wanted
        context = player.extend(context, completion, message, [result]) if result else context


def test_rows_without_a_call_are_left_out_and_the_rest_are_played_to_evaluate(tmp_path):
    rows = [{"question": f"Clips {i}?", "answer": HALF if i % 4 else "It is 72.\n#### 72"} for i in range(24)]
    config = validate(to_data(supervised(tmp_path, rows)) | {"eval": {"problems": 6}})
    report = inspect(config)
    [finding] = [each for each in report.findings if each.code == "no_calls"]
    assert (finding.severity, "6 of the 24 problems" in finding.message) == ("warning", True)
    shown = [part["text"] for part in report.prompts[0]["sequences"][0] if part["trained"]]
    assert shown[0] == f"She sold 48/2 =\n{call('calculator', expression='48/2')}</s>"
    run = train(config, tmp_path / "out")
    assert [(row["ending"], row["correct"]) for row in run.evals()] == [("finished", True)] * 12
    after = train(validate(to_data(config) | {"kind": "eval"}), tmp_path / "after")
    assert {row["problem_id"] for row in run.evals()} == {row["problem_id"] for row in after.evals()}
    assert any("It is" in rows[int(row["question"][6:-1])]["answer"] for row in run.evals())


@pytest.mark.parametrize(
    ("answer", "task", "why"),
    [("It is 72.\n#### 72", {}, "skip its tools"), (HALF, {"max_turns": 2}, "takes over 2 turns")],
)
def test_a_task_with_no_episode_to_show_does_not_train(tmp_path, answer, task, why):
    config = supervised(tmp_path, [{"question": f"Clips {i}?", "answer": answer} for i in range(4)], **task)
    [error] = [each for each in rlcore.check(config) if each.severity == "error"]
    assert (error.code, why in error.message) == ("no_calls", True)
    with pytest.raises(UserError, match=why):
        train(config, tmp_path / "out")


def test_conversations_are_told_of_the_task_s_tools(tmp_path):
    chat = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    report = inspect(supervised(tmp_path, [{"messages": chat}], template="auto"))
    assert calculator.Calculator.description in report.prompts[0]["text"]
    assert [each.key for each in report.findings if each.code == "no_calls"] == ["tasks.0.tools"]


def test_a_model_that_never_calls_is_offered_a_start_unless_it_has_one(tmp_path):
    rows = [{"question": f"Clips {i}?", "answer": HALF} for i in range(24)]
    config = episode_config(tmp_path, {"Answer: 5": 1}, {"tools": ["calculator"]}, rows)
    assert sample(config, lambda *_: None)["supervised_start"]
    result = sample(validate(to_data(config) | {"supervised_start": {"steps": 2}}), lambda *_: None)
    assert ([each["code"] for each in result["findings"]], result["supervised_start"]) == (
        ["before_start"],
        False,
    )
