"""Tags sort a user's probes by kind of fact, such as deadlines, so that each kind is reported and gated apart.

A tag's name is free text, and may be personal. So it is kept only inside the sealed probes, and goes with the last of
them. Whatever measures probes is handed them with an id in the place of each name. No report, job, message or signed
document can then hold a name, and only `stored_probes.list_tags` says which name an id stands for.
"""

import re
from dataclasses import replace

from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.stores.stores import Store

_ID_DIGITS = 10
ID_PATTERN = re.compile(rf"\btg_[0-9a-f]{{{_ID_DIGITS}}}\b")


def tag_id(store: Store, name: str) -> str:
    """Return the id of a tag. It is a keyed hash, and is the same in all of one store's drills and migrations."""
    digest = store.runtime.ledger.keys.digest("probe tag", store.row.id, name)
    return f"tg_{digest.hex()[:_ID_DIGITS]}"


def with_ids(store: Store, probe: Probe) -> Probe:
    """Return the probe with an id in the place of each tag's name."""
    return replace(probe, tags=tuple(tag_id(store, name) for name in probe.tags))
