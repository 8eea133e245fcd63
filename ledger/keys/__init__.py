"""Encryption, and the key stores that can really forget a key. Start with keystore.py.

The root key wraps every stored key: one for names (keyring.py), two for records and signing that each rotation renews
(key_sets.py), and two for each segment. A segment's source key yields a key for each of its events (sealing.py). Its
memory key seals what is derived from them. Spans that wait for the rest of their trace have short-lived keys
(waiting_keys.py).

    a key is      in a file (key_file.py)     in Vault (vault_keys.py)
    made by       sealing.new_key             sealing.new_key; the root key, by Vault
    wrapped by    KeyFile.put                 VaultKeys.put
    unwrapped by  KeyFile.get                 VaultKeys.get
    rewrapped by  KeyFile.finish_rotation     VaultKeys.finish_rotation, which also destroys the old root key
    destroyed by  KeyFile.destroy             VaultKeys.destroy

vault.py is the client of Vault. vault_token.py renews its token, and vault_timers.py keeps Vault from deleting keys.
The key file's root key lies in a file of its own (root_key_file.py). There it may in turn be wrapped (wrapping.py), by
a passphrase (root_passphrases.py) or by AWS KMS (kms.py).

Nothing here decides when a key goes. Only deletion/key_destruction.py destroys a segment's.
"""
