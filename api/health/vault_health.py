"""What `doctor` checks of Vault itself: that no document will be deleted by a timer, and that the token will last."""

from collections.abc import Iterator

from sourcekeep.ledger.keys import vault_timers
from sourcekeep.ledger.keys.vault import Vault, VaultPlace

_GIVE_POLICY = "give it the policy in deploy/vault-policy.hcl"
_HOUR = 3600
_NOTICE_SECONDS = 7 * 24 * _HOUR


def check(place: VaultPlace, ledger_id: str) -> Iterator[tuple[str, str]]:
    """Remove any timers, and yield each warning with its fix. Raise for an error."""
    vault = Vault(place, ledger_id)
    vault_timers.remove_timers(vault)
    if vault.mount_timer() is None:
        yield (
            f"The token may not read {place.kv}/config, so delete_version_after would be noticed only after a write.",
            _GIVE_POLICY,
        )
    token = vault.token()
    if token is None:
        yield "Vault's token may not look itself up, so it is not renewed.", _GIVE_POLICY
    elif token.has_last_day and token.seconds_left is not None and token.seconds_left < _NOTICE_SECONDS:
        yield (
            f"Vault's token has {token.seconds_left / _HOUR:.1f} hours left, and cannot be renewed for ever.",
            "vault token create -policy=sourcekeep -orphan -period=768h",
        )
