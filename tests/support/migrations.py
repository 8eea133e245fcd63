"""Plan a migration between two scripted models, and look at where it stands."""

import threading

import pytest

from support.keep import codes, event
from support.readers import FACTS, THINGS

# With --max-drop 0.1 it takes 30 probes over 10 histories. These are 36 over 12.
ASKED = [fact for fact in FACTS[:60] if fact[1] in THINGS[:3]]


def starting(stage):
    """Give the test a copy of a ledger that has come this far. The stages are in the folder's conftest.py."""
    return pytest.mark.parametrize("keep", [stage], indirect=True)


def said(facts, **more):
    return [event(subject, "h", thing, f"My {thing} has the code {code}.", **more) for subject, thing, code in facts]


def tagged(facts):
    """Return probes that each have the tag of their thing, such as `kind-locker`."""
    return [probe | {"tags": [f"kind-{thing}"]} for probe, (_, thing, _) in zip(asked(facts), facts, strict=True)]


def asked(facts):
    return [{"subject": name, "question": f"What code has my {thing}?", "answer": code} for name, thing, code in facts]


def plan(keep, *options, facts=ASKED, max_drop=0.1, store="notes", exit=0):
    maker = "--new-embedder" if store == "index" else "--new-writer"
    sides = ("--store", store, "--old-reader", "old", "--new-reader", "new", maker, "new")
    probes = keep.file(asked(facts))
    return keep("migrate", "plan", "m", *sides, "--probes", probes, "--max-drop", max_drop, *options, exit=exit)


def system(keep):
    """Return the store's writer and reader, and the writer of its active generation."""
    shown = keep("store", "show", "notes")
    active = next(generation for generation in shown["generations"] if generation["active"])
    return shown["writer"], shown["options"].get("reader"), active["writer"]


def scores(report):
    directions = report["forward"], report["backward"]
    return [(direction["baseline"], direction["inherited"], direction["passed"]) for direction in directions]


def refused(keep, exit=6):
    """Return the codes with which a cutover is refused."""
    report = keep("migrate", "cutover", "m", exit=exit)
    assert not report["passed"] and system(keep) == ("old", None, "old")
    return codes(report)


def on_first_call(model, act, *, writing=False):
    """Do something when a model is first asked to read, or to write. It answers nothing more until that is done."""
    write, lock, waiting = model.write, threading.Lock(), [act]

    def act_then_answer(material):
        with lock:
            if waiting and ("Question:" in material) != writing:
                waiting.pop()()
        return write(material)

    model.write = act_then_answer
