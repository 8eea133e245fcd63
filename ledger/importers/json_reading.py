"""Run a JSON format on a file's values, and see that it does not misread them in silence."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from sourcekeep.ledger.base.spelled_dates import AmbiguousDate
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import limits, map_suggestions, mapping, misreads
from sourcekeep.ledger.importers.format_types import JsonFormat, ReadValues
from sourcekeep.ledger.importers.json_values import Value, parse_embedded, to_json
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

# These take anything that looks like messages. Every other format knows its files by marks of their own.
_GENERAL_FORMATS = ("openai", "anthropic", "sharegpt", "langchain", "native")
_SAMPLE_VALUES = 1000
_SAMPLE_BYTES = 1 << 20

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
    """Read ahead. If that fails, the error is raised in its turn, so that the values before it are still imported."""
    ahead: list[Value | Skipped] = []
    size = 0
    try:
        for value in values:
            ahead += decode_again(value)
            size += _size_of(value)
            if len(ahead) >= _SAMPLE_VALUES or size >= _SAMPLE_BYTES:
                break
    except Exception as error:
        values = _raising(error)
    sample = [value for value in ahead if isinstance(value, Value)]
    return Sampled(sample, chain(ahead, values))


def read_format(format: JsonFormat, file: Sampled, name: str, options: Options) -> Results:
    """Return a file's records. Raises Misread, unless the user chose the format, if it was not understood."""
    results = run(format.read, file.values, name, options)
    if format.name in _GENERAL_FORMATS:
        trial = misreads.try_reading(format.read, file.sample, options)
        if trial.doubt and not options.format:
            raise Misread(
                f"it looks like the format '{format.name}', but {trial.doubt}. {map_suggestions.advice(file.sample)}."
                f" To import it as it is, pass --format {format.name}"
            )
        _warn_of(trial, name, options)
        if format.name != "native" and not options.format:
            results = misreads.skip_misread(results)
    return _require_events(results, file.sample, name, f"the format '{format.name}'")


def read_mapped(file: Sampled, name: str, options: Options) -> Results:
    """Return the records that the user's mapping finds. It may leave text out on purpose, so that is only a warning."""
    _warn_of(misreads.try_reading(mapping.read, file.sample, options), name, options)
    results = misreads.skip_misread(run(mapping.read, file.values, name, options))
    return _require_events(results, file.sample, name, "--map")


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


def _require_events(results: Results, sample: list[Value], name: str, reader: str) -> Results:
    """Return the results or, if there are none though the file holds dialogue, a skip that says so."""
    first = next(results, None)
    if first is not None:
        return chain([first], results)
    if fields := misreads.fields_with_dialogue(sample):
        reason = f"{reader} finds no events in it, though it has text in {fields}. {map_suggestions.advice(sample)}"
        return iter([Skipped(name, reason)])
    return iter([])


def _size_of(value: Value | Skipped) -> int:
    if isinstance(value, Skipped):
        return 0
    try:
        return len(value.raw or to_json(value.data))
    except ValueError:  # It is nested too deeply, which its importer will say.
        return _SAMPLE_BYTES


def _raising(error: Exception) -> Values:
    yield from ()
    raise error
