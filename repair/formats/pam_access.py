"""Decide what capability tokens let an importer take from a file. There is no I/O here.

- A file that has no token, is given none and asks for none may be taken whole.
- Tokens that the importer presents take the place of those in the file.
- A token for another audience is ignored. Every other must be signed by the key that the importer pins.
- A token counts if it has not expired, grants `read`, and has no condition that is unknown or unmet.
- If no token counts, nothing is taken. Otherwise an entry is taken under the longest-lived token that covers it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sourcekeep.errors import Denied, TooLarge, UsageError
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.log.checkpoints import Verifier
from sourcekeep.repair.formats import pam_tokens
from sourcekeep.repair.formats.pam_entries import PamEntry
from sourcekeep.repair.formats.pam_tokens import EXPORT, FILE_BINDING, READ, Grant, Token
from sourcekeep.repair.formats.trust import NotAuthentic, Trust, format_key

_MAX_TOKENS = 100  # each is tried on every entry
_MAX_SHOWN = 100  # characters that a message shows of a name that came from a token
_ASK_FOR_TOKEN = "ask the file's sender for a new token, and pass it as --token"


class NotGranted(Denied):
    """No capability token lets this importer take anything from the file."""

    code = "not_granted"

    def __init__(self, cause: str, next_step: str = _ASK_FOR_TOKEN):
        super().__init__(f"Nothing was imported: {cause}.", next_step)


@dataclass(frozen=True)
class FileTokens:
    """What a verified file says about its tokens."""

    listed: object  # its `capability_tokens`, which may be anything
    required: bool  # whether a signed entry says that a token is needed
    root_hash: str


def valid_grants(file: FileTokens, trust: Trust, now: float) -> list[Grant]:
    """Return what the tokens grant, longest-lived first, or an empty list if the file is not governed by any.

    Raise if it is governed by tokens and none of them counts.
    """
    tokens = _read_tokens(trust.tokens or file.listed)
    if not tokens:
        if file.required:
            raise NotGranted("the file needs a capability token, and its token has been removed")
        return []

    addressed = [token for token in tokens if token.grant.audience in (None, trust.audience)]
    if not addressed:
        raise _wrong_audience(tokens[0].grant, trust.audience)

    grants = []
    objections = []
    for token in addressed:
        _check_signature(token, trust.key)
        objection = _objection(token, file.root_hash, now)
        if objection:
            objections.append(objection)
        else:
            grants.append(token.grant)
    if not grants:
        raise NotGranted(f"the capability token {objections[0]}")
    return sorted(grants, key=_generosity, reverse=True)


def grant_for(entry: PamEntry, grants: Sequence[Grant]) -> Grant | None:
    """Return the first of the grants that covers the entry, or None if none does."""
    for grant in grants:
        if grant.scope.covers(entry):
            return grant
    return None


def _read_tokens(listed: object) -> list[Token]:
    if listed is None:
        return []
    if not isinstance(listed, list | tuple):
        raise NotAuthentic("'capability_tokens' is not a list")
    if len(listed) > _MAX_TOKENS:
        message = f"Nothing was imported: there are over {_MAX_TOKENS} capability tokens."
        raise TooLarge(message, "pass your own as --token")
    try:
        return [pam_tokens.read(fields) for fields in listed]
    except ValueError as error:
        raise NotAuthentic(f"a capability token is damaged: {error}", _ASK_FOR_TOKEN) from None


def _wrong_audience(grant: Grant, audience: str | None) -> NotGranted:
    cause = f"the capability token is for the audience {_shown(grant.audience)}"
    if audience is None:
        return NotGranted(f"{cause}, and no audience was given", "if that is you, say so with --audience")
    return NotGranted(f"{cause}, and not for {_shown(audience)}")


def _check_signature(token: Token, key: bytes | None) -> None:
    """Raise unless the pinned key signed the token. The name in its `issuer` proves nothing."""
    if key is None:
        message = "The file has a capability token, which must be checked against a key."
        raise UsageError(message, "get the issuer's public key from the issuer, and pass it as --key")
    verifier = Verifier("", key)
    if not verifier.accepts(token.signature, token.signed_bytes):
        cause = f"a capability token was changed, or was not issued by the key {format_key(key)}"
        raise NotAuthentic(cause, _ASK_FOR_TOKEN)


def _objection(token: Token, root_hash: str, now: float) -> str | None:
    """Return why an authentic token does not count, or None if it does."""
    grant = token.grant
    if grant.expires_at is not None and grant.expires_at <= now:
        return f"expired at {iso_second(grant.expires_at)}"
    if READ not in grant.permissions:
        return f"does not grant the permission '{READ}'"
    if token.bindings.get(FILE_BINDING, root_hash) != root_hash:
        return "was issued for another file"
    unknown_conditions = token.bindings.keys() - {FILE_BINDING}
    if unknown_conditions:
        return f"sets the condition {_shown(min(unknown_conditions))}, which Sourcekeep cannot enforce"
    return None


def _generosity(grant: Grant) -> tuple[float, bool]:
    """Order grants by how long they last, and then by whether they allow an export."""
    return grant.expires_at or math.inf, EXPORT in grant.permissions


def _shown(name: str | None) -> str:
    """Quote a name, with its control characters escaped."""
    return repr((name or "")[:_MAX_SHOWN])
