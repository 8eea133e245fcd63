"""Commands: tenant list and close."""

from functools import partial
from typing import Annotated

import typer

from sourcekeep.api.cli import outputs
from sourcekeep.api.cli.deletion import write_receipt
from sourcekeep.api.cli.invocation import Invocation, after_preview
from sourcekeep.api.cli.options import DryRun, ReceiptFile, Yes
from sourcekeep.api.cli.registry import app, command, group
from sourcekeep.api.presenters import tenant_text
from sourcekeep.errors import UsageError

tenant_group = group(app, "tenant", "List the tenants, or close one.")


@command(tenant_group, "list", "tenant list")
def list_tenants(call: Invocation) -> None:
    """List the tenants, including those that were closed."""
    from sourcekeep.api.operations import tenants

    listed = tenants.list_tenants(call.as_owner)
    call.reply({"tenants": listed}, tenant_text.tenant_table(listed))


@command(tenant_group, "close", "tenant close acme --receipt receipt.json")
def close_tenant(
    call: Invocation,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The tenant's name.")],
    dry_run: DryRun = False,
    yes: Yes = False,
    receipt: ReceiptFile = None,
) -> None:
    """Erase all of a tenant's data, remove its stores, revoke its tokens and refuse new events, for good.

    What a hold or a minimum retention keeps is restricted now, and erased once nothing blocks that.
    """
    from sourcekeep.api.operations import tenants
    from sourcekeep.api.operations.calls import call_as_owner

    if call.tenant not in (name, "default"):
        raise UsageError("NAME and --tenant name different tenants, so nothing was done.", "leave out --tenant")

    receipt = receipt and outputs.writable(receipt)
    act = partial(tenants.close_tenant, call_as_owner(call.service, name, call.purpose))
    report = after_preview(
        act, tenant_text.closure, dry_run=dry_run, yes=yes, is_harmless=lambda preview: preview.was_closed
    )

    write_receipt(receipt, report.receipt)
    call.reply(report, tenant_text.closure)
    if report.incomplete:
        call.exit_status = 1
