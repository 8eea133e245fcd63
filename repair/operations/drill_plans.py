"""Choose what a drill rebuilds and, if that is a sample, bound what the whole store would take. No I/O."""

import random
import statistics
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from sourcekeep.repair.adoption.linking import Link
from sourcekeep.repair.engine.work import Wanted
from sourcekeep.repair.operations.reports import SampleSize
from sourcekeep.repair.quality.fidelity import ANYONE, AdoptedItem
from sourcekeep.repair.stores import evidence
from sourcekeep.repair.stores.evidence import Evidence

_CONFIDENCE = 0.95
_LEAST_MARGIN = 1.1
_MARGIN_OF_ONE = 2.0  # whose spread cannot be measured
_DRAWS = 1_000_000  # They give a quantile of Student's t to within half a percent.


@dataclass(frozen=True)
class DrillPlan:
    """What a drill rebuilds, and which of an adopted store's items that should give back."""

    wanted: Wanted
    to_give_back: list[AdoptedItem]
    sample: SampleSize | None  # None if it rebuilds the whole store


def plan(surveyed: Evidence, histories: int | None, links: list[Link], *, whole_subjects: bool) -> DrillPlan:
    """Plan to rebuild this many random histories, or all. `links` are an adopted store's items, if it has any.

    With `whole_subjects`, as a pipeline needs, a subject's histories are all taken or all left.
    """
    everything = evidence.events_to_build(surveyed)
    segments = [surveyed.segments[segment_id] for segment_id in everything]
    subject_by_history = {segment.history: segment.subject for segment in segments}
    compared_subjects = {link.subject for link in links}
    if whole_subjects and not compared_subjects:
        compared_subjects = set(subject_by_history.values())
    chosen = _choose_histories(subject_by_history, histories, compared_subjects)

    wanted = {segment.id: everything[segment.id] for segment in segments if segment.history in chosen}
    subjects_left_out = {segment.subject for segment in segments if segment.history not in chosen}
    compared = [link for link in links if link.subject not in subjects_left_out]
    to_give_back = [AdoptedItem(link.subject, link.item.text, link.item.id) for link in compared]
    sample = None
    if len(chosen) < len(subject_by_history):
        sample = SampleSize(len(chosen), of=len(subject_by_history))
    return DrillPlan(wanted, to_give_back, sample)


def margin(surveyed: Evidence, effort: dict[int, float], *, whole_subjects: bool) -> float:
    """Return the upper 95% bound of a sample's effort for each byte, as a multiple of its mean.

    This is a ratio estimate, with histories or whole subjects as the units. The bootstrap that migrations use needs
    more of them than a sample may have: on simulated samples of 4 its bound held 86% of the time, and this one 95%.
    """
    segments_by_unit = defaultdict(list)
    for segment_id in effort:
        segment = surveyed.segments[segment_id]
        unit = segment.subject if whole_subjects else segment.history
        segments_by_unit[unit].append(segment_id)
    units = len(segments_by_unit)
    if units < 2:
        return _MARGIN_OF_ONE

    efforts = []
    sizes = []
    for segment_ids in segments_by_unit.values():
        efforts.append(sum(effort[segment_id] for segment_id in segment_ids))
        sizes.append(surveyed.size(segment_ids))
    mean_effort = statistics.fmean(efforts)
    effort_per_byte = mean_effort / statistics.fmean(sizes)
    residuals = [spent - effort_per_byte * size for spent, size in zip(efforts, sizes, strict=True)]
    standard_error = statistics.stdev(residuals) / units**0.5

    bound = 1 + _t_quantile(degrees_of_freedom=units - 1) * standard_error / mean_effort
    return float(round(max(_LEAST_MARGIN, bound), 4))


def _t_quantile(degrees_of_freedom: int) -> float:
    """Return the one-sided critical value of Student's t. numpy can only draw from it, so the seed is fixed."""
    draws = np.random.default_rng(0).standard_t(degrees_of_freedom, _DRAWS)
    return float(np.quantile(draws, _CONFIDENCE))


def _choose_histories(subject_by_history: dict[bytes, bytes], count: int | None, compared: set[bytes]) -> set[bytes]:
    """Return the histories to rebuild. `compared` are the subjects of an adopted store's items."""
    if count is None or count >= len(subject_by_history) or ANYONE in compared:
        return set(subject_by_history)
    if not compared:
        return set(random.sample(sorted(subject_by_history), count))

    # An item may rest on any of its subject's histories, so each subject is taken whole.
    histories_by_subject = defaultdict(list)
    for history, subject in subject_by_history.items():
        histories_by_subject[subject].append(history)
    subjects = list(histories_by_subject)
    random.shuffle(subjects)
    subjects.sort(key=lambda subject: subject not in compared)

    chosen: set[bytes] = set()
    for subject in subjects:
        if len(chosen) >= count:
            break
        chosen.update(histories_by_subject[subject])
    return chosen
