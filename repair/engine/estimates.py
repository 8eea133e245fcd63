"""Estimate a repair's tokens, cost and time without calling a model."""

from sqlmodel import col

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Run
from sourcekeep.repair.builders.protocol import Forecast
from sourcekeep.repair.stores import runs
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Spend

# Guesses for two CPU cores or one server, used until the store has a run of its own to go by.
_TOKENS_A_SECOND = {
    ("writer", False): 150,
    ("writer", True): 2000,
    ("embedder", False): 4000,
    ("embedder", True): 20_000,
}
_BYTES_A_SECOND = 400_000


def estimate(tx: Transaction, store: Store, recipe: str, forecast: Forecast, size: int) -> Spend:
    """The last full run corrects the builders' forecast by how far its own was out."""
    last = runs.latest(tx, store, col(Run.passed), col(Run.from_scratch), Run.recipe == recipe)
    if last is not None:
        share = forecast.tokens / last.report["forecast"] if last.report["forecast"] else size / max(1, last.size)
        return runs.scaled(store, last, round(share * last.size / last.report["margin"]))
    seconds = forecast.tokens / _TOKENS_A_SECOND[store.use, store.spec.remote] + size / _BYTES_A_SECOND
    return Spend(
        forecast.tokens,
        None if store.unpriced() else round(store.spec.usd(forecast.input, forecast.output), 9),
        round(seconds, 1),
        forecast.calls,
        forecast.output,
    )
