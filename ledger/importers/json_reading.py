"""Run a JSON format on a file's values, and see that it does not misread them in silence."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Never, TypeVar

from sourcekeep.ledger.base.spelled_dates import AmbiguousDate
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import limits, map_suggestions, mapping, misreads
from sourcekeep.ledger.importers.format_types import JsonFormat, ReadValues
from sourcekeep.ledger.importers.json_values import Value, parse_embedded, to_json
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

# These take anything that looks like messages. Every other format knows its files by marks of their own.
_GENERAL_FORMATS = ("openai", "anthropic", "sharegpt", "langchain", "gemini", "native")
_OPEN_FORMATS = ("vercel", "smolagents")  # Applications store these themselves, and may add parts of their own.
# These hold whatever was logged. In any other format, a reply may rightly give no event: it may be all thinking.
_TRACE_FORMATS = ("langfuse", "otel")
_MOST_READ_AHEAD = 1000
_SAMPLE_BYTES = 1 << 20
_LONG_BYTES = 64 << 10  # Longer records are not held back.

Item = TypeVar("Item")
Values = Iterator[Value | Skipped]
Results = Iterator[Record | Skipped]


class Misread(Exception):
    """A format would misread a file. The message says what was seen, and what to do."""


@dataclass(frozen=True)
class Sampled:
    """A file's values, of which the first have been read ahead."""

    sample: list[Value]
    values: Values  # all of them, from the first


def take_sample(values: Values) -> Sampled:
    """Read the first of a file's values ahead."""
    size = 0

    def is_enough(value: Value | Skipped) -> bool:
        nonlocal size
        size += _size_of(value)
        return size >= _SAMPLE_BYTES

    ahead, rest = _read_ahead(values, is_enough)
    ahead = [inner for value in ahead for inner in decode_again(value)]
    sample = [value for value in ahead if isinstance(value, Value)]
    return Sampled(sample, chain(ahead, rest or ()))


def read_format(format: JsonFormat, file: Sampled, name: str, options: Options) -> Results:
    """Return a file's records. Raises Misread if it was not understood. Choosing the format overrules most doubts."""
    is_general = format.name in _GENERAL_FORMATS
    if is_general:
        trial = misreads.try_reading(format.read, file.sample, options)
        if trial.doubt and not options.format:
            raise Misread(
                f"it looks like the format '{format.name}', but {trial.doubt}. {map_suggestions.advice(file.sample)}."
                f" To import it as it is, pass --format {format.name}"
            )
        _warn_of(trial, name, options)

    results = run(format.read, file.values, name, options)
    if not options.format and format.name != "native":
        results = misreads.skip_misread(results, is_general=is_general or format.name in _OPEN_FORMATS)
    return _require_dialogue(results, file.sample, options, reader=f"the format '{format.name}'")


def read_mapped(file: Sampled, name: str, options: Options) -> Results:
    """Return the records that the user's mapping finds. It may leave text out on purpose, so that is only a warning."""
    _warn_of(misreads.try_reading(mapping.read, file.sample, options), name, options)
    results = misreads.skip_misread(run(mapping.read, file.values, name, options), is_general=True)
    return _require_dialogue(results, file.sample, options, reader="--map")


def run(read: ReadValues, values: Values, name: str, options: Options) -> Results:
    """Give an importer the values that parsed, and put the skips of the others among its records."""
    skips: list[Skipped] = []
    try:
        for record in read(_set_skips_aside(values, skips), options):
            if skips:
                yield from skips
                skips.clear()
            yield record
    except AmbiguousDate as error:
        skips.append(Skipped(name, f"it was not read to the end, because {error}"))
    except limits.OverLimit:
        yield from skips[: limits.MAX_UNREADABLE_IN_A_ROW]
        raise
    yield from skips


def decode_again(value: Value | Skipped) -> list[Value | Skipped]:
    """Return the values inside JSON that was encoded twice. Any other value stays as it is."""
    if isinstance(value, Skipped) or not isinstance(value.data, str):
        return [value]
    data = parse_embedded(value.data)
    if isinstance(data, list) and data:
        return [Value(value.where, item, None) for item in data]
    return [Value(value.where, data, None)]


def _set_skips_aside(values: Values, skips: list[Skipped]) -> Iterator[Value]:
    for value in values:
        if isinstance(value, Skipped):
            skips.append(value)
            limits.check_unreadable(len(skips))
        elif type(value.data) is str:
            yield from (inner for inner in decode_again(value) if isinstance(inner, Value))
        else:
            yield value


def _warn_of(trial: misreads.Trial, name: str, options: Options) -> None:
    if trial.unread:
        options.warn(f"{name}: the text in {trial.unread} reaches no event.")
    elif trial.doubt:
        options.warn(f"{name} was read as you asked, but check it with --dry-run: {trial.doubt}.")


def _require_dialogue(results: Results, sample: list[Value], options: Options, *, reader: str) -> Results:
    """Return the results. Raises Misread if they end without a side of the dialogue that the file holds."""
    is_chosen = bool(options.format or options.mapping)
    silent = set(misreads.SIDES)

    def is_enough(result: Record | Skipped) -> bool:
        if is_chosen or isinstance(result, Skipped):
            return True
        if misreads.has_words(result):
            silent.discard(result.role)
        if result.format not in _TRACE_FORMATS:
            silent.discard("assistant")
        return len(result.original) > _LONG_BYTES or not silent

    ahead, rest = _read_ahead(results, is_enough)
    if rest is not None:
        return chain(ahead, rest)
    records = [result for result in ahead if isinstance(result, Record)]
    if fields := misreads.lost_dialogue(sample, records):
        raise Misread(f"{reader} makes no events of its text in {fields}. {map_suggestions.advice(sample)}")
    return iter(ahead)


def _read_ahead(items: Iterator[Item], is_enough: Callable[[Item], bool]) -> tuple[list[Item], Iterator[Item] | None]:
    """Return the first items, and the rest or None if they have ended.

    An error is left for the rest to raise, so that the items before it are still imported.
    """
    ahead = []
    try:
        for item in items:
            ahead.append(item)
            if is_enough(item) or len(ahead) == _MOST_READ_AHEAD:
                return ahead, items
    except Exception as error:
        return ahead, _raising(error)
    return ahead, None


def _size_of(value: Value | Skipped) -> int:
    if isinstance(value, Skipped):
        return 0
    try:
        return len(value.raw or to_json(value.data))
    except ValueError:  # It is nested too deeply, which its importer will say.
        return _SAMPLE_BYTES


def _raising(error: Exception) -> Iterator[Never]:
    yield from ()
    raise error
