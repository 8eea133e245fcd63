"""An open ledger in a user's program. Each method calls one operation, as a route or a command does."""

import sys
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from io import IOBase, TextIOBase
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Self, cast

import orjson
from pydantic import Field, SkipValidation

from sourcekeep import results
from sourcekeep.api.jobs import job_operations
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.library import given_probes
from sourcekeep.api.library.guard import guarded, our_errors
from sourcekeep.api.operations import (
    appending,
    erasure_lists,
    erasure_requests,
    erasures,
    histories,
    holds,
    ingesting,
    local_stores,
    oversight,
    recall,
    receipts,
    sinks,
    spending,
    stores,
    tenants,
    tokens,
    verdicts,
)
from sourcekeep.api.operations import probes as probe_operations
from sourcekeep.api.operations import subjects as subject_operations
from sourcekeep.api.operations.calls import Call
from sourcekeep.client import conventions
from sourcekeep.client.conventions import log
from sourcekeep.client.json_values import to_json
from sourcekeep.errors import UsageError
from sourcekeep.ledger.base.spelled_dates import DateOrder
from sourcekeep.ledger.importers.fields import MAX_NAME_LENGTH
from sourcekeep.repair.operations.differences import Comparison
from sourcekeep.repair.recall.ranking import Mode
from sourcekeep.repair.recall.search import Query, SearchOptions
from sourcekeep.repair.stores.options import Kind
from sourcekeep.repair.verdict.by_subject import Wanted

Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)]
Text = Annotated[str, Field(min_length=1)]
Positive = Annotated[int, Field(ge=1, le=10**9)]
Limit = Annotated[int, Field(ge=0, le=10**15)]
JobOrId = SkipValidation[results.Job | str]

_EVENTS_PER_PAGE = 1000


