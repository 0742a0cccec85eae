"""Hub datasets, against a stand-in for the hub on loopback that speaks its protocol."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.hub import serve_xet, xet_headers
from tests.support.system import free_port

COMMIT = "a" * 40
CARD = """---
configs:
- config_name: main
  data_files:
  - {split: train, path: main/train-*.csv}
  - {split: test, path: main/test.csv}
- config_name: hard
  data_files:
  - {split: test, path: hard/test.csv}
---
"""
FILES = {
    "README.md": CARD.encode(),
    "main/train-0.csv": b"question,answer\nBond?,007\n",
    "main/train-1.csv": b"question,answer\nPrice?,1.50\n",
    "main/test.csv": b"question,answer\nTest?,1\n",
    "hard/test.csv": b"question,answer\nHard?,2\n",
}
# The hub's libraries read their address when they are imported, so they get a process of their own.
CLIENT = """
import json, sys
from rlcore.datasets import Source, open_dataset
from rlcore.errors import UserError
for source in json.loads(sys.argv[1]):
    try:
        print(json.dumps([problem.reference for problem in open_dataset(Source(*source))]))
    except UserError as error:
        print(json.dumps(str(error)))
assert "torch" not in sys.modules and "transformers" not in sys.modules
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(urlsplit(self.path).path)
        name, _, rest = path.partition("/team/")[2].partition("/")
        size = {file: 3 * 10**9 if name == "huge" else len(content) for file, content in FILES.items()}
        if "/xet/" in path:
            serve_xet(self)
        elif not name:
            self.reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        elif rest.startswith(("tree/", "paths-info/")):
            entries = [{"type": "file", "path": file, "size": size[file], "oid": "0"} for file in FILES]
            entries += [{"type": "directory", "path": folder, "oid": "0"} for folder in ("main", "hard")]
            folder, deep = rest.partition(COMMIT)[2].strip("/"), "recursive=true" in self.path.lower()
            if rest.startswith("tree/"):
                inside = [entry for entry in entries if entry["path"].startswith(folder and f"{folder}/")]
                entries = [each for each in inside if deep or each["path"].rpartition("/")[0] == folder]
            self.reply(200, json.dumps(entries).encode(), {})
        elif path.startswith("/api/") and rest != "auth-check":
            siblings = [{"rfilename": file, "size": size[file]} for file in FILES]
            info = {"id": f"team/{name}", "sha": COMMIT, "gated": name == "gated", "siblings": siblings}
            self.reply(200, json.dumps(info).encode(), {})
        elif name == "gated":
            self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        elif content := FILES.get(file := rest.split("/", 2)[2]):
            self.server.fetched.add(file)
            headers = {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": COMMIT}
            self.reply(
                200, content, headers | (xet_headers(self) if name == "lost" and "csv" in file else {})
            )
        else:
            self.reply(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})

    do_HEAD = do_POST = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.fetched = set()
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def ask(tmp_path):
    def answers(port, *sources, offline="0"):
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path / "hf")}
        settings |= {"HF_HUB_OFFLINE": offline, "HF_HUB_DISABLE_TELEMETRY": "1", "HF_TOKEN": "hf_test"}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        command = [sys.executable, "-c", CLIENT, json.dumps(sources)]
        return list(map(json.loads, subprocess.check_output(command, env=inherited | settings).splitlines()))

    return answers


def test_a_split_is_downloaded_alone_read_as_typed_and_then_works_with_no_network(hub, ask):
    train, hard = ["team/sums", "main"], ["team/sums", "hard"]
    refused = {
        "several configs. Give one of these as the subset: main, hard": ["team/sums"],
        "no config named easy": ["team/sums", "easy"],
        "no split named dev. Give one of these as the split: train, test": [*train, "dev"],
        "Check the spelling": ["taem/sums"],
        "is gated": ["team/gated"],
        "broke off at main/train-0.csv: the transfer failed": ["team/lost", "main"],
        "over the limit of 2 GB": ["team/huge", "main"],
        "neither a file nor a hub id": ["team/../sums"],
    }
    answers = ask(hub.server_port, train, hard, *refused.values())
    assert answers[:2] == [["007", "1.50"], ["2"]]
    for message, answer in zip(refused, answers[2:], strict=True):
        assert message in answer
    assert "main/test.csv" not in hub.fetched
    for offline, message in (("0", "cannot be reached"), ("1", "HF_HUB_OFFLINE is set")):
        known, unknown = ask(free_port(), train, [*train, "test"], offline=offline)
        assert known == ["007", "1.50"]
        assert message in unknown
