"""A model hub on loopback."""

import hashlib
import json
from fnmatch import fnmatch
from http.server import BaseHTTPRequestHandler

COMMIT = "a" * 40


def xet_headers(request):
    """Say that a file is in Xet storage, which is on this same server."""
    return {"X-Xet-Hash": "c" * 64, "X-Xet-Refresh-Route": f"http://{request.headers['Host']}/xet/token"}


def serve_xet(request):
    """It gives a token, and then no file."""
    access = {"casUrl": f"http://{request.headers['Host']}/xet", "accessToken": "token", "exp": 2**32}
    names = ("X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration")
    if request.path.endswith("/token"):
        request.reply(200, json.dumps(access).encode(), dict(zip(names, access.values(), strict=True)))
    else:
        request.reply(404, b"", {})


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        files = {file.name: file.read_bytes() for file in self.server.folder.iterdir()}
        signed_in = self.headers.get("Authorization") == "Bearer hf_test"
        if "/xet/" in self.path:
            serve_xet(self)
        elif "/team/" not in self.path:
            self.reply(401, b"", {"X-Error-Code": "RepoNotFound"})
        elif self.path.startswith("/api/models/"):
            names = [*files, "pytorch_model.bin", "onnx/model.onnx"]
            is_newer = "/moving" in self.path and COMMIT not in self.path
            listed = [{"rfilename": name} for name in names + ["newer.json"] * is_newer]
            info = {"id": "team/x", "sha": "b" * 40 if is_newer else COMMIT, "siblings": listed}
            self.reply(200, json.dumps(info).encode(), {})
        elif "/gated/" in self.path and not signed_in:
            self.reply(401, b"", {"X-Error-Code": "GatedRepo"})
        elif (name := self.path.rpartition("/")[2]) not in files or fnmatch(name, self.server.failing):
            self.reply(404, b"", {})
        else:
            content = files[name]
            headers = {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": COMMIT}
            is_in_xet = "/lost/" in self.path and name.endswith(".safetensors")
            self.reply(200, content, headers | (xet_headers(self) if is_in_xet else {}))

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    def log_message(self, *arguments):
        pass
