"""Commands: erasure-request add, list, carry-out and decline."""

from functools import partial
from typing import Annotated

import typer

from sourcekeep.api.cli import outputs
from sourcekeep.api.cli.deletion import reply_with_erasure
from sourcekeep.api.cli.invocation import Invocation, after_preview
from sourcekeep.api.cli.options import DryRun, Exact, History, Id, ReceiptFile, RequiredSubject, Subject, Yes
from sourcekeep.api.cli.registry import app, command, group
from sourcekeep.api.presenters import deletion_text
from sourcekeep.api.presenters.layout import block

request_group = group(
    app, "erasure-request", "Requests to be forgotten, which agents file and the privacy role decides."
)


@command(request_group, "add", "erasure-request add --subject alice")
def add_request(call: Invocation, subject: RequiredSubject, history: History = None) -> None:
    """File a request. Nothing is erased until it is carried out."""
    from sourcekeep.api.operations import erasure_requests

    request = erasure_requests.file_request(call.as_owner, subject, history)
    text = block(
        f"Filed {request.id}. It is due by {request.due}.", f"Next: sourcekeep erasure-request carry-out {request.id}"
    )
    call.reply(request, text)


@command(request_group, "list", "erasure-request list")
def list_requests(
    call: Invocation,
    subject: Subject = None,
    closed: Annotated[bool, typer.Option("--closed", help="Also those that were decided.")] = False,
) -> None:
    """List the open requests, oldest first. A name is shown for as long as data is held under it."""
    from sourcekeep.api.operations import erasure_requests

    page = erasure_requests.list_requests(call.as_owner, subject, closed=closed)
    call.reply(page, deletion_text.request_table(page.requests))


@command(request_group, "carry-out", "erasure-request carry-out rq_5f0c2a9d41b7e8c36a10 --receipt receipt.json")
def carry_out_request(
    call: Invocation,
    request_id: Id,
    subject: Subject = None,
    dry_run: DryRun = False,
    defer: Annotated[bool, typer.Option("--defer", help="As for erase: restrict what is blocked, for now.")] = False,
    exact: Exact = False,
    yes: Yes = False,
    receipt: ReceiptFile = None,
) -> None:
    """Erase what a request names, as erase does, and close the request."""
    from sourcekeep.api.operations import erasure_requests

    receipt = receipt and outputs.writable(receipt)
    act = partial(erasure_requests.carry_out_request, call.as_owner, request_id, subject, defer=defer, exact=exact)
    report = after_preview(act, deletion_text.erasure, dry_run=dry_run, yes=yes)
    reply_with_erasure(call, report, receipt)


@command(request_group, "decline", "erasure-request decline rq_5f0c2a9d41b7e8c36a10")
def decline_request(call: Invocation, request_id: Id) -> None:
    """Close a request, and erase nothing."""
    from sourcekeep.api.operations import erasure_requests

    request = erasure_requests.decline_request(call.as_owner, request_id)
    call.reply(request, f"Declined {request_id}.")
