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

# The rules that Python asks. Only these are compiled, and `doctor` looks for each in a user's policy.
ENTRY_POINTS = (
    "access",
    "role_has_action",
    "token_roles",
    "owner_roles",
    "oidc_roles",
    "terms",
    "deadlines",
    "deletion",
    "model_use",
    "sink_use",
)
# The SHA-256 of each built-in file of earlier releases. An unedited copy of one is not the user's own work.
_RELEASED_FILES = {
    "531e4a95fb82213a4febaca30e2bbd66d6e38260ca9ef3212bcb07cc5290a5ce",  # access.rego of 0.1.0
    "08780c3c79ff5729bccbe78d21f53324bacbb2a0c66afae188d7ab27c2f1feb3",  # custom.rego of 0.1.0
    "3024c3ca431d0b5df6a501a159d54c88c7a734628af43b7f9b59e13df3e0560b",  # deletion.rego of 0.1.0
    "8ed87dd055039aca1611c1ec63870ce0f652b463b14e656f395b82ac44c6b8ef",  # guards.rego of 0.1.0
    "a16a1d5fbf919dd98e831dbc062e549c13912b90e96de5bea41d37face251579",  # models.rego of 0.1.0
    "510eb30590cd9b6d135a3b5a0d9441d44fef2af4f2da6c800ffbbb2522f18454",  # retention.rego of 0.1.0
    "425ea911d75bfa73977c4479e8e75544cbcea86e3cc8306e310345529ebea023",  # sinks.rego of 0.1.0
}
_PACKAGE = re.compile(r"^package[ \t]+sourcekeep[ \t]*(#.*)?$", re.MULTILINE)
_IMPORT = re.compile(r"^import[ \t].*$", re.MULTILINE)


@dataclass(frozen=True)
class Bundle:
    """A whole policy, as one Rego module."""

    hash: str
    package: str
    text: str


def assemble(custom: Mapping[str, str]) -> Bundle:
    """Join the built-in files and a user's own into one module."""
    imports: set[str] = set()
    rules = []
    for name, text in files_in_force(custom).items():
        if not _PACKAGE.search(text):
            raise BadSetting(f"{name} must declare 'package sourcekeep'.", "sourcekeep policy check")
        imports.update(line.strip() for line in _IMPORT.findall(text))
        without_package = _PACKAGE.sub("", text)
        rules.append(_IMPORT.sub("", without_package))

    body = "\n".join([*sorted(imports), *rules])
    digest = hashlib.sha256(body.encode()).hexdigest()
    package = f"sourcekeep_{digest[:16]}"
    return Bundle(hash=f"sha256:{digest}", package=package, text=f"package {package}\n{body}")


def files_in_force(custom: Mapping[str, str]) -> dict[str, str]:
    """Return the files that make up a policy, by name.

    A user's file replaces the built-in file of the same name, and any other is added. An unedited copy of an earlier
    release's file replaces nothing, so that it is renewed with the built-in ones.
    """
    files = built_in_files()
    for name, text in custom.items():
        is_old_copy = name in files and _is_released_file(text)
        if not is_old_copy:
            files[name] = text
    return dict(sorted(files.items()))


def built_in_files() -> dict[str, str]:
    """Return the text of the Rego files that this release ships, by name."""
    folder = resources.files("sourcekeep.policy") / "rego"
    return {file.name: file.read_text("utf-8") for file in folder.iterdir()}


def read_folder(folder: Path) -> dict[str, str]:
    """Return the text of a user's Rego files by name, without their tests."""
    if not folder.is_dir():
        raise BadSetting(f"The policy folder {folder} does not exist.", "correct policy.folder in sourcekeep.toml")
    files = [file for file in folder.glob("*.rego") if not file.name.endswith("_test.rego")]
    return {file.name: _read_rego(file) for file in files}


def _is_released_file(text: str) -> bool:
    digest = hashlib.sha256(text.strip().encode()).hexdigest()
    return digest in _RELEASED_FILES


def _read_rego(file: Path) -> str:
    """Read a file strictly as UTF-8. A name that was read wrongly would match nothing, and its rule would not apply."""
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadSetting(f"{file} is not UTF-8, at byte {error.start:,}.", "save it as UTF-8") from None
