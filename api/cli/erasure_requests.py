"""Commands: erasure-request add, list, carry-out and decline."""

from functools import partial
from typing import Annotated

import typer

from sourcekeep.api.cli import inputs
from sourcekeep.api.cli.deletion import Receipt, report_erasure
from sourcekeep.api.cli.invocation import (
    DryRun,
    Exact,
    History,
    Invocation,
    RequiredSubject,
    Subject,
    Yes,
    app,
    command,
    group,
)
from sourcekeep.api.presenters import rendering

RequestId = Annotated[str, typer.Argument(metavar="ID")]
requests = group(app, "erasure-request", "Requests to be forgotten, which agents file and the privacy role decides.")


@command(requests, "add", "erasure-request add --subject alice")
def add_request(call: Invocation, subject: RequiredSubject, history: History = None) -> None:
    """File a request. Nothing is erased until it is carried out."""
    from sourcekeep.api.operations import erasure_requests

    filed = erasure_requests.file_request(call.as_owner, subject, history)
    call.reply(filed, rendering.block(f"Filed {filed.id}.", f"Next: sourcekeep erasure-request carry-out {filed.id}"))


@command(requests, "list", "erasure-request list")
def list_requests(
    call: Invocation,
    subject: Subject = None,
    closed: Annotated[bool, typer.Option("--closed", help="Also those that were decided.")] = False,
) -> None:
    """List the open requests, oldest first. A name is shown for as long as data is held under it."""
    from sourcekeep.api.operations import erasure_requests

    page = erasure_requests.list_requests(call.as_owner, subject, closed=closed)
    rows = [
        (r.id, r.subject, "(all)" if r.scope == "subject" else r.history, r.events, r.created, r.state, r.receipt)
        for r in page.requests
    ]
    header = ["REQUEST", "SUBJECT", "HISTORY", "EVENTS", "FILED", "STATE", "RECEIPT"]
    call.reply(page, rendering.table(header, rows, "No erasure request is open."))


@command(requests, "carry-out", "erasure-request carry-out rq_5f0c2a9d41b7e8c36a10 --receipt receipt.json")
def carry_out(
    call: Invocation,
    request_id: RequestId,
    subject: Subject = None,
    dry_run: DryRun = False,
    defer: Annotated[bool, typer.Option("--defer", help="As for erase: restrict what is blocked, for now.")] = False,
    exact: Exact = False,
    yes: Yes = False,
    receipt: Receipt = None,
) -> None:
    """Erase what a request names, as erase does, and close the request."""
    from sourcekeep.api.operations import erasure_requests

    receipt = receipt and inputs.writable(receipt)
    act = partial(erasure_requests.carry_out_request, call.as_owner, request_id, subject, defer=defer, exact=exact)
    report_erasure(call, call.after_preview(act, rendering.erasure, dry_run=dry_run, yes=yes), receipt)


@command(requests, "decline", "erasure-request decline rq_5f0c2a9d41b7e8c36a10")
def decline(call: Invocation, request_id: RequestId) -> None:
    """Close a request, and erase nothing."""
    from sourcekeep.api.operations import erasure_requests

    call.reply(erasure_requests.decline_request(call.as_owner, request_id), f"Declined {request_id}.")
