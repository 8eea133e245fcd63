"""A scripted OpenAI-compatible server on loopback, for faults and limits. It counts every token that it sees."""

import json
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def echo(material):
    return "\n".join(line.partition(": ")[2] for line in material.splitlines())


def tokens(text):
    return len(text) // 4 + 1


class ScriptedServer(ThreadingHTTPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.write = echo  # from the last message to the reply's text, or to (status, body)
        self.cut_at = self.salt = self.model = None
        self.reports_usage = True
        self.tokens, self.seen, self.posts = 0, [], []
        self.lock, self.released = threading.Lock(), threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def settings(self, name="remote", more="", backend="openai"):
        return f'[models.{name}]\nbackend = "{backend}"\nmodel = "scripted"\nurl = "{self.url}/v1"\n{more}\n'

    def hang(self, material=None):
        self.released.wait(30)
        return ""

    def handle_error(self, request, address):
        """A client that gave up is expected."""

    def chat(self, body):
        material, read = body["messages"][-1]["content"], sum(tokens(m["content"]) for m in body["messages"])
        self.count(read, [material])
        text = self.write(material)
        if isinstance(text, tuple):
            return text
        limit = min(body["max_tokens"], self.cut_at or body["max_tokens"])
        written = min(tokens(text), limit)
        self.count(written, [])
        choice = {
            "message": {"content": text[: 4 * limit]},
            "finish_reason": "length" if tokens(text) > limit else "stop",
        }
        usage = {"usage": {"prompt_tokens": read, "completion_tokens": written}} if self.reports_usage else {}
        return 200, {"choices": [choice], "model": self.model, **usage}

    def embeddings(self, body):
        read = sum(map(tokens, body["input"]))
        self.count(read, body["input"])
        self.write("")
        return 200, {
            "data": [{"embedding": self.vector(text)} for text in body["input"]],
            "usage": {"prompt_tokens": read},
        }

    def vector(self, text):
        vector = [0.01] * 64
        for word in re.findall(r"\w+", text.lower()):
            vector[zlib.crc32(word.encode() + (self.salt or b"")) % 64] += 1
        return vector

    def count(self, number, seen):
        with self.lock:
            self.tokens += number
            self.seen += seen


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        self.server.posts.append((self.path, dict(self.headers), raw))
        routes = {"/v1/chat/completions": self.server.chat, "/v1/embeddings": self.server.embeddings}
        route = routes.get(self.path) or getattr(self.server, self.path.strip("/"), lambda body: (404, {}))
        self.answer(*route(json.loads(raw)))

    def do_GET(self):
        self.answer(*getattr(self.server, "models", (404, {})))

    def answer(self, status, body):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(data)))
        self.send_header("retry-after", "0")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass
