"""Use the console as a browser would, without one: follow links, and submit forms by their buttons."""

import html
import re

from fastapi.testclient import TestClient


def words(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"</?(td|dd|p|small|li)\b", " <", markup))).split())


class Console:
    def __init__(self, app, token, purpose="operations", *, http=None):
        """With `http`, which must follow redirects, it visits a real server in place of `app`."""
        self.http = http or TestClient(app, base_url="http://127.0.0.1")
        self.reply = self.http.post("/sign-in", data={"token": token, "purpose": purpose})

    @property
    def text(self):
        return words(re.search(r"<main.*</main>", self.reply.text, re.S)[0])

    @property
    def menu(self):
        return re.findall(r">(\w+)</a>", re.search(r'<nav aria-label="Main">.*?</nav>', self.reply.text, re.S)[0])

    @property
    def csrf(self):
        return re.search(r'name="csrf" value="([^"]+)"', self.reply.text)[1]

    def open(self, path):
        return self._arrive(self.http.get(path))

    def link(self, label):
        found = re.findall(r'<a [^>]*?href="([^"]+)"[^>]*>(.*?)</a>', self.reply.text, re.S)
        return html.unescape(next(path for path, inside in found if words(inside).startswith(label)))

    def follow(self, label):
        return self.open(self.reply.url.join(self.link(label)))

    def form(self, button):
        for action, inside in re.findall(r'<form method="post" action="([^"]+)"(.*?)</form>', self.reply.text, re.S):
            if re.search(f"<button[^>]*>{re.escape(button)}", inside):
                return html.unescape(action), dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', inside))
        return None

    def press(self, button, **typed):
        action, hidden = self.form(button)
        return self._arrive(self.http.post(action, data=hidden | typed))

    def upload(self, button, content, **typed):
        action, hidden = self.form(button)
        return self._arrive(self.http.post(action, data=hidden | typed, files={"list": ("list.txt", content)}))

    def subject(self, name):
        return self.open("/subjects").press("Look up", subject=name)

    def _arrive(self, reply):
        assert "An unexpected" not in reply.text
        self.reply = reply
        return self
