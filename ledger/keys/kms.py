"""Wrap root keys by a key in AWS KMS, which needs the permissions kms:Encrypt and kms:Decrypt."""

import time
from typing import Any, NamedTuple

from sourcekeep.errors import BadSetting, StorageFailure
from sourcekeep.ledger.base import aws
from sourcekeep.ledger.keys.wrapping import IF_LOST, RootLocked

_ENCRYPTION_CONTEXT = {"sourcekeep": "root key"}
_PATIENCE_SECONDS = 5
_REMEMBER_SECONDS = 300  # A server that is asked for no verdict follows a disabled key within this time.


class Wrapped(NamedTuple):
    """What KMS has encrypted."""

    key: str  # the ARN, which stays true if an alias is moved, and names the region
    ciphertext: bytes


class _Answer(NamedTuple):
    wrapped: Wrapped
    plain: bytes
    at: float  # by the monotonic clock


class Kms:
    """Asks KMS, and remembers its last answer for a while. If KMS cannot be reached, that is a StorageFailure."""

    def __init__(self) -> None:
        self._clients: dict[str | None, Any] = {}  # by region
        self._last: _Answer | None = None

    def wrap(self, key: str, plain: bytes) -> Wrapped:
        """Encrypt root keys, and see that they come back, since a role may be allowed only the one."""
        try:
            reply = self._request("encrypt", key, Plaintext=plain)
            wrapped = Wrapped(reply["KeyId"], reply["CiphertextBlob"])
            self._decrypt(wrapped)
        except _Refused as refused:
            advice = refused.problem.advice or "name an enabled symmetric key, with kms:Encrypt and kms:Decrypt allowed"
            message = f"The AWS KMS key {key} cannot wrap the root key: {refused.problem.cause}."
            raise BadSetting(message, advice) from None
        return wrapped

    def unwrap(self, wrapped: Wrapped) -> bytes:
        """Return what was wrapped. Raise RootLocked if KMS will not decrypt it."""
        last = self._last
        if last and last.wrapped == wrapped and time.monotonic() - last.at < _REMEMBER_SECONDS:
            return last.plain
        try:
            return self._decrypt(wrapped)
        except _Refused as refused:
            advice = refused.problem.advice or f"enable the key, and allow kms:Decrypt; {IF_LOST}"
            message = f"The AWS KMS key {wrapped.key} does not open the root key: {refused.problem.cause}."
            raise RootLocked(message, advice) from None

    def forget(self) -> None:
        """Make the next use ask KMS again."""
        self._last = None

    def _decrypt(self, wrapped: Wrapped) -> bytes:
        plain: bytes = self._request("decrypt", wrapped.key, CiphertextBlob=wrapped.ciphertext)["Plaintext"]
        self._last = _Answer(wrapped, plain, time.monotonic())
        return plain

    def _request(self, operation: str, key: str, **parameters: bytes) -> Any:
        try:
            send = getattr(self._client(_region_of(key)), operation)
            return send(KeyId=key, EncryptionContext=_ENCRYPTION_CONTEXT, **parameters)
        except Exception as error:
            problem = aws.problem(error)
            if problem is None:
                raise
            if problem.is_outage:
                message = f"The root key needs the AWS KMS key {key}, but {problem.cause}."
                raise StorageFailure(message, problem.advice) from error
            raise _Refused(problem) from error

    def _client(self, region: str | None) -> Any:
        if region not in self._clients:
            self._clients[region] = aws.client("kms", patience=_PATIENCE_SECONDS, region=region)
        return self._clients[region]


class _Refused(Exception):
    def __init__(self, problem: aws.Problem):
        self.problem = problem


def _region_of(key: str) -> str | None:
    """Return the region in arn:PARTITION:kms:REGION:ACCOUNT:key/ID. An id or an alias is in the default region."""
    match key.split(":"):
        case ["arn", _, "kms", region, *_]:
            return region
    return None
