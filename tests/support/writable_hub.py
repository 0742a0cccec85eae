"""A model hub on loopback that takes uploads, with weights in Git LFS as the real one has them."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field

from tests.support.hub import Hub

TOKEN = "hf_test"


@dataclass
class Repo:
    private: bool
    files: dict = field(default_factory=dict)

    @property
    def commit(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()


class WritableHub(Hub):
    """Its server has `repos` by name and `blobs` by hash. Only those under team/ can be written."""

    def do_GET(self):
        name, file = re.match(r"(?:/api/models)?/([^/]+/[^/?]+)(?:/resolve/\w+/(.+))?", self.path).groups()
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            self.reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        elif not (repo := self.server.repos.get(name)):
            self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        elif "/tree/" in self.path:
            self.answer([])
        elif not file:
            files = [{"rfilename": each} for each in repo.files]
            self.answer({"id": name, "sha": repo.commit, "private": repo.private, "siblings": files})
        elif (content := repo.files.get(file)) is None:
            self.reply(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": repo.commit})
        else:
            self.reply(
                200, content, {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": repo.commit}
            )

    do_HEAD = do_GET

    def do_PUT(self):
        content = self.body()
        self.server.blobs[hashlib.sha256(content).hexdigest()] = content
        self.answer({})

    def do_POST(self):
        body, here = self.body(), f"http://{self.headers['Host']}"
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            if asked["organization"] != "team" or name in self.server.repos:
                return self.answer({"error": "Refused"}, 409 if name in self.server.repos else 403)
            self.server.repos[name] = Repo(asked.get("visibility") == "private" or bool(asked.get("private")))
            return self.answer({"url": f"{here}/{name}"})
        if "/preupload/" in self.path:
            paths = [file["path"] for file in json.loads(body)["files"]]
            modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
            return self.answer(
                {"files": [{"path": p, "uploadMode": modes[p], "shouldIgnore": False} for p in paths]}
            )
        if self.path.endswith("/objects/batch"):
            actions = {"actions": {"upload": {"href": f"{here}/blobs"}}}
            return self.answer({"objects": [each | actions for each in json.loads(body)["objects"]]})
        if found := re.fullmatch(r"/api/models/(.+)/commit/main", self.path):
            repo = self.commit(self.server.repos[found[1]], map(json.loads, body.splitlines()))
            return self.answer(
                {"commitUrl": f"{here}/{found[1]}/commit/{repo.commit}", "commitOid": repo.commit}
            )
        return self.answer({}, 200 if self.path == "/api/validate-yaml" else 404)

    def commit(self, repo, lines):
        for line in lines:
            value = line["value"]
            if line["key"] == "file":
                repo.files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                repo.files[value["path"]] = self.server.blobs[value["oid"]]
            elif line["key"] == "deletedFile":
                del repo.files[value["path"]]
        return repo

    def body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def answer(self, value, status=200):
        self.reply(status, json.dumps(value).encode(), {"Content-Type": "application/json"})
