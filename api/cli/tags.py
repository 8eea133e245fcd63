"""Print a report with the names of its tags, which the report itself knows only by their ids."""

from contextlib import suppress

from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.errors import Denied, NotFound


def reply_with_names(
    call: Invocation, store: str | None, fields: dict[str, object], text: str, exit_status: int = 0
) -> None:
    """Print the text with a name in the place of each id. Under --json, print the fields with `tag_names`."""
    import orjson

    names = _look_up_names(call, store, orjson.dumps(fields).decode() if call.as_json else text)
    for tag_id, name in names.items():
        text = text.replace(tag_id, name)
    call.reply({**fields, "tag_names": names}, text, exit_status)


def _look_up_names(call: Invocation, store: str | None, text: str) -> dict[str, str]:
    """Return the names of the tags that the text mentions, by id, as far as their probes remain and may be read."""
    from sourcekeep.api.operations import probes
    from sourcekeep.repair.quality.tags import ID_PATTERN

    mentioned = set(ID_PATTERN.findall(text))
    if store and mentioned:
        with suppress(Denied, NotFound):  # Policy may let this caller run a test, and not read content.
            return {tag.id: tag.name for tag in probes.list_tags(call.as_owner, store) if tag.id in mentioned}
    return {}
