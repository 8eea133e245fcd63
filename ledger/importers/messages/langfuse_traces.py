"""Give each message of a Langfuse session once, though its traces and their observations repeat it.

A message has no id there. It is known by its words, and by how often the session has had those words before.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from hashlib import sha256
from itertools import takewhile
from typing import NamedTuple

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.messages.blocks import Turn
from sourcekeep.ledger.importers.messages.records import draft_records

GENERATION = "GENERATION"
TOOL = "TOOL"


@dataclass
class Step:
    """An observation, or the trace's own input and output."""

    kind: str
    parent: str | None
    start: float | None
    end: float | None
    tool: str = ""  # its name, if it is a tool's
    inputs: list[Turn] = field(default_factory=list)
    outputs: list[Turn] = field(default_factory=list)
    # What is not understood as messages. It is recorded only if nothing else shows what was asked or answered.
    other_inputs: list[Turn] = field(default_factory=list)
    other_outputs: list[Turn] = field(default_factory=list)


class Labels(NamedTuple):
    """Whose a trace is, and of which session, as far as a row says."""

    session: str | None = None
    user: str | None = None
    subject: str | None = None
    others: tuple[str, ...] = ()

    def filled_from(self, other: "Labels") -> "Labels":
        """Return these labels, with the other's where these have none."""
        return Labels(
            session=self.session or other.session,
            user=self.user or other.user,
            subject=self.subject or other.subject,
            others=tuple(dict.fromkeys(self.others + other.others)),
        )


@dataclass
class Trace:
    """One request to an application."""

    where: str
    labels: Labels = field(default_factory=Labels)
    own: Step | None = None
    observations: dict[str, Step] = field(default_factory=dict)

    @property
    def start(self) -> float | None:
        """When it began."""
        steps = filter(None, [self.own, *self.observations.values()])
        return min((step.start for step in steps if step.start is not None), default=None)

    def steps(self) -> list[Step]:
        """Return its observations in order of time."""
        return sorted(self.observations.values(), key=lambda step: step.start or 0)

    def outermost(self) -> Step:
        """Return what the application was asked and has answered: the trace says, or else its outermost span."""
        spans = [step for step in self.steps() if step.kind not in (GENERATION, TOOL)]
        spans.sort(key=lambda step: step.parent in self.observations)
        if any(step.kind == GENERATION and step.inputs for step in self.observations.values()):
            spans = [step for step in spans if step.parent not in self.observations]  # The others are inner workings.
        candidates = [*filter(None, [self.own]), *spans, Step("", None, None, None)]
        asked = max(candidates, key=lambda step: (bool(step.inputs), bool(step.other_inputs)))
        answered = max(candidates, key=lambda step: (bool(step.outputs), bool(step.other_outputs)))
        ends = [step.end for step in self.observations.values() if step.end is not None]
        return replace(
            asked,
            start=self.start,
            end=max(ends, default=self.start),
            outputs=answered.outputs,
            other_outputs=answered.other_outputs,
        )

    def is_under_tool(self, step: Step) -> bool:
        """Return whether a tool has started this observation, so that its prompt is a sub-agent's."""
        for _ in self.observations:
            if step.parent not in self.observations:
                break
            step = self.observations[step.parent]
            if step.kind == TOOL:
                return True
        return False


