"""Append records to a tenant's histories, within one transaction. Every event is recorded by append()."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from operator import attrgetter

from sourcekeep.ledger.core import tenants
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.deletion import sink_rows
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.ingest import admission, branches, masking, occasions, sharing, writing
from sourcekeep.ledger.ingest.admission import Submission
from sourcekeep.ledger.ingest.batch import Batch, DryRunBatch
from sourcekeep.ledger.ingest.history import Previewed, look_up_ids
from sourcekeep.ledger.ingest.loaded_histories import LoadedHistories
from sourcekeep.ledger.keys.sealing_apart import Sealer, seal_here

_CORRECTS = attrgetter("corrects")
_RESTATES = attrgetter("restates")


def append(
    tx: Transaction,
    tenant: str,
    submissions: Sequence[Submission],
    *,
    live: bool,
    previewed: Previewed | None = None,
    sealer: Sealer = seal_here,
) -> list[int]:
    """Record what is new in the submissions, in order, and return how many events each has added.

    The caller has asked the policy, and adds those numbers to its reports once it has committed. `live` records were
    captured as they were sent; the others come from files. With `previewed` it is a dry run, which writes only there.
    """
    tenants.require_open(tx, tenant)

    # 1. Load the histories that the records name.
    records = list(chain.from_iterable(submission.records for submission in submissions))
    histories = LoadedHistories(tx, tenant, records, live=live, previewed=previewed)
    occasions.choose_ids(records, histories)
    if len(submissions) > 1:  # A history that many write to would otherwise be scanned for each of them.
        look_up_ids(records, histories.for_records(records))

    # 2. Leave out the copies of other files' turns. Judge the rest, and give the new ones their places in segments.
    #    Mask them, if their class says so.
    dry_run = previewed is not None
    batch_type = DryRunBatch if dry_run else Batch
    batch = batch_type(tx, tenant, histories.by_name.values())
    accepted: list[Record] = []
    stand_ins: list[Record] = []
    recorded = []
    masked_copies: dict[int, Record] = {}
    for submission in submissions:
        histories.apply_erasures(submission.records, submission.received)
        if submission.copies:
            sifted = submission.copies.sift(tx, histories, submission.records, submission.tally)
            stand_ins += sifted.stand_ins
            submission = replace(submission, records=sifted.records)
        admitted = admission.admit(batch, submission, histories.for_records(submission.records))
        accepted += admitted.accepted
        recorded.append(admitted.recorded)

        masked = masking.mask_records(admitted.to_mask)
        masked_copies |= masked.by_identity
        submission.tally.report.masked += masked.credentials
        if dry_run:  # It tells what the stored histories hold, and leaves no other trace.
            known = (subject for (subject, _), history in histories.by_name.items() if history.segments)
            submission.tally.shown_subjects.update(known)
    if dry_run:
        return recorded

    # 3. Store the keys, the segments and the sealed events, and commit to the events in the log.
    masking.substitute(batch.pending, masked_copies)
    writing.write(tx, batch.pending, batch.terms, sealer)

    # 4. Note whom else the histories are about, so that those people's erasures and holds reach them.
    sharing.share(tx, histories, accepted)

    # 5. Mark the events that a newer file shows to be off the current thread.
    thread_changed = False
    if not live:
        thread_changed = branches.follow(tx, histories, accepted, stand_ins, batch.pending.refilled)

    # 6. Tell the sinks if earlier events or their items have left the view, or come back to it.
    if thread_changed or any(map(_CORRECTS, accepted)) or any(map(_RESTATES, accepted)):
        sink_rows.make_sinks_due(tx, tenant)
    return recorded
