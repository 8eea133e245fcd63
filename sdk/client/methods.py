"""What a user can call on a client. steps.py says how one generator serves both Client and AsyncClient."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

from sourcekeep import results
from sourcekeep.client import conventions
from sourcekeep.client.connection import Request
from sourcekeep.client.conventions import log
from sourcekeep.client.replies import to_result
from sourcekeep.client.steps import Result, Steps, method
from sourcekeep.errors import UsageError

_PAGE = 1000


class Methods:
    """The methods of Client and AsyncClient. `sourcekeep.open()` gives an object with the same ones."""

    # Histories

    @method
    def append(
        self, events: Iterable[Mapping[str, Any]], *, subject: str | None = None, retention: str | None = None
    ) -> Steps[results.Appended]:
        """Record events in the native format, and return once they are durable. With ids, it is safe to repeat."""
        events = conventions.list_of_events(events)
        return _ask(results.Appended, "POST", "events", events=events, subject=subject, retention=retention)

    @method
    def events(
        self,
        *,
        subject: str | None = None,
        history: str | None = None,
        original: bool = False,
        limit: int | None = None,
    ) -> Steps[list[results.Event]]:
        """Return raw events, in recorded order. `original` adds the record that each was read from."""
        return _ask_pages(results.Event, "events", limit, subject=subject, history=history, original=original)

    @method
    def histories(
        self, *, subject: str | None = None, history: str | None = None, limit: int | None = None
    ) -> Steps[list[results.History]]:
        """Return histories, with their retention classes, counts, deadlines and holds."""
        return _ask_pages(results.History, "histories", limit, subject=subject, history=history)

    @method
    def subjects(self, *, search: str | None = None, limit: int | None = None) -> Steps[list[results.Person]]:
        """Return people in the order of their names. `search` is any part of any of their names, in any case."""
        return _ask_pages(results.Person, "subjects", limit, search=search or None)

    @method
    def link_subjects(self, subjects: list[str]) -> Steps[results.Linked]:
        """Link subjects as one person, so that finding, holding, exporting and erasing cover them all."""
        return _ask(results.Linked, "POST", "links", subjects=subjects)

    @method
    def unlink_subject(self, subject: str, *, despite_holds: bool = False) -> Steps[results.Unlinked]:
        """Take a subject out of its person. While the person is on hold, that needs `despite_holds`."""
        return _ask(results.Unlinked, "DELETE", "links", subject=subject, despite_holds=despite_holds)

    # Stores

    @method
    def add_store(self, /, store: str, kind: str, **options: Any) -> Steps[results.Store]:
        """Declare a store, which a repair then builds. The options are those of `store add`, with underscores."""
        return _ask(results.Store, "POST", "stores", **options, name=store, kind=kind)

    @method
    def adopt_store(
        self, /, store: str, place: str, *, kind: str | None = None, **options: Any
    ) -> Steps[results.Store]:
        """Register a store that something else built. `place` names an [adoptable] table of the server's settings."""
        return _ask(results.Store, "POST", "adoptions", **options, name=store, place=place, kind=kind)

    @method
    def read_store(self, store: str, *, replace_copy: bool = False) -> Steps[results.Store]:
        """Read an adopted store now, and bring its copy up to date."""
        return _ask(results.Store, "POST", f"{_store_path(store)}/readings", replace_copy=replace_copy)

    @method
    def fidelity(self, store: str, *, subject: str | None = None) -> Steps[results.Fidelity]:
        """Return the last drill's fidelity by subject, with the adopted items that did not come back."""
        return _ask(results.Fidelity, "GET", f"{_store_path(store)}/fidelity", subject=subject)

    @method
    def add_probes(
        self, store: str, probes: Iterable[Mapping[str, Any]], *, replace: bool = False
    ) -> Steps[results.ProbesAdded]:
        """Seal probes into a store, for its drills. Each is as a line of the file for `store probes`."""
        listed = conventions.list_of_probes(probes)
        return _ask(results.ProbesAdded, "POST", f"{_store_path(store)}/probes", probes=listed, replace=replace)

    @method
    def tags(self, store: str) -> Steps[list[results.Tag]]:
        """Return the name of each tag that the store's reports give by its id."""
        reply = yield Request("GET", f"{_store_path(store)}/tags")
        return to_result(list[results.Tag], reply.get("tags"))

    @method
    def set_store(self, /, store: str, **options: Any) -> Steps[results.Store]:
        """Change a store's options. One that is given as None goes back to its default."""
        return _ask(results.Store, "PATCH", _store_path(store), **options)

    @method
    def remove_store(self, store: str, *, drop_orphans: bool = False) -> Steps[None]:
        """Remove a store and its items. The source stays."""
        yield Request("DELETE", _store_path(store), {"drop_orphans": drop_orphans})

    @method
    def store(self, store: str) -> Steps[results.Store]:
        """Return a store's options, generations and latest runs."""
        return _ask(results.Store, "GET", _store_path(store))

    @method
    def stores(self) -> Steps[list[results.Store]]:
        """Return the stores that the caller may see."""
        reply = yield Request("GET", "stores")
        return to_result(list[results.Store], reply.get("stores"))

    # Memory

    @method
    def items(
        self, store: str, *, subject: str | None = None, limit: int | None = None, capped: bool = False
    ) -> Steps[list[results.Item]]:
        """Return every item of a store or, with `capped`, only the notes that fit under its `max_bytes`."""
        return _ask_pages(results.Item, f"{_store_path(store)}/items", limit, subject=subject, all=not capped)

    @method
    def search(
        self, store: str, query: str, *, subject: str | None = None, k: int = 10, mode: str | None = None
    ) -> Steps[list[results.Hit]]:
        """Return the `k` items that match a query best, best first."""
        fields = {"query": query, "subject": subject, "k": k, "mode": mode}
        reply = yield Request("POST", f"{_store_path(store)}/search", fields)
        if reply.get("warning"):
            log.warning(reply["warning"])
        return to_result(list[results.Hit], reply.get("hits"))

    @method
    def context(
        self, store: str, query: str, *, subject: str | None = None, max_tokens: int = 1000
    ) -> Steps[results.Context]:
        """Return the best items that fit the budget, framed as data for a prompt."""
        path = f"{_store_path(store)}/context"
        return _ask(results.Context, "POST", path, query=query, subject=subject, max_tokens=max_tokens)

    # Rebuilding

    @method
    def recoverable(
        self, store: str, *, subject: str | None = None, generation: int | None = None, at: str | None = None
    ) -> Steps[results.Verdict]:
        """Return the verdict, which is true only if its status is `recoverable`."""
        path = f"{_store_path(store)}/recoverability"
        return _ask(results.Verdict, "GET", path, subject=subject, generation=generation, at=at)

    @method
    def spending(self, *, since: str | None = None, all_tenants: bool = False) -> Steps[results.Spending]:
        """Return what each store has spent on models since a time or a duration ago, or else in this month."""
        return _ask(results.Spending, "GET", "spending", since=since, all_tenants=all_tenants)

    @method
    def recoverable_all(self, *, at: str | None = None) -> Steps[results.StoreVerdicts]:
        """Return the verdict on each of the tenant's stores. It is true only if all are `recoverable`."""
        return _ask(results.StoreVerdicts, "GET", "recoverability", at=at)

    @method
    def recoverable_by_subject(
        self, store: str, *, status: results.Status | None = None, limit: int | None = None
    ) -> Steps[list[results.SubjectVerdict]]:
        """Return each subject's verdict, or only those of one status. An erased subject has no name."""
        path = f"{_store_path(store)}/recoverability/subjects"
        return _ask_pages(results.SubjectVerdict, path, limit, status=status)

    @method
    def repair(
        self,
        store: str,
        *,
        subject: str | None = None,
        full: bool = False,
        dry_run: bool = False,
        accept_loss: bool = False,
        drop_orphans: bool = False,
        confirmation: str | None = None,
        activate: bool = True,
    ) -> Steps[results.Job]:
        """Start a repair, of the store or of one subject in it. Pass the job to `wait`."""
        return _ask(
            results.Job,
            "POST",
            f"{_store_path(store)}/repairs",
            subject=subject,
            full=full,
            dry_run=dry_run,
            accept_loss=accept_loss,
            drop_orphans=drop_orphans,
            confirmation=confirmation,
            activate=activate,
        )

    @method
    def diff(
        self,
        store: str,
        *,
        subject: str | None = None,
        old: results.GenerationName | None = None,
        new: results.GenerationName | None = None,
    ) -> Steps[results.Difference]:
        """Return the items that one generation adds and removes: by default the waiting one, or else the active."""
        path = f"{_store_path(store)}/diff"
        fields = {"subject": subject, "from": old, "to": new, "limit": _PAGE}
        page = whole = yield from _ask(results.Difference, "GET", path, **fields)
        fields["waiting_id"] = whole.waiting_id
        while page.next_cursor:
            page = yield from _ask(results.Difference, "GET", path, **fields, cursor=page.next_cursor)
            whole.added.extend(page.added)
            whole.removed.extend(page.removed)
        return replace(whole, next_cursor=None)

    @method
    def activate(self, store: str, *, waiting_id: str | None = None) -> Steps[results.Job]:
        """Start switching to the generation that a repair left waiting. Pass the job to `wait`.

        Give the `waiting_id` of the diff that you reviewed, so that no newer generation is activated in its place.
        """
        return _ask(results.Job, "POST", f"{_store_path(store)}/activations", waiting_id=waiting_id)

    @method
    def drill(self, store: str, *, sample: int | None = None) -> Steps[results.Job]:
        """Start a drill, of all histories or of a sample. Pass the job to `wait`."""
        return _ask(results.Job, "POST", f"{_store_path(store)}/drills", sample=sample)

    @method
    def publish(self, store: str, sink: str, *, new_space: bool = False) -> Steps[results.Job]:
        """Start copying the active generation to a sink of the settings. Pass the job to `wait`."""
        return _ask(results.Job, "POST", f"{_store_path(store)}/publications", sink=sink, new_space=new_space)

    @method
    def restore_store(self, store: str, sink: str, *, subject: str | None = None) -> Steps[results.Job]:
        """Start writing an adopted store's copy to a sink of the settings. Pass the job to `wait`."""
        return _ask(results.Job, "POST", f"{_store_path(store)}/restorations", sink=sink, subject=subject)

    @method
    def job(self, job: results.Job | str) -> Steps[results.Job]:
        """Return a job as it is now."""
        return _ask(results.Job, "GET", _job_path(job))

    @method
    def cancel(self, job: results.Job | str) -> Steps[results.Job]:
        """Ask a job to stop, and return its state a moment later."""
        return _ask(results.Job, "DELETE", _job_path(job))

    @method
    def wait(self, job: results.Job | str, *, timeout: float | None = None) -> Steps[results.Job]:
        """Return a job once it has ended, however it ended: look at its `state`."""
        patience = conventions.Patience(timeout)
        while True:
            latest = yield from _ask(results.Job, "GET", _job_path(job))
            if latest.done:
                return latest
            yield patience.next_pause(latest)

    # Deletion

    @method
    def erase(
        self,
        *,
        subject: str | None = None,
        history: str | None = None,
        event: str | None = None,
        dry_run: bool = False,
        defer: bool = False,
        exact: bool = False,
        confirmation: str | None = None,
    ) -> Steps[results.Erasure]:
        """Erase, and return once the keys are destroyed. It is complete only if `incomplete` is empty."""
        return _ask(
            results.Erasure,
            "POST",
            "erasures",
            subject=subject,
            history=history,
            event=event,
            dry_run=dry_run,
            defer=defer,
            exact=exact,
            confirmation=confirmation,
        )

    @method
    def erase_subjects(
        self,
        subjects: list[str],
        *,
        dry_run: bool = False,
        defer: bool = False,
        exact: bool = False,
        confirmation: str | None = None,
    ) -> Steps[results.ListErasure]:
        """Erase a list of subjects. One that is blocked does not stop the others, so look at each `outcome`."""
        return _ask(
            results.ListErasure,
            "POST",
            "erasure-lists",
            subjects=subjects,
            dry_run=dry_run,
            defer=defer,
            exact=exact,
            confirmation=confirmation,
        )

    @method
    def sweep(self, *, dry_run: bool = False) -> Steps[results.Swept]:
        """Destroy what has passed its deadline, and finish the deletions that had to wait."""
        return _ask(results.Swept, "POST", "sweeps", dry_run=dry_run)

    @method
    def receipt(self, id: str) -> Steps[results.Receipt]:
        """Return the signed receipt of an erasure or a sweep."""
        reply = yield Request("GET", f"receipts/{_path_part(id)}")
        return cast(results.Receipt, reply)

    @method
    def report(self, since: str, until: str | None = None) -> Steps[results.PeriodReport]:
        """Sign a report for an auditor. The times are ISO 8601, or durations ago; a last day is included whole."""
        reply = yield Request("GET", "audit/report", {"since": since, "until": until})
        return cast(results.PeriodReport, reply)

    @method
    def request_erasure(
        self, subject: str, *, history: str | None = None, id: str | None = None
    ) -> Steps[results.ErasureRequest]:
        """Ask the privacy role to erase. With an id of your own, it is safe to repeat."""
        return _ask(results.ErasureRequest, "POST", "erasure-requests", subject=subject, history=history, id=id)

    @method
    def erasure_requests(
        self, *, subject: str | None = None, closed: bool = False
    ) -> Steps[list[results.ErasureRequest]]:
        """Return the open requests, oldest first. `closed` adds those that were decided."""
        return _ask_pages(results.ErasureRequest, "erasure-requests", None, subject=subject, closed=closed)

    @method
    def carry_out_request(
        self,
        id: str,
        *,
        subject: str | None = None,
        dry_run: bool = False,
        defer: bool = False,
        exact: bool = False,
        confirmation: str | None = None,
    ) -> Steps[results.Erasure]:
        """Erase what a request names, and close the request."""
        return _ask(
            results.Erasure,
            "POST",
            f"erasure-requests/{_path_part(id)}/carry-out",
            subject=subject,
            dry_run=dry_run,
            defer=defer,
            exact=exact,
            confirmation=confirmation,
        )

    @method
    def decline_request(self, id: str) -> Steps[results.ErasureRequest]:
        """Close a request, and erase nothing."""
        return _ask(results.ErasureRequest, "POST", f"erasure-requests/{_path_part(id)}/decline")

    @method
    def add_hold(
        self, subject: str, *, reason: str, history: str | None = None, exact: bool = False
    ) -> Steps[results.Hold]:
        """Keep a subject's data, or one history, from expiry and erasure."""
        return _ask(results.Hold, "POST", "holds", subject=subject, history=history, reason=reason, exact=exact)

    @method
    def holds(self, *, subject: str | None = None) -> Steps[list[results.Hold]]:
        """Return the holds in force, oldest first."""
        reply = yield Request("GET", "holds", {"subject": subject})
        return to_result(list[results.Hold], reply.get("holds"))

    @method
    def release_hold(self, id: str) -> Steps[results.Released]:
        """Release a hold, and finish the deferred erasures that only it blocked."""
        return _ask(results.Released, "DELETE", f"holds/{_path_part(id)}")

    # Tokens

    @method
    def tenants(self) -> Steps[list[results.Tenant]]:
        """Return the tenants whose tokens the caller may manage."""
        reply = yield Request("GET", "tenants")
        return to_result(list[results.Tenant], reply.get("tenants"))

    @method
    def close_tenant(
        self, name: str, *, dry_run: bool = False, confirmation: str | None = None
    ) -> Steps[results.Closure]:
        """Close the caller's own tenant for good. It is complete only if `incomplete` is empty."""
        return _ask(results.Closure, "POST", "tenant-closures", tenant=name, dry_run=dry_run, confirmation=confirmation)

    @method
    def create_token(
        self, roles: list[str], *, label: str | None = None, subject: str | None = None, expires: str = "90d"
    ) -> Steps[results.NewToken]:
        """Make a token. Its secret is in the result's `token`, and cannot be had again."""
        return _ask(results.NewToken, "POST", "tokens", roles=roles, label=label, subject=subject, expires=expires)

    @method
    def tokens(self) -> Steps[list[results.TokenView]]:
        """Return the tenant's tokens and the people who have signed in to it, oldest first."""
        reply = yield Request("GET", "tokens")
        return to_result(list[results.TokenView], reply.get("tokens"))

    @method
    def revoke_token(self, id: str) -> Steps[results.TokenView]:
        """Revoke a token for good, or all that a person has been issued so far."""
        return _ask(results.TokenView, "DELETE", f"tokens/{_path_part(id)}")


