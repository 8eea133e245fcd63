"""The memory of a smolagents agent, which its user has dumped as steps or as messages."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import unknown_fields
from sourcekeep.ledger.importers.fields import Json, JsonObject, also_about, as_list, as_object, first_of, without
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.formats import openai_chat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import blocks, framework_prompts
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.chats import Chat
from sourcekeep.ledger.importers.messages.message_lists import Dialect
from sourcekeep.ledger.importers.messages.records import draft_records, drop_empty, read_or_skip
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_NAME = "smolagents"
_OWN_ROLES = {"tool-call": "assistant", "tool-response": "tool"}
_NEW_TASK = "New task:\n"
_SYSTEM_PROMPT = "You are an expert assistant who can solve any task using"
_AFTER_A_TASK = "You have been provided with these additional arguments"
_INPUTS = ("model_input_messages", "agent_memory")  # Each repeats all that came before its step.
_OUTCOMES = ("observations", "observations_images", "error", "action_output")
_OWN_FIELDS = (*_OUTCOMES, "model_output", "model_output_message", "llm_output", "code_action", "tool_calls")
_WRAPPER_DEPTH = 3
_MOST_UNDATED = 100  # A list whose steps have no times must stream too.


def recognises(data: Json) -> bool:
    return _has_steps(data) or any(map(_is_own_message, _DIALECT.find_messages(data)))


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    rest = iter(values)
    first = next(rest, None)
    if first is None:
        return iter(())
    has_messages = not _has_steps(first.data) and any(_DIALECT.find_messages(first.data))
    if has_messages:
        return _DIALECT.read(chain([first], rest), options)
    return _read_steps(chain([first], rest), options)


# As messages


def _is_own_message(message: JsonObject) -> bool:
    if message.keys() >= {"raw", "token_usage", "tool_calls"} or str(message.get("role")) in _OWN_ROLES:
        return True
    # Older releases have no fields of their own, and a file is known by its first message.
    first_block, *_ = as_list(message.get("content")) or [None]
    return str(as_object(first_block).get("text")).startswith((_NEW_TASK, _SYSTEM_PROMPT))


def _turns_of_message(message: JsonObject, tools: ToolNames) -> list[Turn]:
    stated = str(message.get("role")).removeprefix("MessageRole.").lower().replace("_", "-")
    role = _OWN_ROLES.get(stated, stated)
    parts = as_list(message.get("content"))
    if role == "user" and blocks.text_of(message.get("content")) in framework_prompts.AFTER_A_PLAN:
        role = "system"
    elif role == "user" and parts and all(as_object(part).get("type") == "image" for part in parts):
        role = "tool"  # A task always has text, so this is what a tool has seen.
    elif role == "user" and parts:
        message = message | {"content": [block for part in parts for block in _divide_task(part)]}
    return openai_chat.turns_of(message | {"role": role}, tools)


def _divide_task(block: Json) -> list[Json]:
    """Return a task as the person's words, and the values that their program has passed along with it."""
    text = block if isinstance(block, str) else as_object(block).get("text")
    if not isinstance(text, str) or f"\n{_AFTER_A_TASK}" not in text:
        return [block]
    typed, start, values = text.partition(f"\n{_AFTER_A_TASK}")
    return [{"type": "text", "text": typed}, blocks.injected_text(start.lstrip() + values)]


# As steps


def _is_step(data: Json) -> bool:
    """Return whether a value is surely a step. They name no type, so each is known by its fields."""
    keys = as_object(data).keys()
    if keys >= {"task", "task_images"} or "model_input_messages" in keys:
        return True
    if "plan" in keys:
        return any(key.startswith("model_output_message") for key in keys)
    is_numbered = bool(keys & {"step_number", "step"})
    return (
        is_numbered and "observations" in keys and bool(keys & {"model_output", "model_output_message", "llm_output"})
    )


def _has_steps(data: Json) -> bool:
    return _is_step(data) or any(_find_runs(data, scopes=[]))


def _find_runs(data: Json, scopes: list[JsonObject], depth: int = 0) -> Iterator[tuple[list[Json], list[JsonObject]]]:
    """Yield each list of steps in a value, with the objects around it, from the nearest."""
    if any(map(_is_step, as_list(data))):
        yield data, scopes
    elif depth < _WRAPPER_DEPTH and not _is_step(data):
        for child in as_list(data):
            yield from _find_runs(child, scopes, depth + 1)
        for child in as_object(data).values():
            yield from _find_runs(child, [data, *scopes], depth + 1)


