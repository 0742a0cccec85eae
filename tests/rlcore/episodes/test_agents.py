"""Runs whose episodes an outside agent leads, through the real `openai` client and a real framework."""

import json
from urllib.parse import urlsplit

import psutil
import pytest

from rlcore.preflight.sample import sample
from rlcore.rundir.transcript import transcript_of
from tests.support.episodes import assert_token_exact, call, episode_config, notes, write_code
from tests.support.runs import train

ANSWERS = {"Answer: 7": 1, "Answer: 3": 1}
HEAD = """
import asyncio, json, openai

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]

def asked(row):
    return [{"role": "user", "content": [{"type": "text", "text": row["question"]}]}]
"""
# For where the client is not the point, since importing `openai` takes longer than a run.
PLAIN = """
import concurrent.futures, json, urllib.request

def ask(base_url, api_key, text, **options):
    body = json.dumps({"messages": [{"role": "user", "content": text}], **options}).encode()
    headers = {"Authorization": f"Bearer {api_key}"}
    request = urllib.request.Request(f"{base_url}/chat/completions", body, headers)
    return json.load(urllib.request.urlopen(request))["choices"][0]["message"]["content"]
"""


def play(folder, code, turns=ANSWERS, head=HEAD, **task):
    task = {"agent": f"{write_code(folder, head + code)}:solve", "template": "auto", **task}
    config = episode_config(folder, turns, task)
    rows = list(train(config, folder / "run").rollouts())
    assert_token_exact([row for row in rows if row["turns"]], config.model.name)
    return rows


def test_an_agent_that_streams_and_calls_tools_stays_in_one_branch(tmp_path):
    code = """
def solve(row, base_url, api_key):
    note(json.dumps([base_url, api_key]))
    client, messages = openai.OpenAI(base_url=base_url, api_key=api_key), asked(row)
    while True:
        ask = {"model": "gpt", "messages": messages, "tools": TOOLS, "temperature": 0, "top_p": 0.01}
        with client.chat.completions.stream(**ask, stream_options={"include_usage": True}) as stream:
            stream.until_done()
            choice = stream.current_completion_snapshot.choices[0]
        if not choice.message.tool_calls:
            return float(choice.message.content == "Answer: 3")
        [made] = choice.message.tool_calls
        assert (choice.finish_reason, json.loads(made.function.arguments)) == ("tool_calls", {"at": 1})
        messages += [choice.message, {"role": "tool", "tool_call_id": made.id, "content": "seen"}]
"""
    rows = play(tmp_path, code, {call("look", at=1): 5, **ANSWERS})

    assert {row["ending"] for row in rows} == {"finished", "turn_limit"}
    for row in rows:
        assert row["branches"] == []
        assert row["reward"] == (row["text"] == "Answer: 3")  # its own, and not the reference's
        assert [row["conversation"][each["message"]]["content"] for each in row["calls"]] == ["seen"] * (
            row["turns"] - bool(row["text"])
        )
    addresses, keys = zip(*map(json.loads, notes(tmp_path)), strict=True)
    assert len(set(keys)) == len(rows)
    assert addresses[0].startswith("http://127.0.0.1:")
    stored = b"".join(each.read_bytes() for each in (tmp_path / "run").rglob("*.json*"))
    assert not any(key.encode() in stored for key in keys)
    listening = [each.laddr.port for each in psutil.Process().net_connections() if each.status == "LISTEN"]
    assert urlsplit(addresses[0]).port not in listening  # another test's process may have the port by now


def test_concurrent_calls_and_a_summary_branch_and_the_verifier_grades_the_last_turn(tmp_path):
    code = """
async def solve(row, base_url, api_key):
    client = openai.AsyncOpenAI(base_url=base_url, api_key=api_key)

    async def ask(messages, **options):
        reply = await client.chat.completions.create(model="m", messages=messages, **options)
        return reply.choices[0].message

    first, cut = await asyncio.gather(ask(asked(row)), ask(asked(row), stop=":"))
    assert cut.content == "Answer"
    second = await ask([*asked(row), cut, {"role": "user", "content": "Go on."}])
    await ask([{"role": "system", "content": f"So far: {second.content}"}, *asked(row)])
"""
    rows = play(tmp_path, code)
    assert {(row["turns"], len(row["branches"]), row["ending"]) for row in rows} == {(4, 2, "finished")}
    assert {(row["text"], row["reward"]) for row in rows} == {("Answer: 7", 1), ("Answer: 3", 0)}
    for row in rows:  # the turn that the stop string ended has no end token of the model's
        assert row["length"] == 7
        entries = transcript_of(row).entries
        stopped = next(each.turn for each in entries if each.text == "Answer")
        assert {each.title: each.heading for each in entries if each.heading} == {
            "Turn 2": "A new conversation, with the same prompt as turn 1",
            **({"User": "Goes on from turn 1"} if stopped == 1 else {}),
            "System": "A new conversation",
        }
        assert not any(each.is_rewritten for each in entries)


def test_an_agents_random_numbers_do_not_depend_on_which_call_arrives_first(tmp_path):
    code = """
def solve(row, base_url, api_key):
    for options in [{}, {"stop": "!"}, {"max_tokens": 9}][::STEP]:
        reply = ask(base_url, api_key, row["question"], **options)
        note(json.dumps([row["question"], options, reply]))
"""
    turns = {f"Answer: {digit}": 1 for digit in range(10)}
    for step in ("1", "-1"):
        (tmp_path / step).mkdir()
        play(tmp_path / step, code.replace("STEP", step), turns, PLAIN)
    assert sorted(notes(tmp_path / "1")) == sorted(notes(tmp_path / "-1"))
    assert len({json.loads(each)[2] for each in notes(tmp_path / "1")}) > 3


