"""A printed tour of the main job: register, build, rebuild, drill, erase, accept the loss, and restore."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec

from sourcekeep.api.demo.sandbox import STORES, Sandbox, open_sandbox
from sourcekeep.api.operations import erasures, local_stores, rebuilding, recall, sinks, stores, verdicts
from sourcekeep.api.presenters import deletion_text, history_text, item_text, rebuild_text, sink_text, verdict_text
from sourcekeep.repair.models.specs import EXTRACTIVE
from sourcekeep.repair.recall.search import Query, SearchOptions
from sourcekeep.results import Status

_PREFERRED_WRITER = "smollm2-360m"

# An agent's own notes about chen, and the sink that is that same file.
_OWN_NOTES = "- Has the reservation R8M2VD\n- Is allergic to sesame\n"
_OWN_FILE = "MEMORY.md"
_SETTINGS = f'[sinks.own]\nkind = "markdown"\npath = "{_OWN_FILE}"\nclasses = ["standard"]\n'


@dataclass(frozen=True)
class Summary:
    """What the tour showed, with each store's verdict at three points of it."""

    writer: str
    before_erasure: dict[str, Status]
    erased: int  # events
    after_erasure: dict[str, Status]
    after_accepting: dict[str, Status]
    restored: int  # items of an outside store


def run(writer: str | None, say: Callable[[str], None]) -> Summary:
    """Take the tour, and pass its text to `say`. With no writer, it uses a small model if one can run."""
    if writer is None:
        writer = _default_writer(say)
    with open_sandbox(writer, _SETTINGS) as sandbox:
        return _Tour(sandbox, say).take()


def _default_writer(say: Callable[[str], None]) -> str:
    if find_spec("llguidance") and find_spec("torch"):
        return _PREFERRED_WRITER
    say("The 'transformers' extra is not installed, so the writer is extractive, which uses no model.")
    return EXTRACTIVE


class _Tour:
    def __init__(self, sandbox: Sandbox, say: Callable[[str], None]):
        self._sandbox = sandbox
        self._call = sandbox.call
        self._say = say

    def take(self) -> Summary:
        sandbox = self._sandbox
        say = self._say

        say("1. Register three invented support tickets")
        say(history_text.ingest(sandbox.register_tickets()))

        say(f"\n2. Build three stores, with the writer {sandbox.writer}")
        for store in STORES:
            say(rebuild_text.repair(sandbox.build(store)))
        self._show_memory()

        say("\n3. Destroy the index, and rebuild it from source")
        say(verdict_text.verdict(verdicts.recoverable(self._call, "index")))
        stores.remove_store(self._call, "index")
        say("Removed index. Its source is untouched.")
        say(rebuild_text.repair(sandbox.build("index")))

        say("\n4. Drill: rebuild from source, under the store's limits, and throw the result away")
        for store in ("notes", "index"):  # The graph's build from scratch is proof too.
            say(rebuild_text.drill(rebuilding.drill(self._call, store)))
        before_erasure = self._show_verdicts()

        say("\n5. Erase bruno")
        erasure = erasures.erase(self._call, "bruno")
        say(deletion_text.erasure(erasure))
        after_erasure = self._show_verdicts()

        say("\n6. Accept the loss, and see what is left")
        for store in STORES:
            say(rebuild_text.repair(sandbox.repair(store, accept_loss=True)))
        self._show_memory()
        after_accepting = self._show_verdicts()

        say("\n7. Adopt an agent's own memory, lose it, and bring it back from its copy")
        restored = self._lose_and_restore()

        say("\nThe demo's ledger and keys are now deleted. To start your own: sourcekeep init")
        return Summary(
            writer=sandbox.writer,
            before_erasure=before_erasure,
            erased=erasure.events,
            after_erasure=after_erasure,
            after_accepting=after_accepting,
            restored=restored,
        )

    def _lose_and_restore(self) -> int:
        call = self._call
        path = call.service.place.home / _OWN_FILE
        path.write_text(_OWN_NOTES)
        local_stores.adopt_place(call, "agent", str(path), None, {"subject": "chen", "keep_copy": True})
        self._say(rebuild_text.drill(rebuilding.drill(call, "agent")))

        path.unlink()
        self._say(f"Deleted {_OWN_FILE}.")
        stores.read_store(call, "agent")
        self._say(verdict_text.verdict(verdicts.recoverable(call, "agent")))

        report = sinks.restore_copy(call, "agent", "own")
        self._say(sink_text.restored(report))
        self._say(item_text.links(recall.list_links(call, "agent")))
        return report.items

    def _show_memory(self) -> None:
        for store in ("notes", "graph"):
            page = recall.list_items(self._call, store)
            self._say(f"\n{item_text.items(page)}")

        query = Query("Who got their money back?")
        self._say(f"\nindex, asked: {query.text}")
        [hits] = recall.search(self._call, "index", [query], SearchOptions(k=1))
        self._say(f"{item_text.hits(hits)}\n")

    def _show_verdicts(self) -> dict[str, Status]:
        statuses = {}
        for store in STORES:
            verdict = verdicts.recoverable(self._call, store)
            self._say(verdict_text.verdict(verdict))
            statuses[store] = verdict.status
        return statuses
