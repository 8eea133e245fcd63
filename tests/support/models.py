"""A scripted OpenAI-compatible server on loopback, for faults and limits. It counts every token that it sees."""

import json
import re
import threading
import zlib
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_NO_LIMIT = 1_000_000


def echo(material):
    """Return the text of each line of a prompt, without its speaker."""
    return "\n".join(line.partition(": ")[2] for line in material.splitlines())


def tokens(text):
    """Return the server's count for a text: one token for every four characters."""
    return len(text) // 4 + 1


class ScriptedServer(ThreadingHTTPServer):
    """Serves from the moment it is made. A test changes its behaviour by setting its attributes."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

        self.write = echo  # from the last message to the reply's text, or to (status, body) and perhaps headers
        self.cut_at = None  # a limit on a reply's tokens, besides the request's own
        self.salt = None  # bytes that change the embedding space
        self.model = None  # the name that replies give
        self.reports_usage = True
        self.released = threading.Event()  # ends every hang()

        self.tokens = 0  # read and written
        self.seen = []  # each chat's last message, and each embedded text
        self.posts = []  # the path, headers and body of each request
        self._lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def settings(self, name="remote", more="", backend="openai"):
        """Return the table of sourcekeep.toml that names this server as a model."""
        return f'[models.{name}]\nbackend = "{backend}"\nmodel = "scripted"\nurl = "{self.url}/v1"\n{more}\n'

    def bodies(self, path):
        """Return the body of each request to a path under /v1/."""
        return [json.loads(raw) for posted_to, _, raw in self.posts if posted_to == f"/v1/{path}"]

    def hang(self, material=None):
        """Stand in for `write` as a model that does not answer."""
        self.released.wait(30)
        return ""

    def handle_error(self, request, address):
        """Print nothing, since a client that gave up is expected."""

    def chat(self, body):
        """Return the status and body that answer a request for a chat completion."""
        material = body["messages"][-1]["content"]
        read = sum(tokens(message["content"]) for message in body["messages"])
        self._record(read, [material])
        text = self.write(material)
        if isinstance(text, tuple):
            if text[0] == 429:  # No provider bills that.
                self._record(-read, [])
            return text

        limit = body.get("max_tokens") or body.get("max_completion_tokens") or _NO_LIMIT
        if self.cut_at:
            limit = min(limit, self.cut_at)
        written = min(tokens(text), limit)
        self._record(written, [])
        finish_reason = "length" if tokens(text) > limit else "stop"
        choice = {"message": {"content": text[: 4 * limit]}, "finish_reason": finish_reason}
        reply = {"choices": [choice], "model": self.model}
        if self.reports_usage:
            reply["usage"] = {"prompt_tokens": read, "completion_tokens": written}
        return 200, reply

    def embeddings(self, body):
        """Return the status and body that answer a request for embeddings."""
        texts = body["input"]
        if isinstance(texts, str):
            texts = [texts]
        read = sum(map(tokens, texts))
        self._record(read, texts)
        self.write("")  # so that a script that hangs stops this too
        rows = [{"index": index, "embedding": self.vector(text)} for index, text in enumerate(texts)]
        return 200, {"data": rows, "usage": {"prompt_tokens": read}}

    def vector(self, text):
        """Return an embedding that counts the text's words by their hashes."""
        vector = [0.01] * 64
        salt = self.salt or b""
        for word in re.findall(r"\w+", text.lower()):
            dimension = zlib.crc32(word.encode() + salt) % 64
            vector[dimension] += 1
        return vector

    def _record(self, token_count, texts):
        with self._lock:
            self.tokens += token_count
            self.seen += texts


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers["content-length"]))
        self.server.posts.append((self.path, dict(self.headers), raw))
        route = self._route()
        self.answer(*route(json.loads(raw)))

    def _route(self):
        """Return the function that answers this path. A test adds one, such as `tokenize`, as an attribute."""
        path, _, _ = self.path.partition("?")
        if path.endswith("/chat/completions"):
            return self.server.chat
        if path.endswith("/embeddings"):
            return self.server.embeddings
        return getattr(self.server, path.strip("/"), lambda body: (404, {}))

    def do_GET(self):
        self.answer(*getattr(self.server, "models", (404, {})))

    def answer(self, status, body, headers=None):
        """Send JSON or, if the body is an iterator, the bytes that it yields."""
        self.send_response(status)
        for name, value in ({"retry-after": "0"} if headers is None else headers).items():
            self.send_header(name, value)
        if not isinstance(body, Iterator):
            body = [json.dumps(body).encode()]
            self.send_header("content-length", str(len(body[0])))
        self.end_headers()
        for data in body:
            self.wfile.write(data)

    def log_message(self, *arguments):
        pass
