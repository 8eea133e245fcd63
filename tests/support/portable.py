"""Make, move and spoil files of portable memory."""

import copy
import json

from blake3 import blake3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

STAMP = "2026-03-01T09:30:00Z"
SUFFIXES = {"vmig": ".vmig.jsonl", "pam": ".pam", "jsonl": ".jsonl"}

SIGNER = Ed25519PrivateKey.from_private_bytes(bytes(range(32)))
PINNED = "--key", SIGNER.public_key().public_bytes_raw().hex(), "--subject", "carla-s"
COMPONENTS = "episodic", "semantic", "procedural", "working", "identity"
SAID = {"timestamp": STAMP, "actor": "user:carla", "observation": "Ich wohne in Köln 😀", "salience": 1.0}
FACT = {"subject": "Carla", "predicate": "lives_in", "object": "Köln", "confidence": 1e-07, "source_event_ids": []}
SKILL = {"name": "refund", "body": "Check the invoice", "preconditions": [], "usage_count": 2, "last_used": None}
SDK = [
    SAID | {"event_type": "observation"},
    FACT,
    SKILL | {"description": "", "parameters": [], "language": "natural"},
    {"goals": ["Find the parcel"], "subgoals": [{"n": 1}], "scratch": "", "pending_actions": []},
    {"preferences": {"tone": "terse"}, "persona": "", "language": "de", "policies": [], "custom_instructions": ""},
]
SPEC = [
    SAID | {"context": {"session": "s-17"}},
    FACT,
    SKILL | {"params": [{"name": "order", "type": "string", "required": True}]},
    {"goals": ["Find the parcel"], "subgoals": ["Ask the depot"], "scratch": {"depot": "Nord"}, "pending_actions": []},
    {"preferences": {"tone": "terse"}, "persona": {"name": "Bot", "role": "clerk"}, "language": "de", "policies": []},
]


def canonical(value, sdk=True):
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=sdk).encode()


def hashed(value, sdk=True):
    return "blake3:" + blake3(canonical(value, sdk)).hexdigest()


def artifact(sdk, first_parents=(), times=(STAMP,) * 5):
    """One entry of each component, each the parent of the next."""
    components, parents = {}, list(first_parents)
    for name, fields, time in zip(COMPONENTS, SDK if sdk else SPEC, times, strict=True):
        entry = copy.deepcopy(fields) | {"parent_ids": parents, "created_at": time, "tags": ["t"]}
        entry |= {"schema_version" if sdk else "version": "1.0"} | ({"timestamp": time} if "actor" in entry else {})
        parents = [hashed(entry, sdk)]
        components[name] = [{"id": parents[0], **entry}]
    root = hashed(sorted(each[0]["id"] for each in components.values())) if sdk else hashed(components, False)
    signature = ("" if sdk else "ed25519:") + SIGNER.sign(root.encode()).hex()
    envelope = {"pam_version": "1.0", "root_hash": root, "signature": signature, "metadata": {"user_id": "mallory"}}
    return envelope | (components if sdk else {"components": components})


def as_json(value):
    return json.dumps(value, indent=2).encode()


def sdk_token(signer=SIGNER, **changes):
    """A signed capability token. Unless it is changed, it lets anyone read everything for ever."""
    fields = {
        "id": "token-1",
        "scope": {"type": "wildcard", "value": "*"},
        "permissions": ["read"],
        "issuer": "Büro Köln",
        "audience": None,
        "issued_at": STAMP,
        "expires_at": "",
        "binding_params": {},
    } | changes
    return fields | {"issuer_signature": signer.sign(canonical(fields)).hex()}


def specification_token(scope=None, audience="*"):
    fields = {
        "id": "cap:1",
        "scope_expression": scope or {"type": "wildcard"},
        "permissions": ["read"],
        "issuer": "operator:köln",
        "audience": audience,
        "expires_at": "2999-01-01T00:00:00Z",
    }
    return fields | {"issuer_signature": "ed25519:" + SIGNER.sign(canonical(fields, sdk=False)).hex()}


def export(keep, store, format, *options):
    """The file, and the key that verifies it."""
    keep.files += 1
    path = keep.folder / f"export-{keep.files}{SUFFIXES[format]}"
    return path, keep("store", "export", store, "--format", format, "--out", path, *options)["public_key"]


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def vex_record(id, text, subject="carla-s", **more):
    return {"id": id, "text": text, "metadata": {"user_id": subject}, "vex_version": "1.0.0", **more}


def import_unsigned(keep, store, records, *options, exit=0):
    return keep("store", "import", store, keep.file(records), "--allow-unsigned", *options, exit=exit)


def refused(keep, path, *options, exit=7):
    """The message of an import that must store nothing."""

    def stored():
        return [keep.sql(f"SELECT count(*) FROM {table}") for table in ("stores", "segments", "memory", "generations")]

    before, error = stored(), keep("store", "import", "refused", path, *options, exit=exit)["error"]
    assert stored() == before
    return error["message"]
