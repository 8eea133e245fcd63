"""Turn Gemini content, which is `{role, parts}`, into events. Gemini CLI, Qwen Code, AI Studio and ADK all store it.

The rule is that of `blocks.py`. A part has no type, and is known by the one field that it fills. Keys are in camel or
in snake case, and Python's library writes all the other fields too, as null.
"""

from collections.abc import Iterator

from pydantic.alias_generators import to_camel

from sourcekeep.ledger.importers import json_leaves, unknown_fields
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_object, first_of, one_or_many, role_of, without
from sourcekeep.ledger.importers.json_values import to_json
from sourcekeep.ledger.importers.messages import blocks, gemini_injected
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn

_CALLS = ("functionCall", "toolCall")  # The second is of a tool that the server runs.
_RESULTS = ("functionResponse", "toolResponse", "codeExecutionResult")
_MEDIA = ("inlineData", "fileData")
_KINDS = ("text", "executableCode", *_CALLS, *_RESULTS, *_MEDIA)
_REMARKS = ("thought", "thoughtSignature", "videoMetadata", "mediaResolution", "partMetadata")  # They hold no words.
# Gemini CLI gives one of these as a tool's result when the real one follows in parts of its own.
_RESULT_FOLLOWS = ("Tool execution succeeded.", "Binary content ")


def is_content(data: Json) -> bool:
    """Return whether a value is an object with a list of parts, of which one at least is surely Gemini's."""
    parts = as_object(data).get("parts")
    if not isinstance(parts, list):
        return False
    return any(isinstance(part, dict) and "type" not in part and _kind(part) for part in parts)


def is_well_formed(content: JsonObject) -> bool:
    """Return whether an object has parts, or else nothing but a role. Any other may hold words that we would miss."""
    return "parts" in content or fields_of(content).keys() <= {"role"}


def turns_of(content: JsonObject, tools: ToolNames, role: str | None = None) -> list[Turn]:
    """Return the turns of one content. Thinking alone gives none.

    `role` is for a caller who knows the speaker better than the content does. Content without a role is the user's,
    as it is for the API. A result is always a tool's. Raises ValueError if the content is not understood.
    """
    role = role or role_of(content.get("role") or "user")
    parts = list_parts(content.get("parts"))
    if role == "user":
        _require_understood(parts)
    authored: list[Json] = []
    split_off: list[Turn] = []
    for number, group in _group(parts, role):
        kept, turn = _divide(group, role, tools)
        authored += kept
        if turn:
            turn.part = number
            turn.original = content | {"parts": one_or_many(turn.original)}
            split_off.append(turn)

    spoken = [part for part in authored if not _is_thought(part)]
    spoken.sort(key=lambda part: _kind(part) in _CALLS)  # Calls come after the words.
    text = blocks.join_lines([_part_text(part, tools) for part in spoken])
    if not text.strip():
        return split_off
    main = Turn(role, text, content | {"parts": authored})
    if role == "assistant":
        return [main, *split_off]
    return [*split_off, main]


def turns_of_prompt(content: JsonObject, typed: str, tools: ToolNames) -> list[Turn]:
    """Return the turns of a prompt whose log says apart what was typed. The rest of what was sent is the program's."""
    turns = turns_of(content, tools, "user")
    split_off = [turn for turn in turns if turn.part]
    authored = [part for turn in turns if not turn.part for part in turn.original["parts"]]
    sent = text_of([part for part in authored if _kind(part) == "text"])
    typed, _ = gemini_injected.separate(typed)
    if typed.strip() in ("", sent.strip()):
        return turns

    if added := sent.replace(typed.strip(), "", 1).strip():
        number = max((turn.part for turn in split_off), default=0) + 1
        split_off.append(Turn("system", added, content | {"parts": [{"text": added}]}, part=number))
    own_parts = [{"text": typed}, *(part for part in authored if _kind(part) != "text")]
    return [*split_off, Turn("user", text_of(own_parts), content | {"parts": own_parts})]


def announces_files(part: Json) -> bool:
    """Return whether a part is a tool's result that stands for the parts after it."""
    response = as_object(fields_of(part).get("functionResponse")).get("response")
    return str(as_object(response).get("output")).startswith(_RESULT_FOLLOWS)


def text_of(content: Json) -> str:
    """Return a content, its parts or a plain text as one text. This is for what is never split: a system prompt."""
    parts = list_parts(as_object(content).get("parts", content))
    return blocks.join_lines([_part_text(part, {}) for part in parts if not _is_thought(part)])


def list_parts(parts: Json) -> list[Json]:
    """Return parts as a list. The libraries also take one part alone, and a plain text for a part."""
    return [part for part in one_or_many(parts) if part is not None]


def fields_of(data: Json) -> JsonObject:
    """Return the fields of an object that are not null, under their names in camel case."""
    return {to_camel(key) if "_" in key else key: value for key, value in as_object(data).items() if value is not None}


def _kind(part: Json) -> str:
    """Return the name of the field that a part fills, or an empty text if it is none that we know."""
    if isinstance(part, str):
        return "text"
    fields = fields_of(part)
    kinds = [kind for kind in _KINDS if kind in fields]
    if kinds == ["text"] and isinstance(fields["text"], list | dict):
        return ""
    return kinds[-1] if kinds else ""  # Some writers put an empty text beside a call.


