"""Add and list the probes that users give for a store's drills, or for a migration.

They are kept in a generation that is never activated, the holder. A store has one of its own, and one for each
migration, which is then its `owner`.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sqlmodel import col

from sourcekeep.errors import UsageError
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation, Memory
from sourcekeep.ledger.histories import manifests, memory
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.histories.segments import by_id
from sourcekeep.repair.quality import probe_rows, tags
from sourcekeep.repair.quality.probe import MOST_TAGS, Probe
from sourcekeep.repair.quality.probe_evidence import NoHome, Placer
from sourcekeep.repair.stores import generations, stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import ProbesAdded, Skipped, Tag

GivenProbes = Sequence[tuple[str, Probe]]  # each after its place in a file or a request, for messages


def add(runtime: Runtime, permit: Permit, name: str, given: GivenProbes, *, replace: bool = False) -> ProbesAdded:
    """Seal a user's probes into a store, for its drills. With `replace`, drop those that it has."""
    ledger = runtime.ledger
    subjects = {ledger.keys.subject(permit.tenant, probe.subject).hex() for _, probe in given}
    with ledger.write() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
        if replace:
            _drop_all(tx, store)
        report = keep(tx, store, given)
        if report.added or report.tagged or replace:
            store.row.probes = tx.version  # A proof that rested on the old probes ends with this.
            guarded.save(tx, store.row)
        tx.record(permit, "probes.add", store=store.row.id, probes=report.added, subjects=sorted(subjects))
    return report


def keep(tx: Transaction, store: Store, given: GivenProbes, owner: str = "") -> ProbesAdded:
    """Seal the probes that are new to the owner's holder, each with the events on which it rests.

    A probe that is given again keeps its tags, and gets any new ones.
    """
    holder = _holder(tx, store, owner)
    if holder is None:
        holder = generations.stage(tx, store, generations.PROBES, {}, owner)
    segments = store.segments(tx)
    stored = probe_rows.open_probes(tx, holder, segments)
    tags_by_wording = _gather_tags([*stored.values(), *(probe for _, probe in given)])
    _check_tag_count(tags_by_wording)

    def with_all_tags(probe: Probe) -> Probe:
        return replace(probe, tags=tuple(sorted(tags_by_wording[_wording(probe)])))

    retagged = {sealed: with_all_tags(probe) for sealed, probe in stored.items() if with_all_tags(probe) != probe}
    if retagged:
        probe_rows.reseal(tx, holder, segments, retagged)

    known = set(map(_wording, stored.values()))
    placer = Placer(tx, store)
    new_rows = probe_rows.NewRows()
    added = 0
    skipped = []
    for where, probe in given:
        if _wording(probe) in known:
            continue
        try:
            placed = placer.place(with_all_tags(probe))
        except NoHome as problem:
            skipped.append(Skipped(where, str(problem)))
            continue
        new_rows.add(placed.probe, placed.homes)
        known.add(_wording(probe))
        added += 1
    new_rows.save(tx, holder)
    return ProbesAdded(added, skipped, tagged=len(retagged))


def list_tags(runtime: Runtime, permit: Permit, name: str) -> list[Tag]:
    """Return the tags of a store's probes and of its migrations', in the order of their names. The read is audited."""

    def read(tx: Transaction) -> list[Tag]:
        store = stores.find(runtime, tx, permit.tenant, name)
        tags_by_wording = _gather_tags(of_store_and_plans(tx, store, store.segments(tx)))
        counts = Counter(tag for of_probe in tags_by_wording.values() for tag in of_probe)
        return [Tag(tags.tag_id(store, tag), tag, probes=count) for tag, count in sorted(counts.items())]

    return stores.read_items(runtime, permit, name, None, read)


def of_store(tx: Transaction, store: Store, segments: list[Segment]) -> list[Probe]:
    """Return the store's own probes that rest wholly on these segments, and still open."""
    return list(by_seal(tx, store, segments).values())


def of_store_and_plans(tx: Transaction, store: Store, segments: list[Segment]) -> list[Probe]:
    """Return the probes of the store and of all its migrations that rest wholly on these segments, each once."""
    probes: list[Probe] = []
    for generation in manifests.with_items(tx, store.row.id):
        if generation.fingerprint == generations.PROBES:
            probes += probe_rows.open_probes(tx, generation, segments).values()
    return list(dict.fromkeys(probes))


def by_seal(tx: Transaction, store: Store, segments: list[Segment], owner: str = "") -> dict[str, Probe]:
    """Return the owner's probes that still open, by their sealed form.

    A commitment to that form confirms no guess at their text.
    """
    holder = _holder(tx, store, owner)
    if holder is None:
        return {}
    return probe_rows.open_probes(tx, holder, segments)


def homes(tx: Transaction, store: Store, segments: list[Segment], owner: str) -> set[int]:
    """Return the ids of those of the segments that hold a part of any of the owner's probes, and still open it."""
    holder = _holder(tx, store, owner)
    if holder is None:
        return set()
    return probe_rows.homes(tx, holder, segments)


def subjects_probed(tx: Transaction, store: Store, segments: dict[int, Segment]) -> set[bytes]:
    """Return the keyed hashes of the subjects for whom the store has probes in these segments."""
    holder = _holder(tx, store)
    if holder is None:
        return set()
    return {segments[row.segment].subject for row in Manifest(holder).rows(tx, segments.values())}


def count(tx: Transaction, store: Store, segments: dict[int, Segment]) -> int:
    """Return about how many probes the store has in these segments, without opening them."""
    holder = _holder(tx, store)
    if holder is None:
        return 0
    return sum(row.items for row in Manifest(holder).rows(tx, segments.values()))


def some_subjects_probed(tx: Transaction, store: Store, most: int) -> set[bytes]:
    """Return the keyed hashes of the subjects of up to `most` of the segments in which the store has probes."""
    holder = _holder(tx, store)
    if holder is None:
        return set()
    segment_ids = sorted(segment_id for _, segment_id in memory.row_ids(tx, Memory.generation == holder.id))
    return {segment.subject for segment in by_id(tx, segment_ids[-most:])}


def _drop_all(tx: Transaction, store: Store) -> None:
    holder = _holder(tx, store)
    if holder:
        generations.discard(tx, holder)


def _holder(tx: Transaction, store: Store, owner: str = "") -> Generation | None:
    holds_probes = Generation.fingerprint == generations.PROBES
    return generations.find_latest(tx, store, col(Generation.number).is_(None), holds_probes, Generation.owner == owner)


def _wording(probe: Probe) -> Probe:
    """Return what makes two probes the same one, whatever their sources and tags."""
    return Probe(probe.subject, probe.question, probe.answer)


def _gather_tags(probes: list[Probe]) -> dict[Probe, set[str]]:
    """Return, for each wording, the tags of all the probes that have it."""
    tags_by_wording = defaultdict[Probe, set[str]](set)
    for probe in probes:
        tags_by_wording[_wording(probe)].update(probe.tags)
    return tags_by_wording


def _check_tag_count(tags_by_wording: dict[Probe, set[str]]) -> None:
    count = len(set[str]().union(*tags_by_wording.values()))
    if count > MOST_TAGS:
        message = f"The probes would have {count:,} different tags, and may have {MOST_TAGS}. None was added."
        raise UsageError(message, "give one tag to all the probes of one kind of fact, such as deadline")
