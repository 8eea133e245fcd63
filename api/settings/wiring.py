"""Put the parts together from the settings: a Place says where a ledger is, and a Service is that ledger, open."""

import logging
import os
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from sourcekeep.api.settings import settings as settings_file
from sourcekeep.api.settings.schema import PolicyTable, Settings
from sourcekeep.errors import BadSetting, IntegrityFailure, KeyMissing, OutOfStep, SourcekeepError, StorageFailure
from sourcekeep.ledger.access import proofs
from sourcekeep.ledger.admin import root_wrapping, upgrading
from sourcekeep.ledger.admin.creation import create_ledger
from sourcekeep.ledger.base import files, storage
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.base.times import Clock
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.core.sinks import Reach
from sourcekeep.ledger.deletion import purging, shredding
from sourcekeep.ledger.keys.root_passphrases import RootPassphrases
from sourcekeep.ledger.keys.vault import VaultPlace
from sourcekeep.ledger.keys.wrapping import PLAIN, Wrapping
from sourcekeep.policy.address_space import require_room_for_regopy
from sourcekeep.policy.bundle import Bundle
from sourcekeep.policy.engines import EmbeddedEngine, Engine, ServerEngine
from sourcekeep.repair.models.specs import BUILT_IN
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.results import Limits

log = logging.getLogger("sourcekeep")


@dataclass(frozen=True)
class Place:
    """Where a ledger lives, and the clock that it goes by."""

    home: Path
    keys: Path
    clock: Clock = Clock()  # noqa: RUF009
    policy: PolicyTable | None = None  # A scratch ledger takes its engine from the user's table, and not its own.
    root_passphrases: RootPassphrases = field(default_factory=RootPassphrases.from_environment, compare=False)

    @classmethod
    def from_environment(cls) -> Self:
        """Return the place that SOURCEKEEP_HOME and SOURCEKEEP_KEYS name, or the user's default one."""
        return cls(settings_file.home_folder(), settings_file.keys_folder())

    @property
    def settings_path(self) -> Path:
        """Where sourcekeep.toml is, or would be."""
        return self.home / settings_file.FILE_NAME

    def path(self, configured: Path) -> Path:
        """Resolve a path from the settings. A relative one starts at the home."""
        return self.home / configured.expanduser()

    def path_or_url(self, configured: str) -> PathOrUrl:
        """Resolve a name from the settings that may also be an s3:// URL."""
        named = storage.parse(configured)
        return self.path(named) if isinstance(named, Path) else named

    def config(self, settings: Settings | None = None) -> Config:
        """Return what opens the ledger here, under these settings or else those of the file."""
        settings = settings or settings_file.load(self.home)
        mirror = settings.journal.mirror
        key_backup = settings.keys.backup_file
        sinks = {name: spec.within(self.home).sink(name) for name, spec in settings.sinks.items()}
        vault = None
        if settings.vault:
            vault = VaultPlace(**settings.vault.model_dump())

        return Config(
            home=self.home,
            keys=self.keys,
            classes=settings.classes(),
            start_engine=_policy_engine(self.policy or settings.policy),
            journal_mirror=mirror and self.path(mirror),
            clock_tolerance=settings.sweep.clock_tolerance,
            max_event_bytes=settings.limits.max_event_bytes,
            request_due=settings.erasure_requests.due_within,
            clock=self.clock,
            sinks=sinks,
            database_url=settings.database.address(),
            vault=vault,
            key_backup=self.path_or_url(key_backup) if key_backup else None,
            passphrase=settings_file.passphrase(),
            root_passphrases=self.root_passphrases,
        )


