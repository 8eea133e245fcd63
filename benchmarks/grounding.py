"""How well the check on a writer's notes tells true ones from false.

    python benchmarks/grounding.py LOCOMO.json OBSERVATIONS.json

A scripted writer on loopback answers each chunk with LoCoMo's observations of the turns in it: as they are, or spoiled
in one way. The figure is the share of them that the built store lists as the writer's notes.
"""

import argparse
import json
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from retrieval import events
from scratch import ledger_of

from sourcekeep.api.operations import rebuilding, recall, stores
from sourcekeep.repair.operations.repair_requests import RepairRequest

AUXILIARY = re.compile(r"\b(?:is|are|was|were|has|have|had|will|can)\b")
NEGATION = re.compile(r" (?:not|never)\b|n't\b")
NUMBER = re.compile(r"\b(?:\d+|two|three|four|five|six|seven|eight|nine|ten)\b")
NAME = re.compile(r"(?<=[a-z] )[A-Z][a-z]+")


def denied(note: str, speaker: str, other: str) -> str:
    """Put "not" after the first auxiliary verb, or else "never" after the speaker. A denial is taken out."""
    if NEGATION.search(note):
        return NEGATION.sub("", note, count=1)
    if AUXILIARY.search(note):
        return AUXILIARY.sub(r"\g<0> not", note, count=1)
    return note.replace(f"{speaker} ", f"{speaker} never ", 1)


def misattributed(note: str, speaker: str, other: str) -> str:
    return re.sub(rf"\b(?:{speaker}|{other})\b", lambda name: other if name[0] == speaker else speaker, note)


def changed_value(note: str, speaker: str, other: str) -> str:
    if NUMBER.search(note):
        return NUMBER.sub("17", note, count=1)
    return NAME.sub(lambda name: name[0] if name[0] in (speaker, other) else "Valparaiso", note)


SPOILERS: dict[str, Callable[[str, str, str], str]] = {
    "denied": denied,
    "misattributed": misattributed,
    "changed value": changed_value,
}


def variants(sample: dict[str, Any], observations: list[Any]) -> dict[str, list[tuple[str, str]]]:
    """For each kind of note, its turn's id and its text. "Of another session" has true notes in the wrong place."""
    speakers = {turn["name"] for turn in events(sample)}
    turns = {turn["id"] for turn in events(sample)}
    observations = [each for each in observations if isinstance(each["turn"], str) and each["turn"] in turns]
    good = [(each["turn"], each["note"]) for each in observations]
    found = {"good": good}
    for kind, spoil in SPOILERS.items():
        found[kind] = []
        for each in observations:
            (other,) = speakers - {each["speaker"]}
            spoiled = spoil(each["note"], each["speaker"], other)
            if spoiled != each["note"]:
                found[kind].append((each["turn"], spoiled))
    found["of another session"] = [(turn, good[at - len(good) // 2][1]) for at, (turn, _) in enumerate(good)]
    return found


@contextmanager
def scripted_writer(write: Callable[[str], str]) -> Iterator[str]:
    """Serve the OpenAI chat protocol on loopback, and yield the settings that name it as the model `scripted`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            choice = {"message": {"content": write(request["messages"][-1]["content"])}, "finish_reason": "stop"}
            body = json.dumps({"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}).encode()
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/v1"
        yield f'[models.scripted]\nbackend = "openai"\nmodel = "scripted"\nurl = "{url}"\nconcurrency = 1\n'
        server.shutdown()


def kept(sample: dict[str, Any], notes_by_kind: dict[str, list[tuple[str, str]]]) -> dict[str, int]:
    """Build one store from all kinds of notes, each of which is checked by itself, and count those that it lists."""
    sentences = {
        turn["id"]: [f"{turn['name']}: {' '.join(each.split())}" for each in re.split(r"(?<=[.!?]) ", turn["text"])]
        for turn in events(sample)
    }
    longest = {turn: max(lines, key=len) for turn, lines in sentences.items()}

    def write(material: str) -> str:
        return "\n".join(note for notes in notes_by_kind.values() for turn, note in notes if longest[turn] in material)

    with scripted_writer(write) as settings, ledger_of(events(sample), settings) as call:
        stores.add_store(call, "notes", "notes", {"writer": "scripted", "max_bytes": 10**7})
        rebuilding.repair(call, "notes", RepairRequest())
        items = recall.list_items(call, "notes", sample["sample_id"], limit=10_000).items

    listed = {
        (source.history, re.sub(r" \([^()]*: [^()]*\d\)$", "", item.text))  # without the dates that were added
        for item in items
        if item.origin == "model"
        for source in item.sources
    }
    session = {turn["id"]: turn["history"] for turn in events(sample)}
    return {kind: sum((session[turn], note) in listed for turn, note in notes) for kind, notes in notes_by_kind.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conversations", type=Path)
    parser.add_argument("observations", type=Path)
    arguments = parser.parse_args()
    observations = json.loads(arguments.observations.read_text())
    for sample in json.loads(arguments.conversations.read_text()):
        notes_by_kind = variants(sample, observations[sample["sample_id"]])
        counts = kept(sample, notes_by_kind)
        shares = (f"{kind} {counts[kind]}/{len(notes)}" for kind, notes in notes_by_kind.items())
        print(f"{sample['sample_id']}: {', '.join(shares)}", flush=True)


if __name__ == "__main__":
    main()
