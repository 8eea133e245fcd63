"""Estimate what a repair spends besides building: on measuring its embedder's space, and on its gates.

No model is loaded and no text is opened. The figures err on the high side, since users set their limits by them.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.repair.engine import estimates
from sourcekeep.repair.models import spaces
from sourcekeep.repair.models.protocols import Usage
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.quality import grading, index_checks, measures, stored_probes
from sourcekeep.repair.recall import answering
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Spend

_BYTES_A_TOKEN = 3
_BYTES_A_FIXED_TOKEN = 2  # The texts that measure a space have digits and foreign words.
_BYTES_A_SENTENCE = 40
_LONGEST_QUERY_TOKENS = 512  # An embedder is given only the first piece of a longer one.
_CUE_TOKENS = 10  # of a generated probe, as it is searched for
_QUESTION_TOKENS = 25  # of a user's probe, or of a generated one as a reader gets it
_HIT_TOKENS = 30  # of a recalled item, with its date and its speaker
_ANSWER_TOKENS = 16


class _Probes(NamedTuple):
    """How many probes of each kind a repair searches for."""

    own: int = 0
    values: int = 0
    words: int = 0


def estimate(tx: Transaction, store: Store, surveyed: Evidence, to_build: Collection[int]) -> Spend:
    """Return what the checks take in a repair that builds these of the surveyed segments."""
    events = sum(surveyed.usable[segment_id].bit_count() for segment_id in surveyed.usable.keys() & to_build)
    size = surveyed.size(to_build)

    probes = _Probes()
    if grading.declares_probe_gate(store):
        sentences = max(events, size // _BYTES_A_SENTENCE)
        own = stored_probes.count(tx, store, surveyed.segments)
        probes = _Probes(own, min(sentences, grading.VALUE_PROBES), min(sentences, grading.WORD_PROBES))

    total = Spend(usd=0.0)
    if embedder := store.embedder:
        total = total.plus(_embedding(store, embedder, probes, events, size))
    if any(probes) and store.reader:
        total = total.plus(_reading(store.reader, probes))
    return total


def _embedding(store: Store, spec: ModelSpec, probes: _Probes, events: int, size: int) -> Spend:
    is_index = store.kind == "embeddings"
    measurements = 1
    if spec.remote:
        measurements += 1  # after the build
    if not is_index and any(probes):
        measurements += 1  # before the search
    fixed_texts = [spec.passage_prefix + text for text in spaces.PROBE_TEXTS]
    tokens = measurements * sum(len(text.encode()) for text in fixed_texts) // _BYTES_A_FIXED_TOKEN

    queries = [_QUESTION_TOKENS] * probes.own + [_CUE_TOKENS] * (probes.values + probes.words)
    if is_index and events:
        queries += [min(_tokens(size // events), _LONGEST_QUERY_TOKENS)] * min(events, index_checks.SELF_QUERIES)
    tokens += sum(queries) + len(queries) * len(spec.query_prefix) // _BYTES_A_TOKEN
    return estimates.of_calls(spec, "embedder", Usage(tokens, 0), calls=measurements + bool(queries))


def _reading(spec: ModelSpec, probes: _Probes) -> Spend:
    questions = probes.own + min(probes.values, grading.GENERATED_FOR_A_READER)
    prompt = answering.INSTRUCTION_TOKENS + measures.TOP * _HIT_TOKENS + _QUESTION_TOKENS
    return estimates.of_calls(spec, "writer", Usage(questions * prompt, questions * _ANSWER_TOKENS), calls=questions)


def _tokens(size: int) -> int:
    """Return the tokens of one text of this many bytes, with the two that mark its ends."""
    return math.ceil(size / _BYTES_A_TOKEN) + 2
