"""Estimate a repair's tokens, cost and time without calling a model."""

from typing import Literal

from sqlmodel import col

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Run
from sourcekeep.repair.builders.protocol import Forecast
from sourcekeep.repair.models.protocols import Usage
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.stores import runs
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Spend, round_usd

# Guesses for two CPU cores or one server, used until the store has a run of its own to go by.
_LOCAL_TOKENS_A_SECOND = {"writer": 150, "embedder": 4000}
_REMOTE_TOKENS_A_SECOND = {"writer": 2000, "embedder": 20_000}
_BYTES_A_SECOND = 400_000


def estimate(tx: Transaction, store: Store, fingerprint: str, forecast: Forecast, size: int, checks: Spend) -> Spend:
    """Return what it would take to build `size` bytes of source, for which the builder gave this forecast.

    The last full run of the recipe with this fingerprint corrects the forecast by how far its own was out. It also
    shows what the checks take, so the guess at those that `checks` gives is used only until there is such a run.
    """
    last_full_run = runs.latest(tx, store, col(Run.passed), col(Run.from_scratch), Run.recipe == fingerprint)
    if last_full_run is None:
        return _guess(store, forecast, size).plus(checks)
    return _scale(store, last_full_run, forecast, size)


def of_calls(spec: ModelSpec, use: Literal["writer", "embedder"], usage: Usage, calls: int) -> Spend:
    """Return a guess at what it takes to put these tokens through one model."""
    tokens = usage.input + usage.output
    return Spend(
        tokens=tokens,
        usd=round_usd(spec.usd(usage.input, usage.output)),
        seconds=round(tokens / _tokens_a_second(use, is_remote=spec.remote), 1),
        model_calls=calls,
        output_tokens=usage.output,
    )


def _scale(store: Store, run: Run, forecast: Forecast, size: int) -> Spend:
    run_forecast = run.report["forecast"]
    ratio = size / max(1, run.size)
    if run_forecast:  # Work that needs no model has none.
        ratio = forecast.tokens / run_forecast
    # Scaling applies a sampled drill's margin, which belongs to an upper bound and not to an estimate.
    equivalent_size = ratio * run.size / run.report["margin"]
    return runs.scale_spend(store, run, round(equivalent_size))


def _guess(store: Store, forecast: Forecast, size: int) -> Spend:
    is_remote = any(spec.remote for spec in store.makers)
    rate = _tokens_a_second(store.use, is_remote=is_remote)
    seconds = (forecast.input + forecast.output) / rate + size / _BYTES_A_SECOND
    embedding_usd = 0.0
    if embedder := store.embedder:
        seconds += forecast.embedded / _tokens_a_second("embedder", is_remote=embedder.remote)
        embedding_usd = embedder.usd(forecast.embedded, 0)

    usd = None
    if not store.unpriced():
        costs = [spec.usd(forecast.input, forecast.output) for spec in store.makers]
        usd = round_usd(max(costs, default=0.0) + embedding_usd)
    return Spend(
        tokens=forecast.tokens,
        usd=usd,
        seconds=round(seconds, 1),
        model_calls=forecast.calls,
        output_tokens=forecast.output,
    )


def _tokens_a_second(use: str, *, is_remote: bool) -> float:
    rates = _REMOTE_TOKENS_A_SECOND if is_remote else _LOCAL_TOKENS_A_SECOND
    return rates[use]
