"""Make probes from the source, by blanking one value in a sentence. No I/O."""

import random
from collections.abc import Iterable

from sourcekeep.ledger.histories.events import Label, OpenedSegment
from sourcekeep.repair.builders.analysis import Source
from sourcekeep.repair.builders.passages import Passage, cut_into_passages
from sourcekeep.repair.quality.probe import BLANK, Probe

_NOT_BLANKED = ("stated", "day")  # kinds of value


def generate(sources: Iterable[OpenedSegment], count: int, rng: random.Random) -> list[Probe]:
    """Return up to `count` probes, from sentences that are chosen at random."""
    candidates: list[tuple[Label, Passage]] = []
    for source in sources:
        if source.label:
            candidates += [(source.label, passage) for passage in cut_into_passages(source.events)]
    rng.shuffle(candidates)

    probes = []
    for label, passage in candidates:
        probe = _blank_a_value(label, passage, rng)
        if probe:
            probes.append(probe)
        if len(probes) == count:
            break
    return probes


def _blank_a_value(label: Label, passage: Passage, rng: random.Random) -> Probe | None:
    """Return None if the passage is a question, or has no value that its other words could lead to."""
    sentence = Source(passage)
    values = [fact.value for fact in sentence.facts if fact.anchors and fact.value.kind not in _NOT_BLANKED]
    text = sentence.text
    if not values or text.endswith("?"):
        return None

    value = rng.choice(values)
    question = text[: value.start] + BLANK + text[value.end :]
    if passage.lead and sentence.needs_lead:
        question = f"{passage.lead.line} {question}"
    answer = text[value.start : value.end]
    return Probe(label.subject, question, answer, sources=((label.history, passage.event.id),))
