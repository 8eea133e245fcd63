"""One ledger's part of a Vault: documents in a KV version 2 mount, and a root key in a transit mount."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import urlsplit

from sourcekeep.errors import BadSetting, MissingExtra, StorageFailure
from sourcekeep.ledger.base import leases
from sourcekeep.names import LOOPBACK

Document = dict[str, Any]
Value = TypeVar("Value")
Result = TypeVar("Result")
_AT_ONCE = 8
_ATTEMPTS = 20
_PAUSE = 0.01  # seconds, times the attempts so far, for a replica to catch up


@dataclass(frozen=True)
class VaultPlace:
    url: str
    token_env: str = "VAULT_TOKEN"
    kv: str = "secret"
    transit: str = "transit"


class Vault:
    def __init__(self, place: VaultPlace, ledger_id: str):
        try:
            import hvac
        except ImportError:
            raise MissingExtra("Vault", "vault") from None
        if not (token := os.environ.get(place.token_env, "").strip()):
            raise BadSetting("There is no token for Vault.", f"set the variable {place.token_env}")
        self._place, self._ledger, self._errors = place, ledger_id, hvac.exceptions
        self._client = hvac.Client(place.url, token, timeout=15)
        self._client.session.trust_env = urlsplit(place.url).hostname not in LOOPBACK
        self.name = f"Vault at {place.url}"

    def read(self, path: str) -> Document:
        """Empty if there is none."""
        return self._read(path)[0]

    def names(self, folder: str) -> list[str]:
        return list(self._get(self._kv("metadata", folder), list=True).get("keys", ()))

    def update(self, path: str, change: Callable[[Document], Document]) -> int:
        """Check and set, so that no change made meanwhile is overwritten. Gives the version that has this one."""
        for _ in range(_ATTEMPTS):
            old, version = self._read(path)
            if (new := change(dict(old))) == old:
                return version
            leases.require_held()  # if the lock is lost after this, the next holder's change fails the check-and-set
            with self._answering():
                try:
                    self._client.write_data(self._kv("data", path), data={"data": new, "options": {"cas": version}})
                    return version + 1
                except self._errors.InvalidRequest as error:
                    if "check-and-set" not in str(error):
                        raise
        raise StorageFailure(f"{self.name} is changing faster than it can be written to.", "try again")

    def forget_before(self, path: str, version: int) -> None:
        """Destroy a document's versions before one that was written, and read back that they are gone.

        Vault destroys only the versions that are named. A read may be stale, so it never says which the last is.
        """
        for attempt in range(_ATTEMPTS):
            found = self._get(self._kv("metadata", path))  # empty, if a stale read is from before the first version
            described, oldest = found.get("versions", {}), found.get("oldest_version") or 1
            left = [each for each in range(oldest, version) if not described.get(str(each), {}).get("destroyed")]
            if not left:
                return
            with self._answering():
                self._client.write_data(self._kv("destroy", path), data={"versions": left})
            time.sleep(_PAUSE * attempt)
        raise StorageFailure(f"{self.name} did not confirm that it destroyed a key's earlier versions.", "check it")

    def root(self) -> Document | None:
        return self._get(self._transit("keys", "")) or None

    def transit(self, operation: str, action: str = "", **data: Any) -> None:
        leases.require_held()
        with self._answering():
            self._client.write_data(self._transit(operation, action), data=data)

    def transit_batch(self, operation: str, inputs: list[Document]) -> list[Document]:
        """An answer for each input. One lacks its result only if Vault refused that input, or has no root key."""
        data = {"batch_input": inputs, "partial_failure_response_code": 200}
        with self._answering():
            try:
                reply = self._client.write_data(self._transit(operation, ""), data=data)
            except self._errors.InvalidRequest as error:
                if error.errors == ["encryption key not found"]:
                    return [{} for _ in inputs]
                reply = error.json  # if every one failed, it says so of each
        if len(answers := _data(reply).get("batch_results") or []) != len(inputs):
            raise self._unexpected()
        return answers

    def each(self, work: Callable[[Value], Result], values: Iterable[Value]) -> list[Result]:
        if len(listed := list(values)) < 4:
            return list(map(work, listed))
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            # Each call runs in the caller's context, which says what locks its writes depend on.
            calls = [pool.submit(copy_context().run, work, value) for value in listed]
            try:
                return [call.result() for call in calls]
            finally:
                pool.shutdown(cancel_futures=True)

    def _read(self, path: str) -> tuple[Document, int]:
        if not (found := self._get(self._kv("data", path))):
            return {}, 0
        if found["data"] is None and not found["metadata"]["destroyed"]:  # what it holds can still be had
            step = f"vault kv undelete -mount={self._place.kv} -versions={found['metadata']['version']}"
            raise StorageFailure(f"A document was deleted in {self.name}.", f"{step} sourcekeep/{self._ledger}/{path}")
        return found["data"] or {}, found["metadata"]["version"]

    def _get(self, path: str, **query: Any) -> Document:
        """Empty only on Vault's own word that nothing is there. A proxy or a missing mount answers 404 too."""
        with self._answering():
            try:
                reply = self._client.adapter.get(f"/v1/{path}", params=query)
            except self._errors.InvalidPath as error:
                if error.json == {"errors": []}:
                    return {}
                if "metadata" not in _data(reply := error.json):  # which a deleted or destroyed version still has
                    raise
        if not (found := _data(reply)):
            raise self._unexpected()
        return found

    def _unexpected(self) -> StorageFailure:
        return StorageFailure(f"{self.name} gave an unexpected answer.", "check it and any proxy before it")

    def _kv(self, operation: str, path: str) -> str:
        return f"{self._place.kv}/{operation}/sourcekeep/{self._ledger}/{path}"

    def _transit(self, operation: str, action: str) -> str:
        return f"{self._place.transit}/{operation}/sourcekeep-{self._ledger}/{action}".rstrip("/")

    @contextmanager
    def _answering(self) -> Iterator[None]:
        errors, place = self._errors, self._place
        try:
            yield
        except (errors.VaultError, OSError) as error:
            problem, step = {
                errors.VaultDown: ("is sealed or down", "unseal it"),
                errors.Forbidden: ("refused the token", f"renew {place.token_env}, or check its policy"),
                errors.InvalidPath: (
                    "lacks a mount, or was not reached",
                    f"enable kv-v2 at {place.kv}/ and transit at {place.transit}/, or name others under [vault];"
                    " check any proxy before it",
                ),
            }.get(type(error), (f"failed ({type(error).__name__})", "check that it is running"))
            raise StorageFailure(f"{self.name} {problem}.", step) from error


def _data(reply: object) -> Document:
    data = reply.get("data") if isinstance(reply, dict) else None
    return data if isinstance(data, dict) else {}
