"""Keep a process's Vault token from expiring, whether or not the process is using it.

One thread looks at the token several times in each of its periods, and renews it once a third of the period has passed.
"""

import logging
import threading
import weakref
from dataclasses import dataclass
from typing import Any

log = logging.getLogger("sourcekeep")
_LOOKS_IN_TIME_LEFT = 4
_LEAST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 3600.0
_LONGEST_RETRY_SECONDS = 30.0
_SHARE_LEFT_AT_RENEWAL = 2 / 3
_SHARE_LEFT_AT_WARNING = 1 / 10


@dataclass(frozen=True)
class Token:
    """What Vault says of a token's life."""

    seconds_left: int | None  # None if it never expires
    period: int  # the seconds that a renewal gives it
    renewable: bool
    has_last_day: bool  # whether it ends some day, however often it is renewed


class Renewal:
    """Renews a token for as long as anything refers to this object."""

    def __init__(self, client: Any):
        unused = threading.Event()
        weakref.finalize(self, unused.set)
        threading.Thread(target=_renew_until, args=[client, unused], name="vault token", daemon=True).start()


_renewals: weakref.WeakValueDictionary[tuple[str, str | None, str], Renewal] = weakref.WeakValueDictionary()


def keep_renewed(client: Any) -> Renewal:
    """Return the renewal of an hvac client's token, which the caller must keep. Clients of one token share it."""
    key = (client.url, client.adapter.namespace, client.token)
    renewal = _renewals.get(key)
    if renewal is None:
        renewal = _renewals[key] = Renewal(client)
    return renewal


def look_up(client: Any) -> Token:
    """Ask Vault about an hvac client's token."""
    facts = client.auth.token.lookup_self()["data"]
    if facts["expire_time"] is None:
        return Token(seconds_left=None, period=0, renewable=False, has_last_day=False)
    renewable = bool(facts.get("renewable"))
    is_periodic = bool(facts.get("period")) and not facts.get("explicit_max_ttl")
    return Token(
        seconds_left=facts["ttl"],
        period=facts["creation_ttl"],
        renewable=renewable,
        has_last_day=not (renewable and is_periodic),
    )


def _renew_until(client: Any, unused: threading.Event) -> None:
    pause = _LONGEST_RETRY_SECONDS
    has_warned = False
    while True:
        try:
            token = look_up(client)
            if token.seconds_left is None:
                return
            seconds_left = token.seconds_left
            if token.renewable and seconds_left < token.period * _SHARE_LEFT_AT_RENEWAL:
                seconds_left = client.auth.token.renew_self()["auth"]["lease_duration"]
        except Exception:  # Whoever needs Vault will report its outage. The token must outlast it.
            pause = min(pause, _LONGEST_RETRY_SECONDS)
        else:
            pause = min(seconds_left / _LOOKS_IN_TIME_LEFT, _LONGEST_PAUSE_SECONDS)
            if seconds_left < token.period * _SHARE_LEFT_AT_WARNING and not has_warned:
                log.warning("Vault's token expires in %d s, and cannot be renewed. Replace it.", seconds_left)
                has_warned = True
        if unused.wait(max(pause, _LEAST_PAUSE_SECONDS)):
            return
