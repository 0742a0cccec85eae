"""Reading stored episodes, in the shapes that agents and crashes leave."""

from rlcore.rollouts.episode_records import episode_fields
from rlcore.rundir.transcript import parting, transcript_of
from rlcore.types import Call, Episode

ASKED = {"role": "user", "content": "Go."}


def turn(*names, prefix=""):
    calls = [{"id": prefix + name, "function": {"name": name, "arguments": {"n": [1]}}} for name in names]
    return {"role": "assistant", "content": "", "tool_calls": calls}


def result(call, text):
    return {"role": "tool", "tool_call_id": call, "content": text}


def read(messages, replies, *calls, ending="finished"):
    return transcript_of(episode_fields(Episode((ASKED, *messages), replies, ending, calls)))


def test_each_result_goes_to_its_call_in_whatever_order_an_agent_sent_it():
    messages = [turn("a", "b", "c"), turn("d"), result("b", "B"), result("d", "D"), result("a", "A")]
    calls = Call("a", 5), Call("b", 3, cut=9), Call("c", None, "exception", 2.0), Call("d", 4)
    episode = read(messages, (1, 2), *calls)
    assert [(each.signature, each.result, each.error, each.cut) for each in episode.exchanges] == [
        ("a(n=[1])", "A", None, 0),
        ("b(n=[1])", "B", None, 9),
        ("c(n=[1])", None, "exception", 0),
        ("d(n=[1])", "D", None, 0),
    ]
    assert [entry.title for entry in episode.entries] == ["User", "Turn 1", "Turn 2"]


def test_concurrent_conversations_keep_their_results_though_their_calls_have_one_id():
    first, second = (turn(name) for name in "ab")
    first["tool_calls"][0]["id"] = second["tool_calls"][0]["id"] = "call_1"
    messages = [first, second, result("call_1", "A"), turn(), result("call_1", "B"), turn()]
    episode = read(messages, (1, 2, 4, 6), Call("a", 3), Call("b", 5))
    assert [(each.name, each.result) for each in episode.exchanges] == [("a", "A"), ("b", "B")]


def test_the_answer_to_a_malformed_call_is_not_taken_for_another_calls():
    episode = read([turn("a"), {"role": "tool", "content": "Bad"}], (1,), Call(None, 2, "malformed"))
    assert [(each.name, each.result) for each in episode.exchanges] == [("a", None), ("", "Bad")]


def test_a_crash_before_the_first_turn_has_only_its_prompt():
    episode = read([], (), ending="crash")
    assert (episode.summary, episode.as_text(with_prompt=False), episode.searched()) == ("0 turns", "", "Go.")


def test_episodes_part_at_what_was_written_and_not_at_ids_or_times():
    one = read([turn("a"), result("a", "A")], (1,), Call("a", 2))
    same = read([turn("a", prefix="x"), result("xa", "A")], (1,), Call("a", 2, seconds=3))
    other = read([turn("a"), result("a", "B")], (1,), Call("a", 2))
    longer = read([turn("a"), result("a", "A"), turn()], (1, 3), Call("a", 2))
    assert [parting(one, each) for each in (same, other, longer)] == [None, 1, 2]


def test_a_context_is_rewritten_only_within_one_conversation():
    messages = [turn("a"), turn(), result("a", "A"), turn(), ASKED, turn()]
    fields = read(messages, (1, 2, 4, 6), Call("a", 3)).fields
    episode = transcript_of(fields | {"parents": [None, 0, 0, 1, 3, 4, 5], "rewritten": [2, 6]})
    assert [(each.turn, each.heading, each.is_rewritten) for each in episode.entries if each.turn] == [
        (1, "", False),
        (2, "A new conversation, with the same prompt as turn 1", False),
        (3, "Goes on from turn 1", False),
        (4, "", True),
    ]
