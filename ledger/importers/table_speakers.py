"""Decide which of a table's speakers is the subject, so that nobody else's words are taken as theirs."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple
from unicodedata import normalize

from sourcekeep.ledger.importers.fields import known_role
from sourcekeep.ledger.importers.options import InDoubt

_WHICH = "the table has several speakers, and does not say which is the subject: pass --role SPEAKER=user"


class Speaker(NamedTuple):
    """Who speaks in a row."""

    role: str
    name: str | None


class Speakers:
    """The speakers of one table. One who has no role is the subject only if nobody else can be."""

    def __init__(self, chosen_roles: Mapping[str, str]):
        self._chosen_roles = {_key(speaker): role for speaker, role in chosen_roles.items()}
        self._known: dict[str, set[str]] = defaultdict(set)  # by subject: the speakers who are surely that person
        self._assumed: dict[str, str] = {}  # by subject: the only speaker who could be that person

    def stated(self, subject: str, role: str | None, name: str | None) -> Speaker | None:
        """Return a row's speaker if the table or the user gives the role, and remember who is the subject."""
        speaker = self._with_role(subject, role, name)
        if speaker and speaker.role == "user":
            self._known[subject].add(_key(name))
        return speaker

    def inferred(self, subject: str, name: str) -> Speaker:
        """Return the speaker of a row that has a name and no role. Raises InDoubt if that cannot be told."""
        if subject in self._known and subject not in self._assumed:
            if _key(name) in self._known[subject]:
                return Speaker("user", name)
            return Speaker("assistant", name)
        self._assumed.setdefault(subject, _key(name))
        self.require_one(subject, name)
        return Speaker("user", name)

    def require_one(self, subject: str, name: str | None) -> None:
        """Raise InDoubt if this speaker counts as the subject, and another was assumed to be."""
        if subject in self._assumed and self._assumed[subject] != _key(name):
            raise InDoubt(_WHICH)

    def _with_role(self, subject: str, role: str | None, name: str | None) -> Speaker | None:
        chosen = self._chosen_roles.get(_key(name)) or self._chosen_roles.get(_key(role))
        stated_role = chosen or known_role(role)
        if stated_role:
            return Speaker(stated_role, name)
        if role:
            raise ValueError("its role is not user, assistant, system or tool: pass --role SPEAKER=ROLE")
        if role_in_name := known_role(name):
            return Speaker(role_in_name, None)
        if name and _key(name) == _key(subject):
            return Speaker("user", name)
        return None


def _key(name: str | None) -> str:
    """Return a name in one spelling, whatever its case and however its accents are composed."""
    return normalize("NFKC", name or "").casefold()
