"""Commands: receipt list and show."""

from sourcekeep.api.cli import terminal
from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.options import Id
from sourcekeep.api.cli.registry import app, command, group
from sourcekeep.api.presenters import deletion_text

receipt_group = group(app, "receipt", "The signed receipts of erasures and sweeps.")


@command(receipt_group, "list", "receipt list")
def list_receipts(call: Invocation) -> None:
    """List the receipts."""
    from sourcekeep.api.operations import receipts

    page = receipts.list_receipts(call.as_owner)
    call.reply(page, deletion_text.receipt_table(page.receipts))


@command(receipt_group, "show", "receipt show er_4kq7m2x9wtab > receipt.json")
def show_receipt(call: Invocation, receipt_id: Id) -> None:
    """Print a receipt, as JSON."""
    from sourcekeep.api.operations import receipts

    receipt = receipts.get_receipt(call.as_owner, receipt_id)
    terminal.print_json(receipt)
