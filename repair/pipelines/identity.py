"""Say what decides a pipeline's output: its source, its config, and the versions of the packages that it imports.

Its own interpreter lists those, without running the pipeline. Every verdict needs the answer, so the list is kept for
as long as none of the files and folders in it has changed.
"""

import re
import subprocess
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TypedDict

import orjson

from sourcekeep.errors import NotFound
from sourcekeep.repair.pipelines.specs import GUEST_FOLDER, PipelineSpec

_TIMEOUT_SECONDS = 30
_DIGEST_DIGITS = 16
_NAMED_CLASS = re.compile(rb"([A-Za-z_][\w.]*):[A-Za-z_]")  # as a config gives one: module:Class

_Stamp = tuple[int, int, int] | None  # a file's inode, time of change and size; None if it is not there


class Identity(TypedDict):
    """All of a pipeline that is part of a recipe. It has no path, so it is the same on every worker."""

    entry: str
    check: str | None
    source: str  # a hash of the user's own modules
    config: str | None  # a hash
    packages: list[str]  # each with its version


@dataclass(frozen=True)
class _Known:
    identity: Identity
    stamps: dict[str, _Stamp]  # by path


_known: dict[PipelineSpec, _Known] = {}


def identify(spec: PipelineSpec) -> Identity:
    """Return the pipeline's identity. Raise NotFound if its interpreter, its module or its config is missing."""
    known = _known.get(spec)
    if known is None or any(_stamp(path) != stamp for path, stamp in known.stamps.items()):
        known = _known[spec] = _look(spec)
    return known.identity


def _look(spec: PipelineSpec) -> _Known:
    described = _describe(spec)
    if described["missing"]:
        raise NotFound(f"The pipeline '{spec.name}' has no module {described['missing'][0]}.", spec.advice)

    files: dict[str, str] = described["files"]
    watched = {spec.python, *files.values(), *described["folders"]}
    watched |= {str(Path(file).parent) for file in files.values()}  # A new file there may answer an import.
    if spec.config:
        watched.add(str(spec.config))
    stamps = {path: _stamp(path) for path in watched}

    source = [(module, _digest(spec, Path(file))) for module, file in sorted(files.items())]
    identity = Identity(
        entry=spec.entry,
        check=spec.check,
        source=sha256(orjson.dumps(source)).hexdigest()[:_DIGEST_DIGITS],
        config=_digest(spec, spec.config) if spec.config else None,
        packages=described["packages"],
    )
    return _Known(identity, stamps)


class _Described(TypedDict):
    files: dict[str, str]  # by module
    packages: list[str]
    missing: list[str]
    folders: list[str]  # in which packages are installed


def _describe(spec: PipelineSpec) -> _Described:
    functions = [spec.check] if spec.built_in else [spec.entry, spec.check]
    asked = {
        "folder": spec.folder,
        "built_in": spec.built_in,
        "modules": [function.partition(":")[0] for function in functions if function],
        "maybe_modules": _named_in_config(spec),
    }
    command = [spec.python, "-B", str(GUEST_FOLDER / "describe.py"), orjson.dumps(asked, default=str).decode()]

    try:
        finished = subprocess.run(
            command,
            env=spec.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
        described: _Described = orjson.loads(finished.stdout.splitlines()[-1])
    except (OSError, subprocess.SubprocessError, ValueError, IndexError):
        message = f"The pipeline '{spec.name}' needs Python 3.10 or later, and {spec.python} did not run as that."
        raise NotFound(message, spec.advice) from None
    return described


def _named_in_config(spec: PipelineSpec) -> list[str]:
    """Return the modules whose classes a config may name. Any that is no module is passed over later."""
    if spec.config is None:
        return []
    return sorted({name.decode() for name in _NAMED_CLASS.findall(_read(spec, spec.config))})


def _digest(spec: PipelineSpec, path: Path) -> str:
    return sha256(_read(spec, path)).hexdigest()[:_DIGEST_DIGITS]


def _read(spec: PipelineSpec, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise NotFound(f"The pipeline '{spec.name}' cannot read {path} ({error.strerror}).", spec.advice) from None


def _stamp(path: str) -> _Stamp:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