def _require_understood(parts: list[Json]) -> None:
    """Raise ValueError if a prompt has no text, but has parts of an unknown kind in which its words may be."""
    unknown = []
    for part in parts:
        kind = _kind(part)
        if kind == "text":
            return
        if not kind:
            unknown.append(without(fields_of(part), *_REMARKS))
    texts = (leaf for leaf in json_leaves.leaves({"parts": unknown}) if isinstance(leaf.value, str))
    if names := unknown_fields.paths_of(texts):
        raise ValueError(f"it has text in {names}, where this format has it in 'parts[].text'")


def _is_thought(part: Json) -> bool:
    return bool(as_object(part).get("thought")) and _kind(part) not in _CALLS


def _group(parts: list[Json], role: str) -> Iterator[tuple[int, list[Json]]]:
    """Yield the parts with their places, each alone, but for the files that follow a part which announces them."""
    if role == "assistant":
        yield from ((number, [part]) for number, part in enumerate(parts, 1))
        return
    pieces = [piece for part in parts for piece in _cut_at_files(part)]
    start = 0
    while start < len(pieces):
        end = _end_of_group(pieces, start)
        yield start + 1, pieces[start:end]
        start = end


def _cut_at_files(part: Json) -> list[Json]:
    """Return a text that has files pasted into it as several parts, in which each mark stands alone."""
    text = _text_in(part)
    before, start, rest = text.partition(gemini_injected.FILES_START)
    if not start or text.strip() == start:
        return [part]
    files, end, after = rest.rpartition(gemini_injected.FILES_END)
    pieces = (before.rstrip(), start, files.strip(), end, after.strip())
    return [{"text": piece} for piece in pieces if piece]


def _end_of_group(parts: list[Json], start: int) -> int:
    following = range(start + 1, len(parts))
    if _text_in(parts[start]).strip() == gemini_injected.FILES_START:
        ends = [place + 1 for place in following if _text_in(parts[place]).strip() == gemini_injected.FILES_END]
        return max(ends, default=len(parts))
    if announces_files(parts[start]):
        return next((place for place in following if _kind(parts[place]) in _RESULTS), len(parts))
    return start + 1


def _text_in(part: Json) -> str:
    text = part if isinstance(part, str) else as_object(part).get("text")
    return text if isinstance(text, str) else ""


def _turn_of_files(group: list[Json], tools: ToolNames) -> Turn:
    """A file is not the person's own words, even where they named it."""
    name: str | None = "attachment"
    if announces_files(group[0]):
        name = _result(group[0], "functionResponse", tools).name
    return Turn("tool", text_of(group).strip(), group, name)


def _divide(group: list[Json], role: str, tools: ToolNames) -> tuple[list[Json], Turn | None]:
    """Return what of a group of parts belongs to the content's author, and a turn for what does not."""
    if len(group) > 1:
        return [], _turn_of_files(group, tools)
    (part,) = group
    kind = _kind(part)
    if kind in _RESULTS:
        return [], _result(part, kind, tools)
    if role != "user" or _is_thought(part):
        return [part], None
    if kind == "text":
        typed, added = gemini_injected.separate(_part_text(part, tools))
        if added and typed:
            return [{"text": typed}], Turn("system", added, {"text": added})
        if added:
            return [], Turn("system", added, part)
    elif kind not in _MEDIA and (text := _part_text(part, tools)):
        return [], Turn("system", text, part)  # It is kept, though nothing shows that the person wrote it.
    return [part], None


def _result(part: JsonObject, kind: str, tools: ToolNames) -> Turn:
    result = fields_of(fields_of(part)[kind])
    if kind == "codeExecutionResult":
        return Turn("tool", blocks.text_of(result.get("output") or result.get("outcome")), part, "code_execution")
    name = first_of(result, "name", "toolType") or tools.get(str(result.get("id")))
    response = blocks.result_in(without(result, "parts"), ["response"])
    text = blocks.join_lines([blocks.result_text(response), text_of(result.get("parts"))])
    return Turn("tool", text, part, name if isinstance(name, str) else None)


def _part_text(part: Json, tools: ToolNames) -> str:
    if not isinstance(part, dict):
        return blocks.text_of(part)
    kind = _kind(part)
    fields = fields_of(part)
    if not kind:
        unknown = {key: value for key, value in fields.items() if key not in _REMARKS}
        return to_json(unknown).decode() if unknown else ""
    if kind == "text":
        return blocks.text_of(fields[kind])
    value = fields_of(fields[kind])
    if kind in _CALLS:
        return blocks.call_text({"name": value.get("toolType")} | value, tools)
    if kind in _MEDIA:
        return _placeholder(value)
    if kind == "executableCode":
        return blocks.text_of(value.get("code"))
    return _result(part, kind, tools).text


def _placeholder(media: JsonObject) -> str:
    """Return what stands in the text for a picture or another file, such as `[image]`."""
    kind = str(media.get("mimeType")).partition("/")[0]
    if kind not in ("image", "audio", "video"):
        kind = "file"
    return f"[{kind}]"
