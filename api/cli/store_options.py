"""The options of a store, which `store add`, `store set` and `store adopt` share."""

from pathlib import Path
from typing import Any

from sourcekeep.api.cli.registry import optional
from sourcekeep.api.settings import record_files

# Each one's type and help.
_OPTIONS: dict[str, tuple[Any, str]] = {
    "writer": (str, "The model that writes notes or facts. Default: extractive."),
    "embedder": (str, "The model that embeds. Notes and graphs may have 'none'. Default: minilm."),
    "pipeline": (str, "Your own code in the writer's place: the name of a [pipelines] table in the settings."),
    "schema": (Path, "A graph's schema, in TOML or JSON. Default: the one that `store schema` prints."),
    "subject": (str, "Scope: only this subject. Default: the whole tenant."),
    "retention": (str, "Scope: only histories of this class."),
    "max_tokens": (int, "The most tokens for one repair or drill. Default: from the settings."),
    "max_usd": (float, "The most dollars for one repair or drill. Default: from the settings."),
    "max_seconds": (float, "The most seconds for one repair or drill. Default: from the settings."),
    "max_bytes": (int, "The largest size of one subject's notes. Default: 131072."),
    "drill_every": (str, "Drill this often, such as 1d. Default: never."),
    "drill_cron": (str, "Drill on this cron schedule instead, of five fields, in UTC."),
    "drill_sample": (int, "Scheduled drills rebuild only this many histories. Default: all."),
    "refresh_every": (str, "Repair this often, if anything has changed. Default: never."),
    "accept": (str, "Losses by policy that repairs accept without asking, such as expired,erased."),
    "rolling": (bool, "The store forgets what policy deletes, so expiry and erasure leave it recoverable."),
    "keep_secrets": (bool, "Leave keys, tokens and card numbers unmasked, for models, sinks and readers."),
    "reader": (str, "The model that answers probes in drills."),
    "default_gates": (bool, "Fail a rebuild that has clearly lost most of what it should hold. Default: on."),
    "min_coverage": (float, "Gate: the share of probes whose answer is in the store."),
    "min_retrieval": (float, "Gate: the share whose answer is in the top 10 hits."),
    "min_answers": (float, "Gate: the share that the reader answers."),
    "min_fidelity": (float, "Gate: the share of an adopted store's items that a rebuild gives back. Default: 0.7."),
    "keep_copy": (bool, "Seal an adopted store's items in the ledger at each reading, for `store restore`."),
    "max_latency_ms": (float, "Gate: the 95th percentile of ranking one probe."),
}

with_store_options = optional(_OPTIONS)


def parse_store_options(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the options that were given, in the form that operations take."""
    from sourcekeep.repair.builders.kg_schema import read_schema_file

    options = {name: value for name, value in flags.items() if value is not None}
    if "schema" in options:
        options["schema"] = read_schema_file(record_files.existing(options["schema"]))
    if "accept" in options:
        options["accept"] = options["accept"].replace(",", " ").split()
    return options
