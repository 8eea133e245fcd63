"""Commands for stores outside the ledger: store adopt, links and publish, sink list and remove."""

from typing import Annotated, Any, Literal

import typer

from sourcekeep.api.cli.invocation import Invocation, StoreName, Subject, app, command, group
from sourcekeep.api.cli.stores import given_options, store, with_options
from sourcekeep.api.presenters import rendering

Format = Literal["mem0", "qdrant", "pgvector", "mcp-memory", "markdown", "vmig"]


@command(store, "adopt", "store adopt agent ~/.mem0/history.db --subject alice")
@with_options
def adopt(
    call: Invocation,
    name: StoreName,
    place: Annotated[
        str, typer.Argument(help="A file, a folder, a PostgreSQL or Qdrant URL, or the name of an [adoptable] table.")
    ],
    format: Annotated[Format | None, typer.Option(help="Default: detected.")] = None,
    table: Annotated[str | None, typer.Option(help="Of pgvector.")] = None,
    collection: Annotated[str | None, typer.Option(help="Of Qdrant, if it has several.")] = None,
    kind: Annotated[
        Literal["notes", "kg", "embeddings"] | None, typer.Option(help="What to rebuild it as. Default: by its format.")
    ] = None,
    **options: Any,
) -> None:
    """Register a store that something else built, read-only, to drill it and ask whether it can be recovered."""
    from sourcekeep.api.operations import stores
    from sourcekeep.repair.connectors.detection import locate

    location = place if place in call.service.settings.adoptable else locate(place, format, table, collection)
    call.reply(stores.adopt_store(call.as_owner, name, location, kind, given_options(options)), rendering.store)


@command(store, "links", "store links agent --subject alice")
def links(call: Invocation, name: StoreName, subject: Subject = None) -> None:
    """Print an adopted store's own items, and how each is linked to source: id, scope, deleted or none."""
    from sourcekeep.api.operations import recall

    page = recall.list_links(call.as_owner, name, subject)
    rows = [(each.link, each.id, each.subject, each.text) for each in page.items]
    call.reply(page, rendering.table(["LINK", "ITEM", "SUBJECT", "TEXT"], rows, "It holds no items."))


@command(store, "publish", "store publish notes --sink agent")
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

    done = sinks.publish(call.as_owner, name, sink, new_space=new_space)
    text = rendering.block(
        f"{done.store}: generation {done.generation} is in '{done.sink}', as {rendering.count(done.items, 'item')}",
        done.others and f"It also holds {rendering.count(done.others, 'item')} that something else wrote.",
        done.embedder and f"Its readers must embed their queries with {done.embedder} (the space {done.space}).",
        done.stale and f"{rendering.count(done.stale, 'event')} not yet reflected.\n  Next: sourcekeep repair {name}",
    )
    call.reply(done, text)


sink_group = group(app, "sink", "The places that stores were published to.")


@command(sink_group, "list", "sink list")
def list_sinks(call: Invocation) -> None:
    """List the sinks, and whether each has followed every deletion."""
    from sourcekeep.api.operations import sinks

    found = sinks.list_sinks(call.as_owner)
    states = (
        f"PURGE DUE. {s.fault or 'Run: sourcekeep sweep'}" if s.purge_due else "behind" if s.behind else "current"
        for s in found
    )
    rows = [(s.name, s.kind, s.store, s.generation, s.published, state) for s, state in zip(found, states, strict=True)]
    empty = "Nothing is published. Try: sourcekeep store publish STORE --sink NAME"
    call.reply(
        {"sinks": found}, rendering.table(["SINK", "KIND", "STORE", "GENERATION", "PUBLISHED", "STATE"], rows, empty)
    )


@command(sink_group, "remove", "sink remove agent")
def remove_sink(
    call: Invocation,
    name: Annotated[str, typer.Argument(metavar="SINK")],
    abandon: Annotated[
        bool, typer.Option("--abandon", help="If it cannot be reached: give it up. Receipts will say so.")
    ] = False,
) -> None:
    """Take out of a sink all that was published to it, and stop listing it."""
    from sourcekeep.api.operations import sinks

    done = sinks.remove_sink(call.as_owner, name, abandon=abandon)
    text = f"Abandoned '{name}'. What it holds is beyond erasure, and later receipts say so."
    call.reply(done, text if done.items is None else f"Removed {rendering.count(done.items, 'item')} from '{name}'.")
