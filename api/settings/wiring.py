"""Put the parts together from the settings."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sourcekeep.api.settings import settings as settings_file
from sourcekeep.api.settings.settings import Settings
from sourcekeep.errors import BadSetting, IntegrityFailure, KeyMissing, OutOfStep, SourcekeepError, StorageFailure
from sourcekeep.ledger.admin import upgrading
from sourcekeep.ledger.admin.creation import create_ledger
from sourcekeep.ledger.base import files
from sourcekeep.ledger.base.times import Clock
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.deletion import purging, shredding
from sourcekeep.ledger.keys.vault import VaultPlace
from sourcekeep.policy.engines import EmbeddedEngine, ServerEngine
from sourcekeep.repair.models.specs import BUILT_IN
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.results import Limits

log = logging.getLogger("sourcekeep")


@dataclass(frozen=True)
class Place:
    """Where a ledger lives."""

    home: Path
    keys: Path
    clock: Clock = Clock()  # noqa: RUF009

    @classmethod
    def from_environment(cls) -> "Place":
        return cls(settings_file.home_folder(), settings_file.keys_folder())

    def path(self, configured: Path) -> Path:
        return self.home / configured.expanduser()

    def config(self, settings: Settings | None = None) -> Config:
        settings = settings or settings_file.load(self.home)
        policy, mirror = settings.policy, settings.journal.mirror
        key_backup = settings.keys.backup_file
        token = os.environ.get(policy.opa_token_env) if policy.opa_token_env else None
        return Config(
            self.home,
            self.keys,
            settings.classes(),
            partial(ServerEngine, url=policy.opa_url, token=token) if policy.opa_url else EmbeddedEngine,
            mirror and self.path(mirror),
            settings.sweep.clock_tolerance,
            settings.limits.max_event_bytes,
            self.clock,
            {name: spec.within(self.home).sink(name) for name, spec in settings.sinks.items()},
            settings.database.address(),
            VaultPlace(**settings.vault.model_dump()) if settings.vault else None,
            key_backup and self.path(key_backup),
            settings_file.passphrase(),
        )


@dataclass(frozen=True)
class Initialised:
    created: bool
    ledger: str
    home: str
    keys: str
    settings: str
    verifier_key: str


class Service:
    """An open ledger with its settings. Opening it finishes any deletion that was interrupted."""

    def __init__(self, place: Place):
        self.place, self._settings_file = place, place.home / settings_file.FILE_NAME
        self._read_at = self._modified()
        self.settings = settings_file.load(place.home)
        self.ledger = Ledger(place.config(self.settings))
        try:
            with suppress(KeyMissing, OutOfStep):  # it waits until they are mended
                upgrading.finish(self.ledger)
        except BaseException:
            self.close()
            raise
        # Whatever needs the keys, the journal or the disk will report their state, each in its own way.
        with suppress(KeyMissing, IntegrityFailure, StorageFailure):
            shredding.finish_deletions(self.ledger)
            purging.catch_up(self.ledger)

    @property
    def runtime(self) -> Runtime:
        defaults = self.settings.defaults
        limits = Limits(defaults.max_tokens, defaults.max_usd, defaults.max_seconds)
        return Runtime(
            self.ledger,
            BUILT_IN | self.settings.models,
            limits,
            defaults.writer,
            defaults.embedder,
            {name: spec.within(self.place.home) for name, spec in self.settings.sinks.items()},
            {name: spec.within(self.place.home) for name, spec in self.settings.adoptable.items()},
        )

    def follow_settings(self) -> None:
        """For a server: take up changed classes, models and limits. A file that is not valid changes nothing."""
        if (modified := self._modified()) != self._read_at:
            self._read_at = modified
            try:
                self.settings = settings_file.load(self.place.home)
            except SourcekeepError as error:
                log.warning("%s The earlier settings stay in force.", error.message)
                return
            try:
                self.ledger.reconfigure(self.place.config(self.settings))
            except StorageFailure:
                self._read_at = None  # so that the next call tries again
                raise

    def close(self) -> None:
        self.ledger.close()

    def _modified(self) -> tuple[int, int] | None:
        with suppress(OSError):
            status = self._settings_file.stat()
            return status.st_mtime_ns, status.st_size
        return None


def initialise(place: Place) -> Initialised:
    if place.home.resolve() == place.keys.resolve():
        raise BadSetting(
            "SOURCEKEEP_HOME and SOURCEKEEP_KEYS are one folder, so backups would hold the keys.", "give each its own"
        )
    created = create_ledger(place.config())
    path = place.home / settings_file.FILE_NAME
    if not path.exists():
        files.write_private(path, settings_file.template())
    service = Service(place)
    try:
        ledger = service.ledger
        return Initialised(
            created, ledger.id, str(place.home), ledger.keystore.place, str(path), str(ledger.signer.verifier)
        )
    finally:
        service.close()
