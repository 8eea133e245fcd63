"""Divide subjects among 256 pages, by the first byte of their keyed hash.

Whatever is kept for every subject is kept by page. A change to one subject then reads and writes one page.
"""

PAGES = 256


def page_of(subject: bytes) -> int:
    """Return the number of the page that has the subject with this keyed hash."""
    return subject[0]


def bounds(page: int) -> tuple[bytes, bytes]:
    """Return two values between which, inclusively, the keyed hashes of a page's subjects lie."""
    first_byte = bytes([page])
    return first_byte, first_byte + b"\xff" * 16
