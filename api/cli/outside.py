"""Commands for outside stores: store adopt, read, links, fidelity, publish and restore, and sink list and remove."""

from typing import Annotated, Any, Literal

import typer

from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.options import StoreName, Subject
from sourcekeep.api.cli.registry import app, command, group
from sourcekeep.api.cli.store_options import parse_store_options, with_store_options
from sourcekeep.api.cli.stores import store_group
from sourcekeep.api.presenters import item_text, sink_text, store_text

sink_group = group(app, "sink", "The places that stores were published to.")


@command(store_group, "adopt", "store adopt agent ~/.mem0/history.db --subject alice")
@with_store_options
def adopt_store(
    call: Invocation,
    name: StoreName,
    place: Annotated[
        str, typer.Argument(help="A file, a folder, a database's URL, or the name of an [adoptable] table.")
    ],
    format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Its kind: mem0, chroma, langgraph or another. Default: detected."),
    ] = None,
    table: Annotated[str | None, typer.Option(help="The table to read, for pgvector.")] = None,
    collection: Annotated[
        str | None, typer.Option(help="The collection to read, if Qdrant or Chroma has several.")
    ] = None,
    kind: Annotated[
        Literal["notes", "kg", "embeddings"] | None, typer.Option(help="What to rebuild it as. Default: by its format.")
    ] = None,
    **flags: Any,
) -> None:
    """Register a store that something else built, read-only, to drill it and ask whether it can be recovered."""
    from sourcekeep.api.operations import local_stores

    options = parse_store_options(flags)
    store = local_stores.adopt_place(
        call.as_owner, name, place, kind, options, format=format, table=table, collection=collection
    )
    call.reply(store, store_text.description)


@command(store_group, "read", "store read agent")
def read_store(
    call: Invocation,
    name: StoreName,
    replace_copy: Annotated[
        bool, typer.Option("--replace-copy", help="Even if the store now lacks most of the copy's items.")
    ] = False,
) -> None:
    """Read an adopted store now, and bring its copy up to date. `serve` does so every hour."""
    from sourcekeep.api.operations import stores

    store = stores.read_store(call.as_owner, name, replace_copy=replace_copy)
    has_fault = (store.adopted and store.adopted.fault) or (store.copy and store.copy.fault)
    call.reply(store, store_text.description, 1 if has_fault else 0)


@command(store_group, "fidelity", "store fidelity agent --subject alice")
def show_fidelity(call: Invocation, name: StoreName, subject: Subject = None) -> None:
    """Print the last drill's fidelity by subject, and the adopted items that would not come back."""
    from sourcekeep.api.operations import recall

    call.reply(recall.show_fidelity(call.as_owner, name, subject), item_text.fidelity)


@command(store_group, "links", "store links agent --subject alice")
def list_links(call: Invocation, name: StoreName, subject: Subject = None) -> None:
    """Print an adopted store's own items, and how each is linked to source: id, scope, deleted or none."""
    from sourcekeep.api.operations import recall

    page = recall.list_links(call.as_owner, name, subject)
    call.reply(page, item_text.links)


@command(store_group, "publish", "store publish notes --sink agent")
def publish(
    call: Invocation,
    name: StoreName,
    sink: Annotated[str, typer.Option(help="The name of a [sinks] table in the settings.")],
    new_space: Annotated[
        bool, typer.Option("--new-space", help="Let a pgvector table change its embedding space.")
    ] = False,
) -> None:
    """Copy the active generation to a sink, in plain text. Erasure and expiry follow it there."""
    from sourcekeep.api.operations import sinks

    report = sinks.publish(call.as_owner, name, sink, new_space=new_space)
    call.reply(report, sink_text.published)


@command(store_group, "restore", "store restore agent --sink agent")
def restore_copy(
    call: Invocation,
    name: StoreName,
    sink: Annotated[str, typer.Option(help="The name of a [sinks] table in the settings.")],
    subject: Subject = None,
) -> None:
    """Write an adopted store's copy to a sink, with the same ids, text, metadata and dates. No writer is called."""
    from sourcekeep.api.operations import sinks

    subject_hash = sinks.hash_for_restore(call.as_owner, name, subject)
    report = sinks.restore_copy(call.as_owner, name, sink, subject_hash)
    call.reply(report, sink_text.restored, report.exit_status)


@command(sink_group, "list", "sink list")
def list_sinks(call: Invocation) -> None:
    """List the sinks, and whether each has followed every deletion."""
    from sourcekeep.api.operations import sinks

    listed = sinks.list_sinks(call.as_owner)
    call.reply({"sinks": listed}, sink_text.sink_table(listed))


@command(sink_group, "remove", "sink remove agent")
def remove_sink(
    call: Invocation,
    name: Annotated[str, typer.Argument(metavar="SINK", help="The sink's name.")],
    abandon: Annotated[
        bool, typer.Option("--abandon", help="If it cannot be reached: give it up. Receipts will say so.")
    ] = False,
) -> None:
    """Take out of a sink all that was published to it, and stop listing it."""
    from sourcekeep.api.operations import sinks

    report = sinks.remove_sink(call.as_owner, name, abandon=abandon)
    call.reply(report, sink_text.removed(report, name))
