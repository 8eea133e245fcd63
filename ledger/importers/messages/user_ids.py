"""Choose the subject where a product keeps its own id of each chat's user."""

from sourcekeep.ledger.importers.fields import Json, name_of
from sourcekeep.ledger.importers.options import Options


class UserIds:
    """Takes a product's id of the user for the subject, unless the options or the file name one."""

    def __init__(self, field: str, options: Options):
        self._field = field
        self._options = options
        self._first: str | None = None

    def subject_of(self, user_id: Json, *scopes: Json) -> str:
        """Return the subject of the chat that these objects describe. Raises ValueError if there is none."""
        options = self._options
        if named := options.named_in(*scopes):
            return named
        user = name_of(user_id, self._field)
        if user is None or options.subject_field:
            return options.subject_of()
        self._first = self._first or user
        if options.subject and user != self._first:
            advice = f"To file each under their own id, pass --subject-field {self._field}"
            options.warn(f"The chats of several users are all filed under the one in --subject. {advice}.")
        return options.subject or user
