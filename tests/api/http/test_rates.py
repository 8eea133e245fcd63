from contextlib import suppress
from types import SimpleNamespace

from sourcekeep.api.http import rates
from sourcekeep.errors import RateLimited


def test_a_token_has_a_burst_of_two_seconds_and_then_a_steady_rate(monkeypatch):
    now = 0.0
    monkeypatch.setattr(rates, "time", SimpleNamespace(monotonic=lambda: now))
    limiter = rates.RateLimiter()

    def admitted(principal):
        count = 0
        for _ in range(2000):
            with suppress(RateLimited):
                limiter.admit(principal, per_second=500)
                count += 1
        return count

    assert admitted("busy") == 1000
    now += 0.5
    assert admitted("busy") == 250
    assert admitted("another") == 1000
    now += 3600
    assert admitted("busy") == 1000
