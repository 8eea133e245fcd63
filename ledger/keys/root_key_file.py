"""The file that holds a KeyFile's root key, in hexadecimal.

During a rotation it holds several, one to a line and the newest first.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sourcekeep.errors import KeyMissing
from sourcekeep.ledger.base import files
from sourcekeep.ledger.keys.keystore import RESTORE_KEYS, root_id
from sourcekeep.ledger.keys.sealing import KEY_BYTES


@dataclass(frozen=True)
class RootKeyFile:
    """Reads and replaces the file. A writer must be inside a write transaction on the file of wrapped keys."""

    path: Path

    def read(self) -> dict[bytes, bytes]:
        """Return the root keys by id, the newest first. Raise KeyMissing if the file is absent or damaged."""
        try:
            lines = self.path.read_text("ascii").split()
            roots = [bytes.fromhex(line) for line in lines]
        except (OSError, ValueError):
            roots = []
        if not roots or any(len(root) != KEY_BYTES for root in roots):
            raise KeyMissing(f"The root key {self.path} is missing or unreadable.", RESTORE_KEYS)
        return {root_id(root): root for root in roots}

    def write(self, roots: Iterable[bytes]) -> None:
        """Replace the file by one with these root keys, the newest first. Any that is left out is gone for good."""
        # A write that was killed leaves its scratch file behind, and that holds root keys.
        for leftover in self.path.parent.glob(f".{self.path.name}.*"):
            leftover.unlink()
        distinct_roots = dict.fromkeys(roots)
        text = "".join(f"{root.hex()}\n" for root in distinct_roots)
        files.write_private(self.path, text.encode())