class LocalLedger:
    """A ledger that is open in this process, for its owner. It is safe to share between threads.

    It has the methods, results and errors of `sourcekeep.Client`, and also `ingest`.
    """

    def __init__(self, call: Call):
        self._call = call
        self._jobs = Jobs(call.service)
        self._closed = False

    def close(self) -> None:
        """Close the ledger. A job that is still running in this process is interrupted."""
        if self._closed:
            return
        self._closed = True
        with our_errors():
            self._jobs.stop()
            self._call.service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _begin_call(self) -> None:
        if self._closed:
            raise UsageError("The ledger is closed.", "call sourcekeep.open() again")
        self._call.service.follow_settings()

    # Histories

    @guarded
    def ingest(
        self,
        *files: str | Path | IOBase,
        subject: Name | None = None,
        subject_field: str | None = None,
        by_project: bool = False,
        retention: Name | None = None,
        format: str | None = None,
        date_order: DateOrder | None = None,
        encoding: str | None = None,
        columns: Mapping[str, str] | None = None,
        roles: Mapping[str, str] | None = None,
        mapping: Mapping[str, str] | None = None,
        dry_run: bool = False,
    ) -> results.Ingested:
        """Record the histories in files, archives, folders or binary streams. Running it again adds nothing.

        The options are those of the command. Records that cannot be read raise nothing: look at `unreadable`.
        """
        options = ingesting.checked_options(
            subject=subject,
            subject_field=subject_field,
            by_project=by_project,
            format=format,
            date_order=date_order,
            encoding=encoding,
            columns=columns or {},
            roles=roles or {},
            mapping=mapping or {},
        )
        sources = [_source(file) for file in files]
        return ingesting.ingest(self._call, sources, options, retention=retention, dry_run=dry_run)

    @guarded
    def append(
        self,
        events: SkipValidation[Iterable[Mapping[str, Any]]],
        *,
        subject: Name | None = None,
        retention: Name | None = None,
    ) -> results.Appended:
        """Record events in the native format, and return once they are durable. With ids, it is safe to repeat."""
        as_sent = orjson.loads(to_json(conventions.list_of_events(events)))
        return appending.append(self._call, as_sent, subject=subject, retention=retention)

    @guarded
    def events(
        self,
        *,
        subject: Name | None = None,
        history: Name | None = None,
        original: bool = False,
        limit: Limit | None = None,
    ) -> list[results.Event]:
        """Return raw events, in recorded order. `original` adds the record that each was read from."""
        events: list[results.Event] = []
        after = -1
        while limit is None or len(events) < limit:
            page_size = _EVENTS_PER_PAGE
            if limit is not None:
                page_size = min(page_size, limit - len(events))
            page = histories.list_events(self._call, subject, history, original=original, after=after, limit=page_size)
            events += page.events
            conventions.warn_of_damage(page.unreadable, "events")
            if page.next_cursor is None:
                break
            after = int(page.next_cursor)
        return events

    @guarded
    def histories(
        self, *, subject: Name | None = None, history: Name | None = None, limit: Limit | None = None
    ) -> list[results.History]:
        """Return histories, with their retention classes, counts, deadlines and holds."""
        page = histories.list_histories(self._call, subject, history, limit=limit or None)
        return page.histories[:limit]

    @guarded
    def subjects(self, *, search: str | None = None, limit: Limit | None = None) -> list[results.Person]:
        """Return people in the order of their names. `search` is any part of any of their names, in any case."""
        page = subject_operations.list_subjects(self._call, search, limit=limit or None)
        conventions.warn_of_damage(page.unreadable, "subjects")
        return page.subjects[:limit]

    @guarded
    def link_subjects(self, subjects: list[Name]) -> results.Linked:
        """Link subjects as one person, so that finding, holding, exporting and erasing cover them all."""
        return subject_operations.link_subjects(self._call, subjects)

    @guarded
    def unlink_subject(self, subject: Name, *, despite_holds: bool = False) -> results.Unlinked:
        """Take a subject out of its person. While the person is on hold, that needs `despite_holds`."""
        return subject_operations.unlink_subject(self._call, subject, despite_holds=despite_holds)

    # Stores

    @guarded
    def add_store(self, /, store: str, kind: Kind, **options: Any) -> results.Store:
        """Declare a store, which a repair then builds. The options are those of `store add`, with underscores."""
        return stores.add_store(self._call, store, kind, options)

    @guarded
    def adopt_store(
        self,
        /,
        store: str,
        place: str | Path,
        *,
        kind: Kind | None = None,
        format: str | None = None,
        table: str | None = None,
        collection: str | None = None,
        **options: Any,
    ) -> results.Store:
        """Register a store that something else built. `place` is a file, a folder, a URL or an [adoptable] table."""
        return local_stores.adopt_place(
            self._call, store, str(place), kind, options, format=format, table=table, collection=collection
        )

    @guarded
    def read_store(self, store: str, *, replace_copy: bool = False) -> results.Store:
        """Read an adopted store now, and bring its copy up to date."""
        return stores.read_store(self._call, store, replace_copy=replace_copy)

    @guarded
    def fidelity(self, store: str, *, subject: Name | None = None) -> results.Fidelity:
        """Return the last drill's fidelity by subject, with the adopted items that did not come back."""
        return recall.show_fidelity(self._call, store, subject)

    @guarded
    def add_probes(
        self, store: str, probes: SkipValidation[Iterable[Mapping[str, Any]]], *, replace: bool = False
    ) -> results.ProbesAdded:
        """Seal probes into a store, for its drills. Each is as a line of the file for `store probes`."""
        given = given_probes.parse(conventions.list_of_probes(probes))
        return probe_operations.add_probes(self._call, store, given, replace=replace)

    @guarded
    def tags(self, store: str) -> list[results.Tag]:
        """Return the name of each tag that the store's reports give by its id."""
        return probe_operations.list_tags(self._call, store)

    @guarded
    def set_store(self, /, store: str, **options: Any) -> results.Store:
        """Change a store's options. One that is given as None goes back to its default."""
        return stores.change_store(self._call, store, options)

    @guarded
    def remove_store(self, store: str, *, drop_orphans: bool = False) -> None:
        """Remove a store and its items. The source stays."""
        stores.remove_store(self._call, store, drop_orphans=drop_orphans)

    @guarded
    def store(self, store: str) -> results.Store:
        """Return a store's options, generations and latest runs."""
        return stores.show_store(self._call, store)

    @guarded
    def stores(self) -> list[results.Store]:
        """Return the tenant's stores."""
        return stores.list_stores(self._call)

    # Memory

    @guarded
    def items(
        self, store: str, *, subject: Name | None = None, limit: Limit | None = None, capped: bool = False
    ) -> list[results.Item]:
        """Return every item of a store or, with `capped`, only the notes that fit under its `max_bytes`."""
        page = recall.list_items(self._call, store, subject, everything=not capped, limit=limit or None)
        conventions.warn_of_damage(page.damaged, "items")
        conventions.warn_of_size_cap(page.did_not_fit.items)
        return page.items[:limit]

    @guarded
    def search(
        self, store: str, query: Text, *, subject: Name | None = None, k: Positive = 10, mode: Mode | None = None
    ) -> list[results.Hit]:
        """Return the `k` items that match a query best, best first."""
        [answer] = recall.search(self._call, store, [Query(query, subject)], SearchOptions(k=k, mode=mode))
        if answer.warning:
            log.warning(answer.warning)
        return answer.hits

    @guarded
    def context(
        self, store: str, query: Text, *, subject: Name | None = None, max_tokens: Positive = 1000
    ) -> results.Context:
        """Return the best items that fit the budget, framed as data for a prompt."""
        return recall.context(self._call, store, query, subject, SearchOptions(), max_tokens)

    # Rebuilding

    @guarded
    def recoverable(
        self, store: str, *, subject: Name | None = None, generation: Positive | None = None, at: Name | None = None
    ) -> results.Verdict:
        """Return the verdict, which is true only if its status is `recoverable`."""
        return verdicts.recoverable(self._call, store, subject, generation, at)

    @guarded
    def spending(self, *, since: Name | None = None, all_tenants: bool = False) -> results.Spending:
        """Return what each store has spent on models since a time or a duration ago, or else in this month."""
        return spending.show_spending(self._call, since, all_tenants=all_tenants)

    @guarded
    def recoverable_all(self, *, at: Name | None = None) -> results.StoreVerdicts:
        """Return the verdict on each of the tenant's stores. It is true only if all are `recoverable`."""
        return verdicts.recoverable_all(self._call, at)

    @guarded
    def recoverable_by_subject(
        self, store: str, *, status: results.Status | None = None, limit: Positive | None = None
    ) -> list[results.SubjectVerdict]:
        """Return each subject's verdict, or only those of one status. An erased subject has no name."""
        wanted = Wanted(status, limit=limit or sys.maxsize)
        return verdicts.recoverable_by_subject(self._call, store, wanted).subjects

    @guarded
    def repair(
        self,
        store: str,
        *,
        subject: Name | None = None,
        full: bool = False,
        dry_run: bool = False,
        accept_loss: bool = False,
        drop_orphans: bool = False,
        confirmation: str | None = None,
        activate: bool = True,
    ) -> results.Job:
        """Start a repair, of the store or of one subject in it. Pass the job to `wait`."""
        return job_operations.start_job(
            self._call,
            self._jobs,
            "repair",
            store,
            subject=self._call.hash_subject(subject),
            full=full,
            dry_run=dry_run,
            accept_loss=accept_loss,
            drop_orphans=drop_orphans,
            confirmation=confirmation,
            activate=activate,
        )

    @guarded
    def diff(
        self,
        store: str,
        *,
        subject: Name | None = None,
        old: results.GenerationName | None = None,
        new: results.GenerationName | None = None,
    ) -> results.Difference:
        """Return the items that one generation adds and removes: by default the waiting one, or else the active."""
        return recall.compare_generations(self._call, store, Comparison(old, new), subject)

    @guarded
    def activate(self, store: str, *, waiting_id: str | None = None) -> results.Job:
        """Start switching to the generation that a repair left waiting. Pass the job to `wait`.

        Give the `waiting_id` of the diff that you reviewed, so that no newer generation is activated in its place.
        """
        return job_operations.start_activation(self._call, self._jobs, store, waiting_id)

    @guarded
    def drill(self, store: str, *, sample: Positive | None = None) -> results.Job:
        """Start a drill, of all histories or of a sample. Pass the job to `wait`."""
        return job_operations.start_job(self._call, self._jobs, "drill", store, sample=sample)

    @guarded
    def publish(self, store: str, sink: str, *, new_space: bool = False) -> results.Job:
        """Start copying the active generation to a sink of the settings. Pass the job to `wait`."""
        return job_operations.start_job(self._call, self._jobs, "publication", store, sink=sink, new_space=new_space)

    @guarded
    def restore_store(self, store: str, sink: str, *, subject: Name | None = None) -> results.Job:
        """Start writing an adopted store's copy to a sink of the settings. Pass the job to `wait`."""
        subject_hash = sinks.hash_for_restore(self._call, store, subject)
        return job_operations.start_job(
            self._call, self._jobs, "publication.restore", store, sink=sink, subject_hash=subject_hash
        )

    @guarded
    def job(self, job: JobOrId) -> results.Job:
        """Return a job as it is now."""
        latest = job_operations.get_job(self._call, self._jobs, conventions.job_id(job))
        if not latest.done:
            self._jobs.attend_to(latest.id)  # No scheduler may be there to notice that its process has died.
        return latest

    @guarded
    def cancel(self, job: JobOrId) -> results.Job:
        """Ask a job to stop, and return its state a moment later."""
        return job_operations.cancel_job(self._call, self._jobs, conventions.job_id(job))

    @guarded
    def wait(self, job: JobOrId, *, timeout: float | None = None) -> results.Job:
        """Return a job once it has ended, however it ended: look at its `state`."""
        patience = conventions.Patience(timeout)
        while True:
            latest = self.job(job)
            if latest.done:
                return latest
            time.sleep(patience.next_pause(latest))

    # Deletion

    @guarded
    def erase(
        self,
        *,
        subject: Name | None = None,
        history: Name | None = None,
        event: Name | None = None,
        dry_run: bool = False,
        defer: bool = False,
        exact: bool = False,
        confirmation: str | None = None,
    ) -> results.Erasure:
        """Erase, and return once the keys are destroyed. It is complete only if `incomplete` is empty."""
        return erasures.erase(
            self._call, subject, history, event, dry_run=dry_run, defer=defer, exact=exact, confirmation=confirmation
        )

    @guarded
    def erase_subjects(
        self,
        subjects: list[Name],
        *,
        dry_run: bool = False,
        defer: bool = False,
        exact: bool = False,
        confirmation: str | None = None,
    ) -> results.ListErasure:
        """Erase a list of subjects. One that is blocked does not stop the others, so look at each `outcome`."""
        return erasure_lists.erase_subjects(
            self._call, subjects, dry_run=dry_run, defer=defer, exact=exact, confirmation=confirmation
        )

    @guarded
    def sweep(self, *, dry_run: bool = False) -> results.Swept:
        """Destroy what has passed its deadline, and finish the deletions that had to wait."""
        return erasures.sweep(self._call, dry_run=dry_run)

    @guarded
    def receipt(self, id: str) -> results.Receipt:
        """Return the signed receipt of an erasure or a sweep."""
        return receipts.get_receipt(self._call, id)

    @guarded
    def report(self, since: str, until: str | None = None) -> results.PeriodReport:
        """Sign a report for an auditor. The times are ISO 8601, or durations ago; a last day is included whole."""
        return oversight.period_report(self._call, since, until)

    @guarded
    def request_erasure(
        self, subject: Name, *, history: Name | None = None, id: Name | None = None
    ) -> results.ErasureRequest:
        """Ask the privacy role to erase. With an id of your own, it is safe to repeat."""
        return erasure_requests.file_request(self._call, subject, history, id)

    @guarded
    def erasure_requests(self, *, subject: Name | None = None, closed: bool = False) -> list[results.ErasureRequest]:
        """Return the open requests, oldest first. `closed` adds those that were decided."""
        return erasure_requests.list_requests(self._call, subject, closed=closed).requests

    @guarded
    def carry_out_request(
        self,
        id: str,
        *,
        subject: Name | None = None,
        dry_run: bool = False,
        defer: bool = False,
        exact: bool = False,
        confirmation: str | None = None,
    ) -> results.Erasure:
        """Erase what a request names, and close the request."""
        return erasure_requests.carry_out_request(
            self._call, id, subject, dry_run=dry_run, defer=defer, exact=exact, confirmation=confirmation
        )

    @guarded
    def decline_request(self, id: str) -> results.ErasureRequest:
        """Close a request, and erase nothing."""
        return erasure_requests.decline_request(self._call, id)

    @guarded
    def add_hold(
        self, subject: Name, *, reason: Text, history: Name | None = None, exact: bool = False
    ) -> results.Hold:
        """Keep a subject's data, or one history, from expiry and erasure."""
        return holds.add_hold(self._call, subject, history, reason, exact=exact)

    @guarded
    def holds(self, *, subject: Name | None = None) -> list[results.Hold]:
        """Return the holds in force, oldest first."""
        return holds.list_holds(self._call, subject)

    @guarded
    def release_hold(self, id: str) -> results.Released:
        """Release a hold, and finish the deferred erasures that only it blocked."""
        return holds.release_hold(self._call, id)

    # Tokens

    @guarded
    def tenants(self) -> list[results.Tenant]:
        """Return the tenants, including those that were closed."""
        return tenants.list_tenants(self._call)

    @guarded
    def close_tenant(self, name: str, *, dry_run: bool = False, confirmation: str | None = None) -> results.Closure:
        """Close the tenant that the ledger was opened in, for good. It is complete only if `incomplete` is empty."""
        in_tenant = replace(self._call, caller=replace(self._call.caller, tenant=name))
        return tenants.close_tenant(in_tenant, dry_run=dry_run, confirmation=confirmation)

    @guarded
    def create_token(
        self, roles: list[str], *, label: str | None = None, subject: Name | None = None, expires: str = "90d"
    ) -> results.NewToken:
        """Make a token. Its secret is in the result's `token`, and cannot be had again."""
        return tokens.create_token(self._call, roles, tied_to=subject, expires=expires, label=label)

    @guarded
    def tokens(self) -> list[results.TokenView]:
        """Return the tenant's tokens and the people who have signed in to it, oldest first."""
        return tokens.list_tokens(self._call)

    @guarded
    def revoke_token(self, id: str) -> results.TokenView:
        """Revoke a token for good, or all that a person has been issued so far."""
        return tokens.revoke_token(self._call, id)


def _source(file: str | Path | IOBase) -> ingesting.Named | BinaryIO:
    if file == "":  # As a path, it would stand for the whole current folder.
        raise UsageError("A file's name is empty.")
    if isinstance(file, str | Path):
        named = ingesting.parse_source(str(file))
        return named.expanduser() if isinstance(named, Path) else named
    if isinstance(file, TextIOBase):
        raise UsageError("ingest reads bytes, and this stream gives text.", "open the file with the mode 'rb'")
    return cast(BinaryIO, file)
