"""One ledger's part of a Vault: documents in a KV version 2 mount, and a root key in a transit mount.

Every failure of Vault, and every answer that may not be Vault's own, becomes a StorageFailure.

Vault's setting `delete_version_after`, of the mount or of one document, puts a *timer* on each version that is written
while it is set. The version is deleted when its timer runs out, even if it is the latest. So nothing is written under
that setting. vault_timers.py removes the timers that documents have already.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

from sourcekeep.errors import BadSetting, MissingExtra, StorageFailure
from sourcekeep.ledger.base import leases
from sourcekeep.ledger.keys import vault_token
from sourcekeep.names import LOOPBACK

Document = dict[str, Any]  # a JSON object that is sent to Vault or comes from it
Value = TypeVar("Value")
Result = TypeVar("Result")

_TIMEOUT_SECONDS = 15
_THREADS = 8
_FEWEST_FOR_THREADS = 2
_ATTEMPTS = 20
_REPLICA_LAG_SECONDS = 0.01  # all of one retry's pauses together stay under leases.GRACE_SECONDS
_RECHECK_SECONDS = 1.0  # how often the settings of a document that changes all the time are read
_MOST_REMEMBERED = 256
_NO_TIMER = "0s"
_TIMERS_DISABLED = "-1s"  # a mount with this ignores its documents' settings


@dataclass(frozen=True)
class VaultPlace:
    """The [vault] settings: how Vault is reached, and the names of the two mounts."""

    url: str
    token_env: str = "VAULT_TOKEN"
    kv: str = "secret"
    transit: str = "transit"
    namespace: str | None = None  # None leaves it to VAULT_NAMESPACE, and "" is the root namespace
    ca_file: Path | None = None  # None leaves it to VAULT_CACERT, or else to the public authorities


class Versioned(NamedTuple):
    """A document as it was read."""

    document: Document
    version: int  # 0 if the document was never written
    has_timer: bool = False


class Deleted(StorageFailure):
    """The latest version of a document was deleted. What it holds can still be had, with the command `undelete`."""

    def __init__(self, vault_name: str, undelete: str):
        super().__init__(
            f"A document was deleted in {vault_name}, by hand or by delete_version_after. It can be undeleted.",
            f"unset any delete_version_after, then: {undelete}; sourcekeep doctor",
        )
        self.undelete = undelete


class _Forbidden(StorageFailure):
    """The token has expired, is of another namespace, or lacks a capability. Vault does not always say which."""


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
        if place.ca_file and not place.ca_file.is_file():
            raise BadSetting(f"The file {place.ca_file} does not exist.", "correct vault.ca_file in sourcekeep.toml")
        self._namespace = _namespace_of(place)
        self.name = f"Vault at {place.url}"
        if self._namespace:
            self.name += f" (namespace {self._namespace})"
        self._place = place
        self._ledger_id = ledger_id
        self._errors = hvac.exceptions
        self._found_lasting_at: dict[str, float] = {}  # by path, when a document was last found to get no timer

        self._client = hvac.Client(
            place.url,
            token,
            namespace=self._namespace,
            verify=place.ca_file and str(place.ca_file),
            timeout=_TIMEOUT_SECONDS,
        )
        # A Vault on this machine is never reached through a proxy that the environment names.
        self._client.session.trust_env = urlsplit(place.url).hostname not in LOOPBACK
        self._renewal = vault_token.keep_renewed(self._client)

    def token(self) -> vault_token.Token | None:
        """Return how long the token that is in use will last, or None if it may not look itself up."""
        with suppress(_Forbidden), self._translating_errors():
            return vault_token.look_up(self._client)
        return None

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
            return Versioned(document, version, has_timer=bool(answer["metadata"]["deletion_time"]))
        if answer["metadata"]["destroyed"]:
            return Versioned({}, version)
        undelete = self._document_command("undelete", f"-versions={version}", path)
        raise Deleted(self.name, undelete)

    def names(self, folder: str) -> list[str]:
        """Return the names in a folder. Those of subfolders end with a slash."""
        listing = self._get(self._kv_path("metadata", folder), list=True)
        return list(listing.get("keys", ()))

    def update(
        self,
        path: str,
        change: Callable[[Document], Document],
        just_read: Versioned | None = None,
        *,
        busy: bool = False,
    ) -> int:
        """Replace a document by `change` of it, and return the version that has the change and no timer.

        Nothing that another writer changed meanwhile is overwritten: `change` is then called again. A caller that has
        `just_read` the document saves a second reading, unless it has changed since. The settings of a `busy` document
        are read only once a second, so its caller must repeat a write that fails.
        """
        if just_read is not None:
            with suppress(_Unsettled):
                return self._check_and_set(path, change(dict(just_read.document)), just_read.version, busy)
        return _retry(lambda: self._read_and_change(path, change, busy))

    def destroy_versions_before(self, path: str, version: int) -> None:
        """Destroy all of a document's versions before `version`, and read back that they are gone.

        Vault destroys only the versions that are named. A read may be stale, so it cannot be trusted to say which
        the last is. Pass the version that `update` returned.
        """
        _retry(lambda: self._destroy_remaining_versions(path, version), pause_step=_REPLICA_LAG_SECONDS)

    def _read_and_change(self, path: str, change: Callable[[Document], Document], busy: bool) -> int:
        old = self.read_versioned(path)
        new = change(dict(old.document))
        if new == old.document and not old.has_timer:
            return old.version
        return self._check_and_set(path, new, old.version, busy)

    def _check_and_set(self, path: str, new: Document, version: int, busy: bool) -> int:
        """Write a document if `version` is still its latest, and return the new version."""
        if not (busy and self._was_just_found_lasting(path)):
            self.require_lasting(path)
        leases.require_held()  # if the lock is lost after this, the next holder's change fails the check-and-set
        request = {"data": new, "options": {"cas": version}}
        with self._translating_errors():
            try:
                reply = self._client.write_data(self._kv_path("data", path), data=request)
            except self._errors.InvalidRequest as error:
                if "check-and-set" not in str(error):
                    raise
                raise _Unsettled(f"{self.name} is changing faster than it can be written to.", "try again") from None

        written = _data_of(reply)
        if "version" not in written:
            raise self._unexpected_answer()
        if written.get("deletion_time"):  # The setting is a moment old, or is the mount's and may not be read.
            self._found_lasting_at.clear()
            raise StorageFailure(
                f"{self.name} will delete a live document at {written['deletion_time']}, by delete_version_after.",
                f"before then, unset it on the mount {self._place.kv}/ or on {self._own_path(path)}; sourcekeep doctor",
            )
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

    # Timers

    def require_lasting(self, path: str) -> None:
        """Raise if Vault's settings would put a timer on a document's next version."""
        mount_timer = self.mount_timer()
        if mount_timer == _TIMERS_DISABLED:
            return
        if mount_timer not in (None, _NO_TIMER):
            kv = self._place.kv
            unset = self._command("write", f"{kv}/config delete_version_after=0s")
            raise self._timer_refused(f"the mount {kv}/", mount_timer, f"{unset}; or use a mount without it")

        metadata = self._get(self._kv_path("metadata", path))
        own_timer = metadata.get("delete_version_after", _NO_TIMER)
        if own_timer != _NO_TIMER:
            unset = self._document_command("metadata put", "-delete-version-after=0s", path)
            raise self._timer_refused(self._own_path(path), own_timer, unset)

        if len(self._found_lasting_at) >= _MOST_REMEMBERED:
            self._found_lasting_at.clear()
        self._found_lasting_at[path] = time.monotonic()

    def mount_timer(self) -> str | None:
        """Return the mount's `delete_version_after`, such as "0s". Return None if the token may not read it."""
        try:
            settings = self._get(f"{self._place.kv}/config")
        except _Forbidden:
            return None
        if "delete_version_after" not in settings:
            raise StorageFailure(
                f"{self._place.kv}/ in {self.name} is not a KV version 2 mount.", "name one as kv, under [vault]"
            )
        return str(settings["delete_version_after"])

    def _was_just_found_lasting(self, path: str) -> bool:
        found_at = self._found_lasting_at.get(path)
        return found_at is not None and time.monotonic() - found_at < _RECHECK_SECONDS

    def _timer_refused(self, where: str, timer: str, unset: str) -> StorageFailure:
        return StorageFailure(
            f"{self.name} has delete_version_after={timer} on {where}, which would delete live keys or the journal."
            " Nothing is written there until it is unset.",
            unset,
        )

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
        return f"{self._place.kv}/{operation}/{self._own_path(path)}"

    def _own_path(self, path: str) -> str:
        return f"sourcekeep/{self._ledger_id}/{path}"

    def _transit_path(self, operation: str, action: str = "") -> str:
        return f"{self._place.transit}/{operation}/sourcekeep-{self._ledger_id}/{action}".rstrip("/")

    # Errors

    def _command(self, verb: str, arguments: str) -> str:
        """Return a command of Vault's own program, for its administrator to run."""
        if self._namespace:
            return f"vault {verb} -namespace={self._namespace} {arguments}"
        return f"vault {verb} {arguments}"

    def _document_command(self, verb: str, option: str, path: str) -> str:
        return self._command(f"kv {verb}", f"-mount={self._place.kv} {option} {self._own_path(path)}")

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except (self._errors.VaultError, OSError) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> StorageFailure:
        from requests.exceptions import SSLError

        place = self._place
        if isinstance(error, SSLError):
            return StorageFailure(
                f"No trusted TLS connection could be made to {self.name}.",
                "name the authority that signed its certificate as vault.ca_file, and check the host in vault.url",
            )
        if isinstance(error, self._errors.VaultDown):
            return StorageFailure(f"{self.name} is sealed or down.", "unseal it")
        if isinstance(error, self._errors.Forbidden):
            return _Forbidden(
                f"{self.name} refused the token.",
                f"if it has expired, put a new one in {place.token_env}; or check its policy, and vault.namespace",
            )
        if isinstance(error, self._errors.InvalidPath):
            return StorageFailure(
                f"{self.name} lacks a mount, or was not reached.",
                f"enable kv-v2 at {place.kv}/ and transit at {place.transit}/, or name others under [vault];"
                " check vault.namespace, and any proxy before it",
            )
        return StorageFailure(f"{self.name} failed ({type(error).__name__}).", "check that it is running")

    def _unexpected_answer(self) -> StorageFailure:
        return StorageFailure(f"{self.name} gave an unexpected answer.", "check it and any proxy before it")


def _namespace_of(place: VaultPlace) -> str | None:
    """Return the namespace that the settings name, or else the environment. None is the root namespace."""
    namespace = place.namespace
    if namespace is None:
        namespace = os.environ.get("VAULT_NAMESPACE", "")
    return namespace.strip().strip("/") or None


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
