"""Other trainers' logs: those that real TRL wrote, and files in the shapes of verl 0.9's two trainers."""

import json
import random
import shutil
from pathlib import Path

import pyarrow
import pyarrow.parquet

LOGS = Path(__file__).parents[1] / "logs"


def trl_copy(name, folder, steps=None, state=True):
    """With `steps`, only their files."""
    shutil.copytree(LOGS / f"trl-{name}", folder, dirs_exist_ok=True, copy_function=shutil.copy)
    for path in folder.glob("completions/*"):
        if steps is not None and int(path.stem[-5:]) not in steps:
            path.unlink()
    for path in folder.glob("checkpoint-*") if not state else ():
        shutil.rmtree(path)
    return folder


def trl_file(folder, step):
    return folder / f"completions/completions_{step:05d}.parquet"


def trl_rows(folder, step):
    return pyarrow.parquet.read_table(trl_file(folder, step)).to_pylist()


def write_trl(folder, step, rows):
    (folder / "completions").mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), trl_file(folder, step))


def verl_row(number, right, **more):
    prompt = f"system\nYou are helpful.\nuser\nWhat is <b>{number}</b> + 1?\nassistant\n"
    output = f"It is {number + right}."
    return {"input": prompt, "output": output, "gts": str(number + 1), "score": float(right), **more}


def write_verl(folder, step, rows):
    folder.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps(row | {"step": step}, ensure_ascii=False) + "\n" for row in rows)
    (folder / f"{step}.jsonl").write_text("".join(lines))


def verl_run(folder):
    """Three steps of shuffled groups of four, and a validation in which 10 and then 30 of 40 are right."""
    for step in (1, 2, 3):
        marks = [(10 * step + n, sample < step) for n in range(3) for sample in range(4)]
        rows = [verl_row(n, right, acc=float(right)) for n, right in marks]
        random.Random(step).shuffle(rows)
        write_verl(folder / "rollouts", step, rows)
    for step, count in ((0, 10), (3, 30)):
        marks = [(100 + n, n < count) for n in range(40)]
        write_verl(folder / "val", step, [verl_row(n, r, reward=float(r), acc=float(r)) for n, r in marks])
    return folder
