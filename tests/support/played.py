"""A run whose episodes have all that a page can show, in a mix with single answers and an agent's."""

from rlcore.config import to_data, validate
from tests.support.episodes import call, episode_config
from tests.support.runs import train
from tests.tiny import write_rows

MARKUP = "<script>alert(1)</script> **zebra** $x^2$ `code`"
TURNS = {
    "Let me look." + call("lookup", word="<b>luck</b>", page=2): 6,
    "<think>Seven, perhaps: $3+4$.</think>" + call("calculator", expression="3 + 4"): 6,
    call("explode"): 2,
    call("teleport", to="Mars"): 1,
    '<tool_call>{"name": </tool_call>': 1,
    "Answer: 7": 2,
    "Answer: 3": 1,
}
_SET = {"name": "shelf", "samples": 2}
_CODE = f'''
import json, urllib.request

class Library:
    def reset(self, **row):
        self.looked = 0
        return " The library is open."

    def lookup(self, word: str, page: int) -> str:
        """Look a word up.

        Args:
            word: What to look up.
            page: Where to look.
        """
        self.looked += 1
        return {MARKUP!r} + "\\nA line of the book." * (400 if self.looked == 2 else 0)

    def explode(self) -> str:
        """Never works."""
        raise ValueError("the shelf fell")

def solve(row, base_url, api_key):
    for text in (row["question"], "In summary, name the number."):
        body = json.dumps({{"model": "m", "messages": [{{"role": "user", "content": text}}]}}).encode()
        headers = {{"Authorization": f"Bearer {{api_key}}", "Content-Type": "application/json"}}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({{}}))
        opener.open(urllib.request.Request(f"{{base_url}}/chat/completions", body, headers)).read()
'''


def played_config(folder, **tables):
    (code := folder / "library.py").write_text(_CODE)
    task = {
        "tools": ["calculator"],
        "environment": f"{code}:Library",
        "max_turns": 8,
        "max_result_tokens": 700,
    }
    sampling = {"prompts_per_step": 6, "group_size": 4, "max_tokens": 4000, "max_prompt_tokens": 2000}
    tables = {"steps": 2, "sampling": sampling, "eval": {"problems": 0}} | tables
    data = to_data(episode_config(folder, TURNS, task | {"name": "library", "count": 16}, **tables))
    plain = {key: data["tasks"][0][key] for key in ("source", "template")} | {"count": 4}
    others = [plain | {"name": "agent", "agent": f"{code}:solve"}, plain | {"name": "single"}]
    rows = [{"question": f"Name a lucky number, <i>{word}</i>.", "answer": "7"} for word in ("a", "b", "c")]
    held_out = {"sets": [task | _SET | {"source": write_rows(folder / "shelf.jsonl", rows)}]}
    return validate(data | {"tasks": [*data["tasks"], *others], "eval": data["eval"] | held_out})


def play(folder):
    return train(played_config(folder), folder / "run")
