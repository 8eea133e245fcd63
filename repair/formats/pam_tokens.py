"""Read and write the capability tokens of Portable Agent Memory. pam_access.py decides what they allow.

A token says who may do what with which entries, and until when. It has a signature of its own, over its other fields.
A file's signature does not cover its tokens. So a file of ours that has a token also has a *notice*: a signed entry,
with no text, which says that a token is needed.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from uuid import uuid4

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sourcekeep.errors import UsageError
from sourcekeep.ledger.base.times import Clock, moment
from sourcekeep.repair.formats import pam_entries, pam_scopes, pam_sdk
from sourcekeep.repair.formats.pam_entries import PamEntry
from sourcekeep.repair.formats.pam_scopes import Scope
from sourcekeep.repair.formats.records import JsonObject
from sourcekeep.repair.formats.trust import public_key

READ = "read"
EXPORT = "export"
FILE_BINDING = "root_hash"  # the one of `binding_params` that ties a token to a file

_PERMISSIONS = (READ, "write", "derive", "redact", EXPORT, "rehydrate")
_DEFAULT_PERMISSIONS = "read,rehydrate"
_NOTICE_TAG = "token_required"
_SIGNATURE = "issuer_signature"
_ANYONE = "*"  # the specification's audience for a bearer token
_SDK_DEFAULTS: JsonObject = {"audience": None, "expires_at": "", "binding_params": {}}  # signed even if left out


@dataclass(frozen=True)
class TokenOptions:
    """What a user asks of an export's token, as they wrote it. With none of these, no token is issued."""

    expires: str | None = None
    audience: str | None = None
    scope: str | None = None
    permissions: str | None = None


@dataclass(frozen=True)
class Grant:
    """What a token allows."""

    scope: Scope
    permissions: tuple[str, ...]
    audience: str | None  # None if it is for whoever holds it
    expires_at: float | None  # None if it never expires
    id: str = field(default_factory=lambda: str(uuid4()))


@dataclass(frozen=True)
class Token:
    """A token as it was read. Nothing in it is verified yet."""

    grant: Grant
    bindings: JsonObject  # further conditions, which each issuer defines for itself
    signed_bytes: bytes
    signature: bytes


def grant_from(options: TokenOptions, clock: Clock) -> Grant | None:
    """Return the grant that the options ask for, or None if they ask for none. Raise UsageError if one is wrong."""
    if options == TokenOptions():
        return None

    expiry = moment(options.expires, clock, direction=+1)
    if expiry is None:
        raise UsageError("A capability token needs an expiry.", "add --expires, with a time or a duration such as 30d")
    expires_at = int(expiry)
    if expires_at <= clock.now():
        raise UsageError("The token would have expired already.", "give --expires a time in the future")

    scope = Scope()
    if options.scope is not None:
        scope = pam_scopes.parse(options.scope)
    return Grant(
        scope=scope,
        permissions=_parse_permissions(options.permissions),
        audience=_parse_audience(options.audience),
        expires_at=expires_at,
    )


def issue(grant: Grant, signer: Ed25519PrivateKey, root_hash: str, now: float) -> JsonObject:
    """Return a signed token in the SDK's dialect, bound to the file that has this root hash."""
    assert grant.expires_at is not None
    fields = {
        "id": grant.id,
        "scope": pam_scopes.to_sdk(grant.scope),
        "permissions": list(grant.permissions),
        "issuer": public_key(signer),
        "audience": grant.audience,
        "issued_at": _write_time(now),
        "expires_at": _write_time(grant.expires_at),
        "binding_params": {FILE_BINDING: root_hash},
    }
    signature = signer.sign(_signed_bytes(fields, sdk=True))
    return {**fields, _SIGNATURE: signature.hex()}


def read(fields: object) -> Token:
    """Read a token in either dialect. Raise ValueError if it is malformed."""
    if not isinstance(fields, dict):
        raise ValueError("it is not an object")

    sdk = "scope_expression" not in fields
    if sdk:
        fields = _SDK_DEFAULTS | fields
        scope = pam_scopes.from_sdk(_field(fields, "scope", dict))
        audience = _field(fields, "audience", str | None)
    else:
        scope = pam_scopes.from_specification(_field(fields, "scope_expression", dict))
        audience = _field(fields, "audience", str)
        if audience == _ANYONE:
            audience = None

    permissions = fields.get("permissions")
    if not pam_entries.is_string_list(permissions):
        raise ValueError("'permissions' is not a list of names")
    grant = Grant(
        scope=scope,
        permissions=tuple(permissions),
        audience=audience,
        expires_at=_read_expiry(_field(fields, "expires_at", str)),
        id=_field(fields, "id", str),
    )
    return Token(
        grant=grant,
        bindings=_field(fields, "binding_params", dict | None) or {},
        signed_bytes=_signed_bytes(fields, sdk=sdk),
        signature=_read_signature(_field(fields, _SIGNATURE, str)),
    )


def notice(grant: Grant, now: str) -> PamEntry:
    """Return the entry which says that a file needs a token. The grant's id gives each file its own root hash."""
    fields = {
        "created_at": now,
        "timestamp": now,
        "salience": 0.0,
        "tags": pam_entries.to_tags({_NOTICE_TAG: grant.id}),
    }
    return pam_sdk.new_entry("episodic", fields)


def is_notice(entry: PamEntry) -> bool:
    """Tell whether an entry says that its file needs a token."""
    return _NOTICE_TAG in pam_entries.from_tags(entry)


def _parse_permissions(text: str | None) -> tuple[str, ...]:
    if text is None:
        text = _DEFAULT_PERMISSIONS
    asked = {name.strip() for name in text.split(",")}
    if not asked.issubset(_PERMISSIONS):
        raise UsageError("A permission is not known.", f"choose from {', '.join(_PERMISSIONS)}")
    if READ not in asked:
        raise UsageError(f"A token without '{READ}' would let nobody use the file.", "add it to --permissions")
    return tuple(name for name in _PERMISSIONS if name in asked)


def _parse_audience(text: str | None) -> str | None:
    if text is None:
        return None
    audience = text.strip()
    if audience in ("", _ANYONE):  # An empty shell variable must not open the file to everyone.
        raise UsageError("The audience must be a name.", "leave out --audience for a token that any holder may use")
    return audience


def _signed_bytes(fields: JsonObject, *, sdk: bool) -> bytes:
    signed = {name: value for name, value in fields.items() if name != _SIGNATURE}
    return pam_entries.canonical_json(signed, sdk=sdk).encode("utf-8", "surrogatepass")


def _field(fields: JsonObject, name: str, expected_type: Any) -> Any:
    value = fields.get(name)
    if not isinstance(value, expected_type):
        raise ValueError(f"'{name}' is missing or of the wrong type")
    return value


def _write_time(seconds: float) -> str:
    """Spell a time with `+00:00`, as the SDK does. Before Python 3.11, its parser refuses a final Z."""
    return datetime.fromtimestamp(int(seconds), UTC).isoformat()


def _read_expiry(text: str) -> float | None:
    if not text:
        return None
    try:
        expiry = datetime.fromisoformat(text)
        if expiry.tzinfo is None:
            expiry = expiry.replace(tzinfo=UTC)
        return expiry.astimezone(UTC).timestamp()
    except (ValueError, OverflowError):
        raise ValueError("'expires_at' is not a time in ISO 8601") from None


def _read_signature(text: str) -> bytes:
    try:
        return bytes.fromhex(text.removeprefix("ed25519:"))
    except ValueError:
        raise ValueError("its signature is not in hex") from None
