"""One ledger's part of a Vault: documents in a KV version 2 mount, and a root key in a transit mount.

Every failure of Vault, and every answer that may not be Vault's own, becomes a StorageFailure.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from sourcekeep.errors import BadSetting, MissingExtra, StorageFailure
from sourcekeep.ledger.base import leases
from sourcekeep.names import LOOPBACK

Document = dict[str, Any]  # a JSON object that is sent to Vault or comes from it
Value = TypeVar("Value")
Result = TypeVar("Result")

_TIMEOUT_SECONDS = 15
_THREADS = 8
_FEWEST_FOR_THREADS = 2
_ATTEMPTS = 20
_REPLICA_LAG_SECONDS = 0.01  # all of one retry's pauses together stay under leases.GRACE_SECONDS


@dataclass(frozen=True)
class VaultPlace:
    """The [vault] settings: the address, the variable that holds the token, and the names of the two mounts."""

    url: str
    token_env: str = "VAULT_TOKEN"
    kv: str = "secret"
    transit: str = "transit"


class Versioned(NamedTuple):
    """A document as it was read."""

    document: Document
    version: int  # 0 if the document was never written


class _Unsettled(StorageFailure):
    """Vault is working, but this attempt did not settle the matter. The caller sees it only after the last one."""


class Vault:
    """A client for the documents and the root key of one ledger. Paths are relative to the ledger's own folder."""

    def __init__(self, place: VaultPlace, ledger_id: str):
        try:
            import hvac
        except ImportError:
            raise MissingExtra("Vault", "vault") from None
        token = os.environ.get(place.token_env, "").strip()
        if not token:
            raise BadSetting("There is no token for Vault.", f"set the variable {place.token_env}")
        self.name = f"Vault at {place.url}"
        self._place = place
        self._ledger_id = ledger_id
        self._errors = hvac.exceptions
        self._client = hvac.Client(place.url, token, timeout=_TIMEOUT_SECONDS)
        # A Vault on this machine is never reached through a proxy that the environment names.
        self._client.session.trust_env = urlsplit(place.url).hostname not in LOOPBACK

    # Documents

    def read(self, path: str) -> Document:
        """Return the latest version of a document, or an empty one if there is none."""
        return self.read_versioned(path).document

    def read_versioned(self, path: str) -> Versioned:
        """Do as `read` does, and give the number of the version too."""
        answer = self._get(self._kv_path("data", path))
        if not answer:
            return Versioned({}, 0)
        document = answer["data"]
        version = answer["metadata"]["version"]
        if document is not None:
            return Versioned(document, version)
        if answer["metadata"]["destroyed"]:
            return Versioned({}, version)
        # It was only deleted, so what it holds can still be had.
        raise StorageFailure(
            f"A document was deleted in {self.name}.",
            f"vault kv undelete -mount={self._place.kv} -versions={version} sourcekeep/{self._ledger_id}/{path}",
        )

    def names(self, folder: str) -> list[str]:
        """Return the names in a folder. Those of subfolders end with a slash."""
        listing = self._get(self._kv_path("metadata", folder), list=True)
        return list(listing.get("keys", ()))

    def update(self, path: str, change: Callable[[Document], Document], just_read: Versioned | None = None) -> int:
        """Replace a document by `change` of it, and return the version that has the change.

        Nothing that another writer changed meanwhile is overwritten: `change` is then called again. A caller that has
        `just_read` the document saves a second reading, unless it has changed since.
        """
        if just_read is not None:
            with suppress(_Unsettled):
                return self._check_and_set(path, change(dict(just_read.document)), just_read.version)
        return _retry(lambda: self._read_and_change(path, change))

    def destroy_versions_before(self, path: str, version: int) -> None:
        """Destroy all of a document's versions before `version`, and read back that they are gone.

        Vault destroys only the versions that are named. A read may be stale, so it cannot be trusted to say which
        the last is. Pass the version that `update` returned.
        """
        _retry(lambda: self._destroy_remaining_versions(path, version), pause_step=_REPLICA_LAG_SECONDS)

    def _read_and_change(self, path: str, change: Callable[[Document], Document]) -> int:
        old, version = self.read_versioned(path)
        new = change(dict(old))
        if new == old:
            return version
        return self._check_and_set(path, new, version)

    def _check_and_set(self, path: str, new: Document, version: int) -> int:
        """Write a document if `version` is still its latest, and return the new version."""
        leases.require_held()  # if the lock is lost after this, the next holder's change fails the check-and-set
        request = {"data": new, "options": {"cas": version}}
        with self._translating_errors():
            try:
                self._client.write_data(self._kv_path("data", path), data=request)
            except self._errors.InvalidRequest as error:
                if "check-and-set" not in str(error):
                    raise
                raise _Unsettled(f"{self.name} is changing faster than it can be written to.", "try again") from None
        return version + 1

    def _destroy_remaining_versions(self, path: str, before: int) -> None:
        """Return only if Vault says that none remains. Otherwise destroy them, and ask for another attempt."""
        metadata = self._get(self._kv_path("metadata", path))  # empty, if a stale read is from before the first version
        versions = metadata.get("versions", {})
        oldest = metadata.get("oldest_version") or 1
        remaining = []
        for version in range(oldest, before):
            state = versions.get(str(version), {})
            if not state.get("destroyed"):
                remaining.append(version)
        if not remaining:
            return
        with self._translating_errors():
            self._client.write_data(self._kv_path("destroy", path), data={"versions": remaining})
        raise _Unsettled(f"{self.name} did not confirm that it destroyed a key's earlier versions.", "check it")

    # The root key

    def root(self) -> Document | None:
        """Return Vault's description of the root key, or None if there is none. The key itself never leaves Vault."""
        return self._get(self._transit_path("keys")) or None

    def transit(self, operation: str, action: str = "", **data: Any) -> None:
        """Change the root key, by a write to the transit mount's `operation/KEY/action`."""
        leases.require_held()
        with self._translating_errors():
            self._client.write_data(self._transit_path(operation, action), data=data)

    def transit_batch(self, operation: str, inputs: list[Document]) -> list[Document]:
        """Encrypt, decrypt or rewrap with the root key, and return an answer for each input, in order.

        An answer lacks its result only if Vault refused that input, or has no root key.
        """
        request = {"batch_input": inputs, "partial_failure_response_code": 200}
        with self._translating_errors():
            try:
                reply = self._client.write_data(self._transit_path(operation), data=request)
            except self._errors.InvalidRequest as error:
                if error.errors == ["encryption key not found"]:
                    return [{} for _ in inputs]
                reply = error.json  # if every input failed, Vault still answers for each
        answers = _data_of(reply).get("batch_results") or []
        if len(answers) != len(inputs):
            raise self._unexpected_answer()
        return answers

    # Requests

    def in_parallel(self, work: Callable[[Value], Result], values: Iterable[Value]) -> list[Result]:
        """Call `work` with each value, and return the results in order. A failure cancels the calls not yet begun."""
        values = list(values)
        if len(values) < _FEWEST_FOR_THREADS:
            return [work(value) for value in values]
        with ThreadPoolExecutor(_THREADS) as pool:
            # Each call runs in the caller's context, which says what locks its writes depend on.
            calls = [pool.submit(copy_context().run, work, value) for value in values]
            try:
                return [call.result() for call in calls]
            finally:
                pool.shutdown(cancel_futures=True)

    def _get(self, path: str, **query: Any) -> Document:
        """Return the data at a path. It is empty only on Vault's own word that nothing is there.

        The status alone is not enough, since a proxy or a missing mount answers 404 too.
        """
        with self._translating_errors():
            try:
                reply = self._client.adapter.get(f"/v1/{path}", params=query)
            except self._errors.InvalidPath as error:
                reply = error.json
                if reply == {"errors": []}:
                    return {}
                if "metadata" not in _data_of(reply):  # which a deleted or destroyed version still has
                    raise
        data = _data_of(reply)
        if not data:
            raise self._unexpected_answer()
        return data

    def _kv_path(self, operation: str, path: str) -> str:
        return f"{self._place.kv}/{operation}/sourcekeep/{self._ledger_id}/{path}"

    def _transit_path(self, operation: str, action: str = "") -> str:
        return f"{self._place.transit}/{operation}/sourcekeep-{self._ledger_id}/{action}".rstrip("/")

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (self._errors.VaultError, OSError) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> StorageFailure:
        place = self._place
        if isinstance(error, self._errors.VaultDown):
            return StorageFailure(f"{self.name} is sealed or down.", "unseal it")
        if isinstance(error, self._errors.Forbidden):
            return StorageFailure(f"{self.name} refused the token.", f"renew {place.token_env}, or check its policy")
        if isinstance(error, self._errors.InvalidPath):
            return StorageFailure(
                f"{self.name} lacks a mount, or was not reached.",
                f"enable kv-v2 at {place.kv}/ and transit at {place.transit}/, or name others under [vault];"
                " check any proxy before it",
            )
        return StorageFailure(f"{self.name} failed ({type(error).__name__}).", "check that it is running")

    def _unexpected_answer(self) -> StorageFailure:
        return StorageFailure(f"{self.name} gave an unexpected answer.", "check it and any proxy before it")


def _retry(attempt: Callable[[], Result], pause_step: float = 0) -> Result:
    """Repeat an attempt while it raises _Unsettled. Each pause is `pause_step` seconds longer than the one before.

    Any other error ends it at once: an outage, for example, or the loss of a lock.
    """
    import tenacity  # here, so that a ledger without Vault starts without it

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_Unsettled),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        wait=tenacity.wait_incrementing(start=0, increment=pause_step),
        reraise=True,
    )
    return retrying(attempt)


def _data_of(reply: object) -> Document:
    """Return the `data` object of a reply, or an empty one if the reply has any other shape."""
    if not isinstance(reply, dict):
        return {}
    data = reply.get("data")
    if not isinstance(data, dict):
        return {}
    return data
