"""An OpenAI-compatible judge on the loopback interface."""

import json
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Response:
    """Anything other than a chat completion."""

    status: int
    body: str = ""
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def text(self):
        return "\n".join(message["content"] for message in self.body["messages"])


class Judge(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.environment = {"ROLLSCOPE_JUDGE_URL": self.url}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(self.path, dict(self.headers), body)
        self.server.requests.append(request)
        answer = self.server.answer(request) if callable(self.server.answer) else self.server.answer
        if not isinstance(answer, Response):
            choice = {"message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}
            answer = Response(200, json.dumps({"choices": [choice]}))
        content = answer.body.encode()
        with suppress(ConnectionError):  # the client has stopped waiting
            self.send_response(answer.status)
            for name, value in {"Content-Length": len(content), **answer.headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    def log_message(self, *arguments):
        pass


@contextmanager
def judge_server(answer="Grade: 7"):
    """`answer` is the judge's text, a Response, or a function from a Request to either."""
    with Judge(answer) as judge:
        threading.Thread(target=judge.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield judge
        finally:
            judge.shutdown()
