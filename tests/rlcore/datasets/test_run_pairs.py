import json
import shutil
import zlib
from itertools import groupby

import pytest

from rlcore.datasets.run_pairs import RunPairs
from rlcore.formats.templates import TEMPLATES
from rlcore.rundir import RunDir
from tests.support.system import rollscope_here


def test_each_untied_group_gives_its_best_and_worst_and_imports_again(trained, read):
    result = rollscope_here("export", trained.path, "preferences")
    groups = [list(rows) for _, rows in groupby(trained.rollouts(), lambda row: (row["step"], row["group"]))]
    untied = [rows for rows in groups if len({row["reward"] for row in rows}) > 1]
    pairs = [json.loads(line) for line in result.stdout.splitlines()]
    assert 0 < len(untied) < len(groups)
    for pair, rows in zip(pairs, untied, strict=True):
        rewards = [row["reward"] for row in rows]
        ranked = {(row["text"].strip(), row["reward"]) for row in rows}
        assert {(pair["chosen"], max(rewards)), (pair["rejected"], min(rewards))} <= ranked
        asked = f"{TEMPLATES['answer_line'].instruction}\n\n{rows[0]['question']}"
        assert pair["messages"][-1] == {"role": "user", "content": asked}
    assert f"Left out {len(groups) - len(untied)} groups: the rewards are tied" in result.stderr
    assert b"".join(read(result.stdout, holds="any").canonical()).decode() == result.stdout


@pytest.fixture
def with_groups(trained, tmp_path):
    """A run of one step, with these groups of (reward, text, finish reason) and no recorded messages."""

    def recorded(*groups, prompt="Q"):
        for name in ("run.json", "config.toml"):
            shutil.copy(trained.path / name, tmp_path)
        rows = "".join(
            json.dumps(
                {
                    "step": 1,
                    "group": g,
                    "question": "Q",
                    "prompt": prompt,
                    "reward": reward,
                    "text": text,
                    "finish_reason": finish,
                }
            )
            + "\n"
            for g, group in enumerate(groups)
            for reward, text, finish in group
        )
        events = map(json.loads, (trained.path / "attempts/1/events.jsonl").read_text().splitlines())
        step = next(event for event in events if event["kind"] == "step")
        step |= {"rows": [0, len(rows)], "checksum": zlib.crc32(rows.encode())}
        (folder := tmp_path / "attempts/1").mkdir(parents=True)
        (folder / "rows.jsonl").write_text(rows)
        (folder / "events.jsonl").write_text(json.dumps(step) + "\n")
        return RunPairs(RunDir(tmp_path), has_rollouts=True)

    return recorded


def test_thinking_is_removed_and_finished_replies_are_preferred(with_groups):
    pairs = with_groups(
        [(0, "hm", "length"), (None, "?", "stop"), (1, "hm</think> 4", "stop"), (0, "so</think>5", "stop")],
        [(0, "hm", "length"), (1, "hm</think>4", "stop")],
        [(1, "short</think>4", "stop"), (0.5, "at length</think>4", "stop")],
        [(1, "4", "stop"), (None, "5", "stop")],
        prompt="Q<think>\n",
    )
    messages = [{"role": "user", "content": "Q"}]
    assert list(map(json.loads, pairs)) == [
        {"messages": messages, "chosen": "4", "rejected": "5"},
        {"messages": messages, "chosen": "4", "rejected": ""},
    ]
    assert set(pairs.account()) == {
        "2 pairs from 4 groups",
        "Left out 1 group: the two replies are the same",
        "Left out 1 group: fewer than two rollouts were scored",
        "In 2 pairs, the prompt is the question alone, as the run did not record its messages",
        "In 1 pair, the rejected reply is empty",
        "In 1 pair, the rejected reply was cut off by the token limit",
    }