def _ask(kind: type[Result], http_method: str, path: str, /, **fields: Any) -> Steps[Result]:
    reply = yield Request(http_method, path, fields)
    return to_result(kind, reply)


def _ask_pages(kind: type[Result], path: str, limit: int | None, /, **fields: Any) -> Steps[list[Result]]:
    """Follow a list's cursor to its end, or to `limit`."""
    list_name = re.split("[/-]", path)[-1]  # A page's list is named for the last word of its path.
    listed: list[Result] = []
    cursor = None
    while limit is None or len(listed) < limit:
        page_size = _PAGE
        if limit is not None:
            page_size = min(_PAGE, limit - len(listed))
        page = yield Request("GET", path, {**fields, "cursor": cursor, "limit": page_size})
        listed += [to_result(kind, entry) for entry in to_result(list[Any], page.get(list_name))]

        conventions.warn_of_damage(page.get("unreadable") or page.get("damaged"), list_name)
        if cursor is None:
            conventions.warn_of_size_cap(page.get("did_not_fit", {}).get("items"))
        cursor = page.get("next_cursor")
        if not cursor:
            break
    return listed


def _store_path(store: str) -> str:
    return f"stores/{_path_part(store)}"


def _job_path(job: results.Job | str) -> str:
    return f"jobs/{_path_part(conventions.job_id(job))}"


def _path_part(name: str) -> str:
    """Refuse a name that could lead to another route."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError("A store's name, or an id, has only letters, digits, dots, dashes and underscores.")
    return name
