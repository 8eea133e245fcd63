"""Join the built-in Rego and a user's files into one module, named for its hash.

One module loads atomically, and the hash in its package name lets ledgers with different
policies share an OPA server. The hash on a receipt is then that of the text that decided.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from sourcekeep.errors import BadSetting

ENTRY_POINTS = ("access", "terms", "deadlines", "deletion", "model_use", "sink_use")
_PACKAGE = re.compile(r"^package[ \t]+sourcekeep[ \t]*(#.*)?$", re.MULTILINE)
_IMPORT = re.compile(r"^import[ \t].*$", re.MULTILINE)


@dataclass(frozen=True)
class Bundle:
    hash: str
    package: str
    text: str


def built_in_files() -> dict[str, str]:
    folder = resources.files("sourcekeep.policy") / "rego"
    return {file.name: file.read_text("utf-8") for file in folder.iterdir()}


def read_folder(folder: Path) -> dict[str, str]:
    """A user's Rego files by name, without their tests."""
    if not folder.is_dir():
        raise BadSetting(f"The policy folder {folder} does not exist.", "correct policy.folder in sourcekeep.toml")
    files = (file for file in folder.glob("*.rego") if not file.name.endswith("_test.rego"))
    return {file.name: _read_rego(file) for file in files}


def _read_rego(file: Path) -> str:
    """Rego is UTF-8 by definition. A name that was read wrongly would match nothing, and its rule would not apply."""
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadSetting(f"{file} is not UTF-8, at byte {error.start:,}.", "save it as UTF-8") from None


def assemble(custom: Mapping[str, str]) -> Bundle:
    """A custom file replaces the built-in file of the same name; any other is added."""
    imports: set[str] = set()
    bodies = []
    for name, text in sorted({**built_in_files(), **custom}.items()):
        if not _PACKAGE.search(text):
            raise BadSetting(f"{name} must declare 'package sourcekeep'.", "sourcekeep policy check")
        imports.update(line.strip() for line in _IMPORT.findall(text))
        bodies.append(_IMPORT.sub("", _PACKAGE.sub("", text)))
    body = "\n".join([*sorted(imports), *bodies])
    digest = hashlib.sha256(body.encode()).hexdigest()
    package = f"sourcekeep_{digest[:16]}"
    return Bundle(f"sha256:{digest}", package, f"package {package}\n{body}")
