"""Pipelines of a test's own, written to a folder and named in the settings."""

import textwrap

# What a pipeline needs to call its models, with the standard library alone. `ask` swallows errors, as frameworks do.
PRELUDE = """
import json, os, sys, time, urllib.request

def post(path, body, key=None):
    headers = {"Authorization": "Bearer " + (key or os.environ["OPENAI_API_KEY"])}
    request = urllib.request.Request(os.environ["OPENAI_BASE_URL"] + path, json.dumps(body).encode(), headers)
    return urllib.request.urlopen(request).read().decode()

def ask(text, **more):
    body = {"model": "scripted", "messages": [{"role": "user", "content": "said: " + text}], **more}
    try:
        return json.loads(post("/chat/completions", body))["choices"][0]["message"]["content"]
    except OSError:
        return None
"""

# One item for each event, which also carries the first thing that its subject said.
CARRYING = """
def rebuild(subject, batches):
    first = None
    for batch in batches:
        for event in batch["events"]:
            first = first or event["text"]
            source = {"history": batch["history"], "id": event["id"]}
            yield {"text": event["text"], "metadata": {"first": first, "agent_id": "helper"}, "sources": [source]}
"""

ASKING = """
def rebuild(subject, batches):
    for batch in batches:
        for event in batch["events"]:
            if reply := ask(event["text"]):
                yield {"text": reply}
"""


def write(keep, source, module="mine"):
    folder = keep.folder / "agent"
    folder.mkdir(exist_ok=True)
    (folder / f"{module}.py").write_text(PRELUDE + textwrap.dedent(source))


def declare(keep, source, settings="", name="mine"):
    """Write a pipeline, and name it in the settings."""
    write(keep, source, name)
    keep.configure(f'[pipelines.{name}]\nentry = "{name}:rebuild"\nfolder = "{keep.folder / "agent"}"\n{settings}')


def add_store(keep, source, settings="", *options, kind="notes"):
    """Declare the store `notes`, with a pipeline of this source."""
    declare(keep, source, settings)
    keep("store", "add", "notes", "--kind", kind, "--pipeline", "mine", *options)


def items(keep, store="notes", *options):
    """Return a store's items, as `store items` gives them."""
    return keep("store", "items", store, *options)["items"]


def texts(keep, store="notes"):
    """Return the texts of a store's items, in order."""
    return sorted(item["text"] for item in items(keep, store))