class Service:
    """An open ledger with its settings. Opening it finishes any upgrade or deletion that was interrupted."""

    def __init__(self, place: Place):
        self.place = place
        self._settings_path = place.settings_path
        self._stamp_when_read = _stamp(self._settings_path)
        self.settings = settings_file.load(place.home)
        self.ledger = Ledger(place.config(self.settings))
        self.ledger.read_adopted = self._read_adopted
        try:
            with suppress(KeyMissing, OutOfStep):  # The upgrade waits until they are mended.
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
        """What repair/ works with: the ledger, and the models, limits and outside places of today's settings."""
        settings = self.settings
        defaults = settings.defaults
        home = self.place.home
        return Runtime(
            ledger=self.ledger,
            models=BUILT_IN | settings.models,
            limits=Limits(max_tokens=defaults.max_tokens, max_usd=defaults.max_usd, max_seconds=defaults.max_seconds),
            caps=settings.budget.caps(),
            writer=defaults.writer,
            embedder=defaults.embedder,
            hybrid_search=defaults.hybrid_search,
            sinks={name: spec.within(home) for name, spec in settings.sinks.items()},
            adoptable={name: location.within(home) for name, location in settings.adoptable.items()},
            pipelines={name: spec.within(home, name) for name, spec in settings.pipelines.items()},
        )

    def _read_adopted(self, tenant: str, store_id: str, reach: Reach | None) -> None:
        from sourcekeep.repair.adoption import adoptions  # only now, to keep start-up fast

        adoptions.read_awaited(self.runtime, tenant, store_id, reach)

    def require_fit_to_run(self) -> None:
        """Raise what must keep a server or a worker from starting: wrong keys or journal, or no room for its engine."""
        with self.ledger.read():
            pass
        if not self.settings.policy.opa_url:
            require_room_for_regopy()

    def follow_settings(self) -> None:
        """Take up changed classes, models and limits, as a server must. A file that is not valid changes nothing."""
        stamp = _stamp(self._settings_path)
        if stamp == self._stamp_when_read:
            return
        self._stamp_when_read = stamp
        try:
            self.settings = settings_file.load(self.place.home)
        except SourcekeepError as error:
            log.warning("%s The earlier settings stay in force.", error.message)
            return
        try:
            self.ledger.reconfigure(self.place.config(self.settings))
        except StorageFailure:
            self._stamp_when_read = None  # so that the next call tries again
            raise

    def close(self) -> None:
        """Release the ledger's connections and files."""
        self.ledger.close()


@dataclass(frozen=True)
class Initialised:
    """A ledger that is ready for use, and where its parts are."""

    created: bool  # False if it was there already
    ledger: str  # its id
    home: str
    keys: str
    root_key: str  # how it is held, in words
    settings: str
    verifier_key: str


def initialise(place: Place, wrapping: Wrapping = PLAIN) -> Initialised:
    """Make a ledger, its keys and its settings file. Whichever of them exists is left as it is."""
    if place.home.resolve() == place.keys.resolve():
        message = "SOURCEKEEP_HOME and SOURCEKEEP_KEYS are one folder, so backups would hold the keys."
        raise BadSetting(message, "give each its own")
    created = create_ledger(place.config(), wrapping)
    if not place.settings_path.exists():
        files.write_private(place.settings_path, settings_file.template())

    with closing(Service(place)) as service:
        ledger = service.ledger
        root_wrapping.require_held_by(ledger, wrapping)
        return Initialised(
            created=created,
            ledger=ledger.id,
            home=str(place.home),
            keys=ledger.keystore.place,
            root_key=root_wrapping.describe(ledger.keystore),
            settings=str(place.settings_path),
            verifier_key=str(proofs.verifiers(ledger)[0]),
        )


def _policy_engine(policy: PolicyTable) -> Callable[[Bundle], Engine]:
    if not policy.opa_url:
        return EmbeddedEngine
    token = None
    if policy.opa_token_env:
        token = os.environ.get(policy.opa_token_env)
    return partial(ServerEngine, url=policy.opa_url, token=token, ca_file=policy.opa_ca_file)


def _stamp(path: Path) -> tuple[int, int] | None:
    """Return something that changes whenever the file does, or None if there is no file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size
