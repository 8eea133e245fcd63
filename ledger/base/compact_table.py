"""A table for what an import must remember about every history, at a tenth of the memory of a dict."""

from collections import defaultdict

_KEY_BYTES = 10


class CompactTable:
    """Values of one width, by keyed hash.

    Twelve bits of a hash choose a bucket, which is searched for 80 more. Nobody can choose a keyed hash, so these
    do not turn up there by accident.
    """

    def __init__(self) -> None:
        self._buckets: dict[int, bytearray] = defaultdict(bytearray)
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def get(self, hashed: bytes, width: int) -> bytes | None:
        bucket, at = self._find(hashed)
        return None if at < 0 else bytes(bucket[at + _KEY_BYTES : at + _KEY_BYTES + width])

    def put(self, hashed: bytes, value: bytes = b"") -> None:
        bucket, at = self._find(hashed)
        if at < 0:
            bucket += hashed[:_KEY_BYTES] + value
            self._size += 1
        else:
            bucket[at + _KEY_BYTES : at + _KEY_BYTES + len(value)] = value

    def _find(self, hashed: bytes) -> tuple[bytearray, int]:
        bucket = self._buckets[int.from_bytes(hashed[-2:]) >> 4]
        return bucket, bucket.find(hashed[:_KEY_BYTES])