class Session:
    """Reads the traces of one session, which must come in order of time."""

    def __init__(self) -> None:
        self._said: Counter[str] = Counter()  # by digest, the highest number that it has had
        self._said_before: Counter[str] = Counter()  # the same, as it stood when the trace began
        self._ids: set[str] = set()

    def read(self, trace: Trace) -> Iterator[Record]:
        """Yield the records of what a trace adds, still without subject and history."""
        self._said_before = Counter()
        outermost = trace.outermost()
        steps = trace.steps()
        generations = [step for step in steps if step.kind == GENERATION]
        prompts = [_words(turn) for step in generations for turn in step.inputs if turn.role == "user"]
        question = _last_prompt(outermost.inputs)
        typed = _words(question) if question else None
        # If a prompt has the person's question in it, any other prompt of the trace is the application's own.
        is_quoted = typed is not None and any(typed in prompt for prompt in prompts)
        resumes = bool(generations) and _goes_on_from_reply(generations[0].inputs)

        def new_records(step: Step, *, is_sub_agent: bool = False) -> Iterator[Record]:
            asked = _place_of(question, step.inputs) if is_quoted else None
            for index, turn, record in self._new_records(trace.where, step, asked, resumes=resumes):
                is_made = step.kind == GENERATION and is_quoted and index >= (asked or 0)
                if turn.role == "user" and _words(turn) != typed and (is_made or is_sub_agent):
                    record.role = "system"
                record.chat_time = outermost.start
                yield record

        opening = _up_to(question, generations) or outermost.inputs or ([] if prompts else outermost.other_inputs)
        if opening and not any(turn.role == "system" for turn in opening):  # Only the trace may have the instructions.
            opening = [*takewhile(lambda turn: turn.role == "system", outermost.inputs), *opening]
        yield from new_records(replace(outermost, inputs=opening, outputs=[]))
        for step in steps:
            if step.kind == GENERATION:
                inputs = step.inputs or step.other_inputs
                exchange = _exchange(step, inputs, step.outputs or step.other_outputs)
                yield from new_records(exchange, is_sub_agent=trace.is_under_tool(step))
            elif step.kind == TOOL:
                yield from new_records(_unrepeated(step, generations))
        has_reply = any(step.outputs or step.other_outputs for step in generations)
        answer = outermost.outputs or ([] if has_reply else outermost.other_outputs)
        if _is_end_of_reply(answer, generations):
            answer = []
        yield from new_records(_exchange(outermost, outermost.inputs, answer))

    def _new_records(
        self, where: str, step: Step, asked: int | None, *, resumes: bool
    ) -> Iterator[tuple[int, Turn, Record]]:
        """Yield the turns of a step that have not come before, each with its place among the step's turns.

        The turns before the person's question are earlier ones, which are repeated. The others are said in this trace.
        """
        if asked is None:
            asked = _place_of(_last_prompt(step.inputs), step.inputs) or 0
        repeated: Counter[str] = Counter()
        fresh: Counter[str] = Counter()
        for index, turn in enumerate(step.inputs + step.outputs):
            digest = sha256(f"{turn.role} {_words(turn)}".encode()).hexdigest()
            said_before = self._said_before.setdefault(digest, self._said[digest])
            if index < asked or resumes or turn.role == "system":
                repeated[digest] += 1
                number = repeated[digest]
            else:
                fresh[digest] += 1
                number = max(repeated[digest], said_before) + fresh[digest]
            self._said[digest] = max(self._said[digest], number)

            event_id = f"message-{digest}-{number}"
            if event_id in self._ids:
                continue
            self._ids.add(event_id)
            time = None
            if index >= asked:
                time = step.start if index < len(step.inputs) else step.end
            for record in draft_records(where, [replace(turn, part=0)], event_id, time=time, format="langfuse"):
                record.recurs = True
                yield index, turn, record


def _words(turn: Turn) -> str:
    """Return a turn's text without its spaces, since the same JSON is spaced differently from one place to the next."""
    return "".join(turn.text.split())


def _last_prompt(turns: list[Turn]) -> Turn | None:
    return next((turn for turn in reversed(turns) if turn.role == "user"), None)


def _place_of(prompt: Turn | None, turns: list[Turn]) -> int | None:
    """Return the last place at which the person says this, or something that is built around it."""
    if prompt is None:
        return None
    places = [index for index, turn in enumerate(turns) if turn.role == "user" and _words(prompt) in _words(turn)]
    exact = [index for index in places if _words(turns[index]) == _words(prompt)]
    return max(exact or places, default=None)


def _up_to(question: Turn | None, generations: list[Step]) -> list[Turn]:
    """Return the conversation up to the question, from the first call of a model that passes that on word for word."""
    for step in generations:
        place = _place_of(question, step.inputs)
        if question and place is not None and _words(step.inputs[place]) == _words(question):
            return step.inputs[: place + 1]
    return []


def _goes_on_from_reply(inputs: list[Turn]) -> bool:
    """Return whether a call brings no new prompt, but the result of a tool that an earlier trace has called."""
    return bool(inputs) and inputs[-1].role == "tool"


def _is_end_of_reply(answer: list[Turn], generations: list[Step]) -> bool:
    """Return whether a trace's answer is the model's last reply without a label such as 'Final Answer:'."""
    if len(answer) != 1 or not generations or not generations[-1].outputs:
        return False
    return generations[-1].outputs[-1].text.rstrip().endswith(f": {answer[0].text.strip()}")


def _unrepeated(tool: Step, generations: list[Step]) -> Step:
    """Return a tool's step without its call and its result, as far as the model's own messages have them."""
    replies = [turn for step in generations for turn in step.outputs if turn.role == "assistant"]
    later = [turn for step in generations if (step.start or 0) >= (tool.start or 0) for turn in step.inputs]
    results = [turn for turn in later if turn.role == "tool"]
    has_call = any(f"{tool.tool}(" in turn.text for turn in replies + later)
    has_result = any(turn.name == tool.tool for turn in results)
    words = set(map(_words, results))
    outputs = [turn for turn in tool.outputs if not has_result and _words(turn) not in words]
    return replace(tool, inputs=[] if has_call else tool.inputs, outputs=outputs)


def _exchange(step: Step, inputs: list[Turn], outputs: list[Turn]) -> Step:
    """Return a step with these turns. A graph answers with its whole state, which repeats what it was given."""
    if _last_prompt(outputs):
        return replace(step, inputs=outputs[:-1], outputs=outputs[-1:])
    return replace(step, inputs=inputs, outputs=outputs)