def _read_steps(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    """Read each list of steps as a history. The steps of one array, or of a file's lines, are such a list too."""
    repeats: Counter[str] = Counter()
    loose: _Run | None = None
    array = 0
    for value in values:
        runs = list(_find_runs(value.data, scopes=[]))
        if loose and (runs or value.array != array):
            yield from loose.end()
            loose = None
        array = value.array
        if not runs:
            loose = loose or _Run([as_object(value.data)], repeats, options)
            yield from read_or_skip(value.where, loose.add, value.where, value.data)
        for steps, scopes in runs:
            run = _Run(scopes, repeats, options)
            for number, step in enumerate(steps, 1):
                where = f"{value.where}, step {number}"
                yield from read_or_skip(where, run.add, where, step)
            yield from run.end()
    if loose:
        yield from loose.end()


class _Run:
    """The steps of one agent, as they are read."""

    def __init__(self, scopes: list[JsonObject], repeats: Counter[str], options: Options):
        self._scopes = scopes
        self._repeats = repeats
        self._options = options
        self._chat: Chat | None = None
        self._count = 0
        self._has_task = False
        self._latest_time: float | None = None
        self._undated: list[Record] = []  # A task has no time, and waits for that of the step after it.

    def add(self, where: str, step: Json) -> Iterator[Record]:
        """Take the next step, and yield the records that are complete by now."""
        self._count += 1
        self._chat = self._chat or Chat(self._options.subject_of(*self._scopes), None, self._repeats)
        turns = _turns_of_step(as_object(step))
        if not self._has_task and not any(turn.role == "user" for turn in turns):
            turns = _task_in_inputs(step) + turns
        self._has_task |= any(turn.role == "user" for turn in turns)

        timing = as_object(step.get("timing")) or step
        time = self._options.logged_time(timing.get("start_time"))
        records = list(draft_records(where, drop_empty(turns), str(self._count), time=time, format=_NAME))
        for record in records:
            record.also_about = also_about(*self._scopes)
        self._undated += records
        if time is not None:
            self._latest_time = time
        if time is not None or len(self._undated) > _MOST_UNDATED:
            yield from self._release()

    def end(self) -> Iterator[Record]:
        """Yield the records that still wait."""
        yield from self._release()
        if self._chat:
            yield from self._chat.flush()

    def _release(self) -> Iterator[Record]:
        records = self._undated
        self._undated = []
        for record in records:
            record.chat_time = self._latest_time
        if self._chat:
            yield from self._chat.add(records)


def _turns_of_step(step: JsonObject) -> list[Turn]:
    own = without(step, *_INPUTS)
    if step.keys() & {"step_number", "step"} and _has_action(step):
        return _turns_of_action(own)
    if "plan" in step:
        text = blocks.join_lines([blocks.text_of(step.get("facts")), blocks.text_of(step["plan"])])
        return [Turn("assistant", text, own)]
    if "task" in step:
        return _turns_of_task(own)
    if "system_prompt" in step:
        return [Turn("system", blocks.text_of(step["system_prompt"]), own)]
    if step.keys() == {"output"} or step.keys() == {"final_answer"}:
        return [Turn("assistant", blocks.text_of(first_of(step, "output", "final_answer")), own)]
    raise ValueError("it is no step of smolagents: it has no 'task', 'plan' or 'model_output'")


def _turns_of_task(step: JsonObject) -> list[Turn]:
    text = blocks.text_of(step["task"])
    divided = _divide_task(text)
    if len(divided) == 1:
        return [Turn("user", text, step)]
    return blocks.split(step | {"task": divided}, "user", {}, key="task")


def _has_action(step: JsonObject) -> bool:
    return bool(step.keys() & {"model_output", "model_output_message", "llm_output", "tool_calls", *_OUTCOMES})


def _turns_of_action(step: JsonObject) -> list[Turn]:
    """Return what the model said and called, what came of it, and the answer if it is the last step."""
    if isinstance(step.get("model_output"), dict):
        raise ValueError("its 'model_output' is neither a text nor a list of blocks")
    message = as_object(step.get("model_output_message"))
    said = blocks.text_of(first_of(step, "model_output", "llm_output") or message.get("content"))
    if not said or "observations" not in step:
        unknown_fields.require_no_words(step, *_OWN_FIELDS, expected="observations" if said else "model_output")
    # A step lists only the calls that have worked. One that has failed is left in the model's message.
    calls = [as_object(call) for call in as_list(step.get("tool_calls") or message.get("tool_calls"))]
    call_texts = [blocks.call_text(call, {}) for call in calls if not _is_code_in(said, call)]
    turns = [Turn("assistant", blocks.join_lines([said, *call_texts]), without(step, *_OUTCOMES))]

    tool = _function_of(calls[0]).get("name") if len(calls) == 1 else None
    if step.get("observations") or step.get("observations_images"):
        seen = {key: step.get(key) for key in ("observations", "observations_images")}
        turns.append(Turn("tool", blocks.text_of(step.get("observations")) or "[image]", seen, tool, part=1))
    if error := step.get("error"):
        text = blocks.text_of(as_object(error).get("message", error))
        turns.append(Turn("tool", text, {"error": error}, tool, part=2))
    # An agent that runs out of steps gives its answer in one more, which has no output of the model.
    answer = step.get("action_output")
    if answer is not None and (step.get("is_final_answer") or not turns[0].text):
        turns.append(Turn("assistant", blocks.result_text(answer), {"action_output": answer}, part=3))
    return turns


def _function_of(call: JsonObject) -> JsonObject:
    return as_object(call.get("function")) or call


def _is_code_in(said: str, call: JsonObject) -> bool:
    """Return whether a call only repeats the code that the model has written."""
    function = _function_of(call)
    return function.get("name") == "python_interpreter" and str(function.get("arguments")) in said


def _task_in_inputs(step: JsonObject) -> list[Turn]:
    """Return the task of a step whose dump has left out the task's own step."""
    for message in reversed(as_list(first_of(step, *_INPUTS))):
        text = blocks.text_of(as_object(message).get("content"))
        if text.startswith(_NEW_TASK):
            return [Turn("user", text.removeprefix(_NEW_TASK), message, part=4)]
    return []


_DIALECT = Dialect(_NAME, openai_chat.is_message, _turns_of_message)
FORMAT = JsonFormat(_NAME, precedence=86, recognises=recognises, read=read)
