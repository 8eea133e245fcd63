"""A table for what an import must remember about every history, at a tenth of the memory of a dict."""

from collections import defaultdict

_KEY_BYTES = 10


class CompactTable:
    """A mapping from keyed hashes to values that all have the same width.

    Twelve bits from the end of a hash choose a bucket, which is searched for its first 80. Nobody can choose a
    keyed hash, so these do not turn up there by accident.
    """

    def __init__(self) -> None:
        self._buckets: dict[int, bytearray] = defaultdict(bytearray)
        self._size = 0

    def __len__(self) -> int:
        return self._size

    def get(self, hashed: bytes, width: int) -> bytes | None:
        """Return the value for a hash, or None if it has none. `width` is the length of this table's values."""
        bucket, key_start = self._find(hashed)
        if key_start < 0:
            return None
        value_start = key_start + _KEY_BYTES
        return bytes(bucket[value_start : value_start + width])

    def put(self, hashed: bytes, value: bytes = b"") -> None:
        """Add or replace the value for a hash. With no values, the table is a set."""
        bucket, key_start = self._find(hashed)
        if key_start < 0:
            bucket += hashed[:_KEY_BYTES] + value
            self._size += 1
        else:
            value_start = key_start + _KEY_BYTES
            bucket[value_start : value_start + len(value)] = value

    def _find(self, hashed: bytes) -> tuple[bytearray, int]:
        """Return a hash's bucket, and where its key starts there, or -1."""
        bucket_number = int.from_bytes(hashed[-2:]) >> 4
        bucket = self._buckets[bucket_number]
        return bucket, bucket.find(hashed[:_KEY_BYTES])
