"""Feed the results of a drill's build to the comparison with an adopted store's own items."""

from dataclasses import dataclass

from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.histories import events
from sourcekeep.repair.engine.work import Built
from sourcekeep.repair.quality.fidelity import Comparison
from sourcekeep.repair.stores import entries, expirations


@dataclass(frozen=True)
class ComparingOutput:
    """The output that shows each finished segment to a comparison, as a reader would get it."""

    ledger: Ledger
    comparison: Comparison

    def keep(self, results: list[Built]) -> None:
        """Compare the complete results. Nothing of them is kept."""
        complete = [built for built in results if built.complete]
        if not complete:
            return
        with self.ledger.read() as tx:
            labels = events.labels(tx, [built.segment for built in complete])
            for built in complete:
                label = labels.get(built.segment.id)
                if label:
                    rebuilt = entries.from_parts(tx, [(built.segment, label, built.parts_in_order())], {})
                    unexpired = expirations.unexpired(tx, list(rebuilt), [built.segment])
                    self.comparison.add(built.segment.subject, unexpired)