def test_concurrent_conversations_are_recorded_one_after_the_other(tmp_path):
    code = """
def solve(row, base_url, api_key):
    with concurrent.futures.ThreadPoolExecutor() as threads:
        threads.submit(ask, base_url, api_key, "At length?")
        threads.submit(ask, base_url, api_key, "In short?", stop=":")
"""
    for row in play(tmp_path, code, head=PLAIN):
        asked, replies = (row["conversation"][start::2] for start in (0, 1))
        told = {one["content"]: len(other["content"]) for one, other in zip(asked, replies, strict=True)}
        assert told == {"At length?": len("Answer: 7"), "In short?": len("Answer")}
        assert asked[0]["content"] in row["prompt"]


def test_an_agent_that_fails_is_unscored_and_one_that_never_ends_is_ended(tmp_path):
    code = """
def solve(row, base_url, api_key):
    client = openai.OpenAI(base_url=base_url, api_key=api_key)
    reply = client.chat.completions.create(model="m", messages=asked(row)).choices[0].message.content
    if "3" in reply:
        raise RuntimeError(f"gave up with {api_key}")
    while True:
        client.chat.completions.create(model="m", messages=asked(row))
"""
    rows = play(tmp_path, code, max_turns=2)
    assert {(row["ending"], row["turns"], row["reward"] is None) for row in rows} == {
        ("crash", 1, True),
        ("turn_limit", 2, False),
    }
    assert "gave up with [hidden]" in next(row["explanation"] for row in rows if row["ending"] == "crash")


@pytest.mark.slow
def test_smolagents_runs_unchanged(tmp_path):
    code = '''
from smolagents import OpenAIServerModel, ToolCallingAgent, tool

@tool
def look(at: int) -> str:
    """Looks.

    Args:
        at: Where.
    """
    return "seen"

def solve(row, base_url, api_key):
    model = OpenAIServerModel("policy", api_base=base_url, api_key=api_key)
    agent = ToolCallingAgent([look], model, max_steps=3, verbosity_level=-1)
    return float(agent.run(row["question"]) == row["answer"])
'''
    turns = {call("look", at=1): 1, call("final_answer", answer="7"): 1, call("final_answer", answer="3"): 1}
    task = {"agent": f"{write_code(tmp_path, code)}:solve", "template": "auto"}
    config = episode_config(tmp_path, turns, task, sampling={"max_prompt_tokens": 6000})
    rows = list(train(config, tmp_path / "run").rollouts())

    assert_token_exact(rows, config.model.name)
    assert {row["reward"] for row in rows} == {0, 1}
    assert max(row["turns"] for row in rows) > 1


def test_a_forfeit_ranks_last_and_an_agents_own_cuts_are_counted(tmp_path):
    code = """
def solve(row, base_url, api_key):
    create = openai.OpenAI(base_url=base_url, api_key=api_key).chat.completions.create
    if "7" in create(model="m", messages=asked(row), max_tokens=1).choices[0].message.content:
        return -1
    return create(model="m", messages=asked(row)).choices[0].message.content[0]
"""
    verifiers = [{"name": "environment", "threshold": -3}]
    rows = play(tmp_path, code, max_turns=1, verifiers=verifiers)
    assert {(row["reward"], row["correct"], bool(row["forfeit"])) for row in rows} == {
        (-1, True, False),
        (-4, False, True),
    }
    assert all(row["cut_turns"] == row["replies"] for row in rows)


@pytest.mark.slow
def test_an_agent_that_fails_at_a_limit_forfeits_and_concurrent_calls_count_towards_it(tmp_path):
    code = """
def solve(row, base_url, api_key):
    client = openai.OpenAI(base_url=base_url, api_key=api_key)
    if "3" in client.chat.completions.create(model="m", messages=asked(row)).choices[0].message.content:
        return -2
    client.chat.completions.create(model="m", messages=asked(row), n=5)
    return client.chat.completions.create(model="m", messages=asked(row)).choices[0].message.content[0]

def count(completion_ids, **_):
    return [len(each) for each in completion_ids]
"""
    verifiers = [{"name": "environment"}, {"name": f"{tmp_path}/own.py:count"}]
    task = {"agent": f"{write_code(tmp_path, HEAD + code)}:solve", "max_turns": 20, "verifiers": verifiers}
    tables = {"sampling": {"max_tokens": 6}, "algorithm": {"overlong_tokens": 2}}
    config, events = episode_config(tmp_path, ANSWERS, task, **tables), []
    rows = list(train(config, tmp_path / "run", on_event=events.append).rollouts())

    assert any("IndexError" in str(event.data) for event in events if event.kind == "notice")
    [found] = [
        each for each in sample(config, lambda *_: None)["findings"] if each["code"] == "agent_forfeits"
    ]
    assert "IndexError" in found["message"]
    assert {row["ending"]: row["reward_parts"] for row in rows} == {
        "finished": {"environment": -2, "count": 2},
        "token_limit": {"environment": -4, "count": 12, "overlong": -1},
    }
    assert any("IndexError" in row["scores"][0]["explanation"] for row in rows)
