import hashlib
import json
import subprocess
import sys

from rollscope.commands.convert import run_convert
from tests.support.system import rollscope, rollscope_here

TABLE = "Sums\nQuestion;Answer;Level\nCafé?;007;1\nCafé?;007;2\nWhy?;;3\n"


def test_rows_go_to_stdout_and_the_account_of_them_to_stderr(tmp_path):
    (tmp_path / "a.csv").write_text(TABLE)
    result = rollscope("data", "convert", tmp_path / "a.csv", PYTHONIOENCODING="ascii")
    row = {"messages": [{"role": "user", "content": "Café?"}], "reference": "007", "extra": {"level": "1"}}
    assert (result.returncode, json.loads(result.stdout)) == (0, row)
    assert set(result.stderr.splitlines()) >= {
        "Encoding: utf-8",
        "Header row: 2",
        "Layout: question and answer",
        "Rows: 1 kept, 3 skipped",
        f"SHA-256: {hashlib.sha256(result.stdout.encode()).hexdigest()}",
        "Skipped line 1: above the header",
        "Skipped line 4: repeats an earlier question (first at line 3)",
        'Skipped line 5: no "answer"',
    }


def test_an_unknown_layout_names_the_options_that_fix_it_and_can_then_be_saved(tmp_path):
    (path := tmp_path / "a.csv").write_text("in,out\na,1\n")
    refused = rollscope_here("data", "convert", path)
    assert (refused.returncode != 0, refused.stdout, refused.stderr.count("\n")) == (True, "", 1)
    assert "--prompt-column" in refused.stderr
    options = ["--prompt-column", "in", "--reference-column", "out", "--save", "mine"]
    saved = rollscope_here("data", "convert", path, *options, ROLLSCOPE_HOME=str(tmp_path))
    assert saved.stderr.endswith("Saved as library:mine@1\n")
    assert (
        rollscope_here("data", "convert", "library:mine", ROLLSCOPE_HOME=str(tmp_path)).stdout == saved.stdout
    )


def test_a_question_about_a_file_names_its_option_and_the_options_reach_the_reader(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("question;answer\nZłoty?;1,125\n".encode("cp1250"))
    assert rollscope_here("data", "convert", path).stderr.endswith("The option is --decimal.\n")
    result = rollscope_here("data", "convert", path, "--decimal=comma", "--encoding=cp1250", "--header-row=1")
    row = {"messages": [{"role": "user", "content": "Złoty?"}], "reference": "1.125"}
    assert json.loads(result.stdout) == row
    assert "Decimal mark: comma" in result.stderr


def test_json_lines_need_no_heavy_library(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"question": "a", "answer": 1}')
    script = "import sys, rollscope.commands.convert as c; c.run_convert(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script, "a.jsonl"], cwd=tmp_path, capture_output=True, text=True
    )
    assert "rlcore.datasets" in loaded.stdout.split()
    assert not {"torch", "datasets", "pyarrow", "openpyxl", "huggingface_hub"} & set(loaded.stdout.split())


def test_pairs_under_other_names_are_converted_and_accounted_for(tmp_path, capfd):
    (tmp_path / "a.csv").write_text("Votes\nask,good,bad\nHi?,,Go away\nHi?,No,No\n")
    run_convert(str(tmp_path / "a.csv"), prompt_column="ask", chosen_column="good", rejected_column="bad")
    out, err = capfd.readouterr()
    assert json.loads(out) == {
        "messages": [{"role": "user", "content": "Hi?"}],
        "chosen": "",
        "rejected": "Go away",
    }
    assert set(err.splitlines()) >= {
        "Layout: explicit prompt, text",
        "The chosen reply is the longer in 0% of pairs, and the shorter in 100%",
        "Kept line 3: the chosen reply is empty",
        "Skipped line 4: the two replies are the same",
    }
