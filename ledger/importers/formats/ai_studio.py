"""The prompts that Google AI Studio saves to Drive: one chat a file, as a list of chunks without ids."""

from collections import Counter
from collections.abc import Iterable, Iterator

from sourcekeep.ledger.histories.event_records import Origin, Record
from sourcekeep.ledger.importers import json_leaves, unknown_fields
from sourcekeep.ledger.importers.fields import Json, JsonObject, also_about, as_list, as_object, role_of, without
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import blocks, gemini_content, system_instruction
from sourcekeep.ledger.importers.messages.blocks import Turn
from sourcekeep.ledger.importers.messages.chats import Chat
from sourcekeep.ledger.importers.messages.records import Entry, draft_records, list_entries, objects_in, read_or_skip
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_NAME = "ai-studio"
_MEDIA = {
    "driveImage": "[image]",
    "inlineImage": "[image]",
    "driveAudio": "[audio]",
    "inlineAudio": "[audio]",
    "driveVideo": "[video]",
    "youtubeVideo": "[video]",
    "driveDocument": "[file]",
    "inlineFile": "[file]",
}
_ACTIONS = ("executableCode", "codeExecutionResult", "functionCall", "functionResponse")
_KNOWN = (
    *("role", "id", "text", "parts", "createTime", "updateTime", "finishReason", "errorMessage", "safetyRatings"),
    *("grounding", "thoughtSignatures", "thinkingLevel", "branchParent", "branchChildren", "videoMetadata"),
)


def recognises(data: Json) -> bool:
    return any(isinstance(prompt.get("chunkedPrompt"), dict) for prompt in objects_in(data))


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    repeats: Counter[str] = Counter()
    for entry in list_entries(values):
        yield from read_or_skip(entry.where, _read_prompt, entry, repeats, options)


def _read_prompt(entry: Entry, repeats: Counter[str], options: Options) -> Iterator[Record | Skipped]:
    """Read one chat. Its 'pendingInputs' were never sent, and are left out."""
    prompt = as_object(entry.data)
    if not isinstance(prompt.get("chunkedPrompt"), dict):
        raise ValueError("it is not a prompt with a 'chunkedPrompt'")
    chunks = prompt["chunkedPrompt"].get("chunks") or []
    if not isinstance(chunks, list):
        raise ValueError("'chunks' must be a list")

    if "systemInstruction" not in prompt:
        unknown_fields.require_no_words(prompt, "chunkedPrompt", "runSettings", "citations", expected="chunkedPrompt")

    drafts = []
    for number, chunk in enumerate(chunks, 1):
        place = f"{entry.where}, chunk {number}"
        for draft in read_or_skip(place, _read_chunk, place, number, chunk, options):
            if isinstance(draft, Skipped):
                yield draft
            else:
                drafts.append(draft)
    if not drafts:
        return

    chat_time = next((draft.time for draft in drafts if draft.time is not None), None)
    for draft in drafts:
        draft.also_about = also_about(prompt)
        draft.chat_time = chat_time
    chat = Chat(options.subject_of(prompt), None, repeats)
    records = [*chat.add(drafts), *chat.flush()]
    yield from system_instruction.records_of(prompt.get("systemInstruction"), records[0])
    yield from records


def _read_chunk(where: str, number: int, chunk: Json, options: Options) -> Iterator[Record]:
    if not isinstance(chunk, dict):
        raise ValueError("the chunk is not a JSON object")
    time = options.logged_time(chunk.get("createTime"))
    for record in draft_records(where, _turns_of(chunk), str(number), time=time, format=_NAME):
        if time is not None:  # A chat that was branched or copied repeats its parent's chunks, with their times.
            record.origin = Origin(time, time, nearby=0, format=_NAME)
        yield record


def _turns_of(chunk: JsonObject) -> list[Turn]:
    role = role_of(chunk.get("role"))
    parts = _parts_of(chunk)
    turns = gemini_content.turns_of({"parts": parts}, {}, role)
    if error := blocks.text_of(chunk.get("errorMessage")):
        turns.append(Turn("system", error, {"errorMessage": error}, part=len(parts) + 1))
    if not turns and not chunk.get("isThought"):
        _require_nothing_unknown(chunk)

    if len(turns) == 1:
        turns[0].original = chunk
        return turns
    envelope = without(chunk, "text", "parts", "errorMessage", "grounding", *_ACTIONS, *_MEDIA)
    media = {key: chunk[key] for key in _MEDIA if key in chunk}
    for turn in turns:
        turn.original = envelope | turn.original
        if not turn.part:
            turn.original |= media
    return turns


def _require_nothing_unknown(chunk: JsonObject) -> None:
    """Raise ValueError if a chunk that gives no event may hold words or a file of a kind that we do not know."""
    if names := unknown_fields.paths_of(json_leaves.leaves(unknown_fields.data_in(chunk, *_KNOWN))):
        raise ValueError(f"it has no text, file or call that this format knows, and has data in {names}")


def _parts_of(chunk: JsonObject) -> list[Json]:
    """Return a chunk as Gemini parts. Its own 'parts' are the pieces in which its text was streamed, cut anywhere."""
    pieces = [as_object(piece) for piece in as_list(chunk.get("parts"))]
    parts: list[Json] = []
    thought = "".join(str(piece.get("text") or "") for piece in pieces if piece.get("thought"))
    if not chunk.get("isThought") and not (thought and thought == chunk.get("text")):
        streamed = "".join(str(piece.get("text") or "") for piece in pieces if not piece.get("thought"))
        parts.append({"text": chunk.get("text") or streamed})

    placeholders = [{"text": placeholder} for key, placeholder in _MEDIA.items() if chunk.get(key)]
    parts += placeholders
    kinds = _ACTIONS if placeholders else (*_ACTIONS, "inlineData", "fileData")
    in_pieces = [{kind: piece[kind]} for piece in pieces for kind in kinds if piece.get(kind)]
    in_chunk = [{kind: chunk[kind]} for kind in kinds if chunk.get(kind)]
    return parts + in_pieces + [part for part in in_chunk if part not in in_pieces]


FORMAT = JsonFormat(_NAME, precedence=52, recognises=recognises, read=read)
