"""The tasks by which `sourcekeep --help` and the reference group the commands. List each new command here."""

from collections.abc import Collection

UNGROUPED = "Other commands"

SECTIONS = {
    "Get started": ("demo", "init", "doctor"),
    "Record and read history": ("ingest", "histories", "events"),
    "Build and use memory": ("store", "repair", "search", "context", "sink"),
    "Know that memory can be recovered": ("recoverable", "drill"),
    "Change models and watch their cost": ("migrate", "bench", "spending"),
    "Answer privacy requests": ("subjects", "export", "erase", "erasure-request", "hold", "receipt"),
    "Set policy and access": ("apply", "policy", "sweep", "token", "tenant"),
    "Audit the ledger": ("audit", "report", "verify", "checkpoint", "proof"),
    "Back up and restore": ("backup", "rehearse", "restore", "keys", "move"),
    "Serve agents and people": ("serve", "worker", "mcp", "capture-key"),
}


def by_task(commands: Collection[str]) -> dict[str, list[str]]:
    """Return the names of the commands under the titles of their tasks. Any that have none come last."""
    sections = {title: [name for name in names if name in commands] for title, names in SECTIONS.items()}
    grouped = {name for names in SECTIONS.values() for name in names}
    ungrouped = [name for name in commands if name not in grouped]
    if ungrouped:
        sections[UNGROUPED] = ungrouped
    return sections
