"""Estimate how the ranking does on a conversation that its weights were not chosen on. retrieval.py runs this.

The weights are fitted to all the conversations but one, by the likelihood of the gold turns, and scored on that one.
"""

from typing import NamedTuple

import numpy as np

from sourcekeep.api.operations.calls import Call
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.recall import search, views
from sourcekeep.repair.recall.ranking import WEIGHTS, Array, Signals
from sourcekeep.repair.recall.search import Query
from sourcekeep.repair.stores import entries, stores
from sourcekeep.results import Limits

_STEPS = 12
_RIDGE = 2.0


class Conversation(NamedTuple):
    signals: Array  # by question, turn and signal
    gold: Array  # by question and turn; each question's row adds up to 1


def report_held_out(call: Call, name: str, asked: list[tuple[Query, set[str]]]) -> None:
    subjects = dict.fromkeys(query.subject for query, _ in asked)
    conversations = [
        measure(call, name, [pair for pair in asked if pair[0].subject == subject]) for subject in subjects
    ]
    if len(conversations) < 2:
        return
    recalls = []
    for held_out in conversations:
        weights = fit([other for other in conversations if other is not held_out])
        top = np.argsort(-(held_out.signals @ weights), axis=1)[:, :10]
        recalls.append(np.take_along_axis(held_out.gold, top, axis=1).sum(axis=1))
    each = ", ".join(f"{recall.mean():.2f}" for recall in recalls)
    print(f"leaving one conversation out: {np.concatenate(recalls).mean():.3f} by question ({each})")

    fitted = Signals(*fit(conversations))
    print("fitted to all:", Signals(*(round(float(weight / fitted.meaning), 2) for weight in fitted)))


def measure(call: Call, name: str, asked: list[tuple[Query, set[str]]]) -> Conversation:
    queries = [query for query, _ in asked]
    subject = str(queries[0].subject)
    with call.ledger.read() as tx:
        store = stores.find(call.runtime, tx, call.tenant, name)
        loaded = entries.load(tx, views.built_generation(tx, store), views.subject_segments(tx, store, subject))
    ranker = search.make_ranker(store, views.arrange(store, loaded.entries))
    vectors = search.embed_probes(store, queries, {subject: ranker}, Budget(Limits()))

    signals = [np.array(ranker.signals(query.text, vector)).T for query, vector in zip(queries, vectors, strict=True)]
    gold = np.array([[entry.latest.id in turns for entry in ranker.entries] for _, turns in asked])
    return Conversation(np.array(signals), gold / gold.sum(axis=1, keepdims=True))


def fit(conversations: list[Conversation]) -> Array:
    """Return the weights of a softmax over turns, by damped steps of Newton's method from zero."""
    weights = np.zeros(len(WEIGHTS))
    for step in range(_STEPS):
        gradient = _RIDGE * weights
        hessian = _RIDGE * np.eye(len(weights))
        for signals, gold in conversations:
            scores = signals @ weights
            chances = np.exp(scores - scores.max(axis=1, keepdims=True))
            chances /= chances.sum(axis=1, keepdims=True)
            flat = signals.reshape(-1, len(weights))
            means = np.einsum("qt,qts->qs", chances, signals)
            gradient += (chances - gold).ravel() @ flat
            hessian += (flat * chances.reshape(-1, 1)).T @ flat - means.T @ means
        damping = min(1, 2.0 ** (step - 5))
        weights -= damping * np.linalg.solve(hessian, gradient)
    return weights
