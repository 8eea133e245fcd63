"""Wrap root keys by a passphrase. The result is a salt, and then a value that is sealed under the passphrase's key."""

import os
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Self

from sourcekeep.errors import UsageError
from sourcekeep.ledger.keys import sealing
from sourcekeep.ledger.keys.sealing import SALT_BYTES, SHORTEST_PASSPHRASE, Damaged
from sourcekeep.ledger.keys.wrapping import IF_LOST, RootLocked

VARIABLE = "SOURCEKEEP_ROOT_PASSPHRASE"
NEW_VARIABLE = "SOURCEKEEP_NEW_ROOT_PASSPHRASE"
_IDENTITY = sealing.context("root keys")


class RootPassphrases:
    """The passphrases that a process has for the root key: the current one, and one that is to take its place.

    Either may open the file. So an interrupted change can be run again as it was, and a server that has both goes on
    through the change.
    """

    def __init__(self, current: bytes = b"", new: bytes = b""):
        self._current = current
        self._new = new
        # A command on a terminal sets these, to ask for a passphrase that it was not given.
        self.ask_current: Callable[[], bytes] | None = None
        self.ask_new: Callable[[], bytes] | None = None
        self._current_was_given = bool(current)

    @classmethod
    def from_environment(cls) -> Self:
        """Take the two variables' bytes as they are."""
        current = os.fsencode(os.environ.get(VARIABLE, ""))
        new = os.fsencode(os.environ.get(NEW_VARIABLE, ""))
        return cls(current, new)

    def wrap(self, plain: bytes) -> bytes:
        """Wrap root keys by the new passphrase. Raise UsageError if there is none that will do."""
        return _seal(self._new_key, self._new_salt, plain)

    def rewrap(self, wrapped: bytes, plain: bytes) -> bytes:
        """Wrap other root keys by the passphrase that opens `wrapped`."""
        key, _ = self._open(wrapped)
        return _seal(key, wrapped[:SALT_BYTES], plain)

    def unwrap(self, wrapped: bytes) -> bytes:
        """Return what was wrapped. Raise RootLocked if neither passphrase opens it."""
        _, plain = self._open(wrapped)
        return plain

    def _open(self, wrapped: bytes) -> tuple[bytes, bytes]:
        """Return the key that opens a wrapped value, and its content."""
        if not self._current and not self._new_opens(wrapped) and self.ask_current:
            self._current = self.ask_current()
            self.ask_current = None
        for passphrase in (self._current, self._new):
            opened = _try_to_open(passphrase, wrapped)
            if opened:
                return opened

        if not self._current:
            raise RootLocked("The root key is wrapped by a passphrase, which was not given.", f"set {VARIABLE}")
        raise RootLocked(
            "The passphrase does not open the root key: it is wrong, or root.key is damaged.",
            f"give the right one, in {VARIABLE} or at the prompt; {IF_LOST}",
        )

    def _new_opens(self, wrapped: bytes) -> bool:
        return _try_to_open(self._new, wrapped) is not None

    @cached_property
    def _new_salt(self) -> bytes:
        return os.urandom(SALT_BYTES)

    @cached_property
    def _new_key(self) -> bytes:
        """The key of the new passphrase. One variable is enough for a root key that had no passphrase before."""
        if not self._new and self._current_was_given:
            self._new = self._current
        if not self._new and self.ask_new:
            self._new = self.ask_new()
        if not self._new:
            raise UsageError("A passphrase is needed to wrap the root key.", f"set {VARIABLE}")
        if len(self._new) < SHORTEST_PASSPHRASE:
            raise UsageError(f"The root key's passphrase must have at least {SHORTEST_PASSPHRASE} characters.")
        return _derive_key(self._new, self._new_salt)


def _seal(key: bytes, salt: bytes, plain: bytes) -> bytes:
    return salt + sealing.seal(key, plain, _IDENTITY)


def _try_to_open(passphrase: bytes, wrapped: bytes) -> tuple[bytes, bytes] | None:
    if not passphrase:
        return None
    key = _derive_key(passphrase, wrapped[:SALT_BYTES])
    try:
        return key, sealing.unseal(key, wrapped[SALT_BYTES:], _IDENTITY)
    except Damaged:
        return None


@lru_cache(maxsize=8)
def _derive_key(passphrase: bytes, salt: bytes) -> bytes:
    """The file is read for every use of a key, so the slow step is done once."""
    return sealing.key_from_passphrase(passphrase, salt)
