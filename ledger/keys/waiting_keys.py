"""The short-lived keys that seal the spans of live traces while they wait. histories/waiting_traces.py uses them.

They are numbered from 1, and one is in force at a time. A mark says how many have been retired. The key in force is
made only when something is to be sealed, so a ledger that takes no traces never has one.
"""

from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.ledger.keys.keystore import KeyId, KeyStore
from sourcekeep.ledger.keys.sealing import new_key

KIND = "waiting"
RETIRED_MARK = "waiting_keys_retired"


def key_id(number: int) -> KeyId:
    """Return a key's name in the key store. No segment has a negative id."""
    return KeyId(-number, KIND)


def in_force(store: KeyStore) -> tuple[int, bytes]:
    """Return the number of the key in force, and the key. The caller must hold the writers' lock."""
    number = store.mark(RETIRED_MARK) + 1
    key = get(store, number)
    if key is None:
        key = new_key()
        store.put({key_id(number): key})
    return number, key


def get(store: KeyStore, number: int) -> bytes | None:
    """Return a key, or None if there is none. Raise KeyMissing if it is the root key that is missing."""
    key = store.get([key_id(number)]).get(key_id(number))
    if key is None:
        Keyring.load(store)
    return key


def exists(store: KeyStore, number: int) -> bool:
    """Return whether a key was made, and has not been destroyed."""
    wanted = key_id(number)
    return number > 0 and store.ids([wanted.segment]).get(wanted, False)
