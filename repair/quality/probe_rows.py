"""How a user's probes are sealed, so that each goes with any of its evidence.

A probe is sealed under a key made of one random share for each segment that it cites. Each share lives in that
segment's row of a generation that holds nothing else, beside the sealed probe.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha256

import orjson

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import memory
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.memory import MemoryHeader, OpenedMemory
from sourcekeep.ledger.histories.segment_state import Segment, mask_of
from sourcekeep.ledger.keys.sealing import Damaged, new_key, seal, unseal
from sourcekeep.repair.quality.probe import Probe

_CONTEXT = b"probe"


@dataclass
class Home:
    """A segment that holds a share of a probe's key, with the positions of the events in it that are cited."""

    segment: Segment
    positions: list[int] = field(default_factory=list)


class NewRows:
    """Gathers newly sealed probes by segment, until they are saved together."""

    def __init__(self) -> None:
        self._homes: dict[int, Home] = {}  # by segment id
        self._pairs: dict[int, list[tuple[str, str]]] = defaultdict(list)  # a sealed probe and a share, in hex

    def add(self, probe: Probe, homes: list[Home]) -> None:
        """Seal a probe, so that it opens only while all of these segments keep their memory."""
        shares = [new_key() for _ in homes]
        sealed = _seal(probe, shares)
        for home, share in zip(homes, shares, strict=True):
            gathered = self._homes.setdefault(home.segment.id, Home(home.segment))
            gathered.positions += home.positions
            self._pairs[home.segment.id].append((sealed, share.hex()))

    def save(self, tx: Transaction, holder: Generation) -> None:
        """Write the rows. The probes that a segment holds already stay as they are."""
        segments = [home.segment for home in self._homes.values()]
        earlier_rows = {row.segment.id: row for row in _open_rows(tx, holder, segments)}
        rows = []
        for segment in segments:
            covers = mask_of(self._homes[segment.id].positions)
            pairs = self._pairs[segment.id]
            earlier = earlier_rows.get(segment.id)
            if earlier and earlier.body:
                covers |= earlier.header.covers
                pairs = orjson.loads(earlier.body) + pairs
            header = MemoryHeader(
                generation=holder.id,
                segment=segment.id,
                store=holder.store,
                revision=segment.revision,
                covers=covers,
                items=len(pairs),
                needs_source=segment.events > 0,
                complete=True,
            )
            rows.append((header, orjson.dumps(pairs)))
        memory.write(tx, rows)


def open_probes(tx: Transaction, holder: Generation, segments: Iterable[Segment]) -> dict[str, Probe]:
    """Return the probes for which these segments still hold every share, by their sealed form."""
    probes = {}
    for sealed, shares in _shares_by_probe(_open_rows(tx, holder, segments)).items():
        with suppress(Damaged):  # A share has gone with its evidence.
            probes[sealed] = _unseal(sealed, shares)
    return probes


def reseal(tx: Transaction, holder: Generation, segments: Iterable[Segment], changed: Mapping[str, Probe]) -> None:
    """Replace some probes that still open, which are named by their sealed form. Each keeps its homes."""
    opened = list(_open_rows(tx, holder, segments))
    shares_by_probe = _shares_by_probe(opened)
    new_seals = {sealed: _seal(probe, shares_by_probe[sealed]) for sealed, probe in changed.items()}

    rows = []
    for row in opened:
        pairs = orjson.loads(row.body or b"[]")
        if any(sealed in new_seals for sealed, _ in pairs):
            new_pairs = [(new_seals.get(sealed, sealed), share) for sealed, share in pairs]
            rows.append((row.header, orjson.dumps(new_pairs)))
    memory.write(tx, rows)


def homes(tx: Transaction, holder: Generation, segments: Iterable[Segment]) -> set[int]:
    """Return the ids of those of the segments whose shares still open."""
    return {row.segment.id for row in _open_rows(tx, holder, segments) if row.body}


def _open_rows(tx: Transaction, holder: Generation, segments: Iterable[Segment]) -> Iterator[OpenedMemory]:
    """Yield the holder's readable rows for these segments, in the order of the segments' ids."""
    segments_by_id = {segment.id: segment for segment in segments}
    readable = []
    for header in sorted(Manifest(holder).rows(tx, segments_by_id.values())):
        segment = segments_by_id[header.segment]
        if header.readable(segment, tx.now):
            readable.append((header, segment))
    return memory.read(tx, readable)


def _shares_by_probe(rows: Iterable[OpenedMemory]) -> dict[str, list[bytes]]:
    shares_by_probe = defaultdict(list)
    for row in rows:
        for sealed, share in orjson.loads(row.body or b"[]"):
            shares_by_probe[sealed].append(bytes.fromhex(share))
    return shares_by_probe


def _seal(probe: Probe, shares: list[bytes]) -> str:
    plain = orjson.dumps([probe.subject, probe.question, probe.answer, probe.sources, probe.inferred, probe.tags])
    return seal(_key_of(shares), plain, _CONTEXT).hex()


def _unseal(sealed: str, shares: list[bytes]) -> Probe:
    plain = unseal(_key_of(shares), bytes.fromhex(sealed), _CONTEXT)
    subject, question, answer, sources, *later_fields = orjson.loads(plain)
    inferred, tags = later_fields or (False, ())  # Storage format 1 has neither.
    return Probe(subject, question, answer, tuple(map(tuple, sources)), inferred, tuple(tags))


def _key_of(shares: list[bytes]) -> bytes:
    return sha256(b"".join(sorted(shares))).digest()
