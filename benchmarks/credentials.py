"""Count what is masked in histories that hold no credentials, and time the search on ordinary and on awkward text.

Usage: python benchmarks/credentials.py FOLDER...

Every string in each JSON or JSON Lines file counts as one text. Each hit is printed, so give it no real secrets.
"""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from sourcekeep.ledger.base import credentials

AWKWARD = [
    "a", "Ab1", "4", "4111 ", "\\", "sk-", "eyJ", "eyJaaaaaaaaa.", "://a:", "://a:b@", "/", "bearer ", "token=",
    "token: aaaaaaaaaaaaaaaaaaaa1.", "-", "curl -H 'a1b2c3d4e5f6g7h8' ",
    "-----BEGIN PRIVATE" + " KEY-----\nA1b2C3d4E5f6G7h8",
]  # fmt: skip
SMALL = 20_000  # characters
GROWTH = 10


def strings(value: object) -> Iterator[str]:
    """Yield every string in a JSON value."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            yield from strings(member)
    elif isinstance(value, str):
        yield value


def read(path: Path) -> Iterator[str]:
    """Yield the strings of a file or, if it is no JSON, its lines."""
    content = path.read_text(errors="replace")
    try:
        yield from strings(json.loads(content))
    except ValueError:
        for line in content.splitlines():
            try:
                yield from strings(json.loads(line))
            except ValueError:
                yield line


def seconds_for(text: str) -> float:
    """Time one search."""
    started = time.process_time()
    credentials.find(text)
    return time.process_time() - started


def main() -> None:
    """Print the hits, the speed, and how the time grows on each awkward text."""
    credentials.load_scanner()
    files = [path for folder in sys.argv[1:] for path in sorted(Path(folder).rglob("*")) if path.is_file()]
    texts = [text for path in files for text in read(path)]

    started = time.process_time()
    hits = [text[max(0, start - 30) : end][:120] for text in texts for start, end in credentials.find(text)]
    seconds = time.process_time() - started
    megabytes = sum(map(len, texts)) / 1e6
    print(*map(repr, dict.fromkeys(hits)), sep="\n")
    print(f"{len(hits)} hits in {len(texts):,} texts of {megabytes:.1f} MB, at {megabytes / seconds:.0f} MB/s")

    for piece in AWKWARD:
        text = piece * (SMALL // len(piece))
        small = seconds_for(f"{text} aws A1b2C3d4E5f6G7h8 @")
        large = seconds_for(f"{text * GROWTH} aws A1b2C3d4E5f6G7h8 @")
        print(f"{piece[:20]!r:24} {GROWTH} times the text takes {large / small:.0f} times as long: {large:.3f} s")


if __name__ == "__main__":
    main()
