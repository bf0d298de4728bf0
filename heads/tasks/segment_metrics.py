"""Lea et al.'s measures of a segmentation. A video is reduced to a few statistics, so that it can be resampled."""

from collections.abc import Collection, Sequence

import numpy as np

from data_manifests.segments import BACKGROUND, POINT_REACH, ROUNDING_SECONDS, Segment, labels_at, widened
from data_manifests.table import plain_spelling
from heads.results.intervals import Metric, ratio

OVERLAPS = (10, 25, 50)  # percent
ROUNDING = 1e-5  # of an overlap, since times have six decimals
EVENT_OVERLAP = 0.25
# Places in a video's statistics. SEGMENTS counts true and predicted ones.
RIGHT, SECONDS, EDIT, SEGMENTS, FOUND, TRUE_EVENTS, SAID_EVENTS, FALSE_ALARMS, FIRST_HITS = range(9)


def runs_of(labels: np.ndarray) -> np.ndarray:
    """(runs, 3): each one's first row, the row after its last, and its label."""
    firsts = np.flatnonzero(np.diff(labels, prepend=np.nan))
    return np.stack([firsts, np.append(firsts[1:], len(labels)), labels[firsts]], axis=1).astype(int)


def segment_statistics(truth: Sequence[Segment], answer: Sequence[Segment], background: Collection[str]) -> list[float]:
    """In continuous time, from the first start to the last end of either. What neither covers is background."""
    true_events, said_events = events_among(truth, background), events_among(answer, background)
    found = count_found(true_events, said_events)
    counts = [found, len(true_events), len(said_events), len(said_events) - found]
    truth = widened(truth)
    edges = np.unique([seconds for each in [*truth, *answer] for seconds in (each.start, each.end)])
    centres = (edges[1:] + edges[:-1]) / 2
    lengths = np.diff(edges)
    names = [plain_spelling(name) for name in [BACKGROUND, *(each.label for each in [*truth, *answer])]]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}

    def at_centres(segments: Sequence[Segment]) -> np.ndarray:
        return labels_at([each._replace(label=plain_spelling(each.label)) for each in segments], centres)

    def actions(segments: Sequence[Segment]) -> np.ndarray:
        """(actions, 3): start, end and label."""
        events = events_among(segments, background)
        return np.array([[start, end, numbers[plain_spelling(label)]] for start, end, label in events]).reshape(-1, 3)

    right = lengths[at_centres(truth) == at_centres(answer)].sum()
    true = actions(truth)
    said = actions(answer)
    edit = 100 * (1 - _levenshtein(true[:, 2], said[:, 2]) / max(1, len(true), len(said)))
    hits = np.zeros(len(OVERLAPS))
    for label in np.intersect1d(true[:, 2], said[:, 2]):
        ours = said[said[:, 2] == label]
        b = true[true[:, 2] == label]
        best, overlap = np.hstack([_best_overlaps(a, b) for a in np.array_split(ours, -(-len(ours) // 256))])
        # A prediction has only its best true segment to claim, and each of those is claimed once.
        hits += [len(set(best[overlap >= least / 100 - ROUNDING])) for least in OVERLAPS]
    return list(map(float, [right, lengths.sum(), edit, len(true) + len(said), *counts, *hits]))


def events_among(segments: Sequence[Segment], background: Collection[str]) -> list[Segment]:
    """Without background. Stretches of one label that touch are one event."""
    left_out = set(map(plain_spelling, background))
    events: list[Segment] = []
    for each in segments:
        if (name := plain_spelling(each.label)) in left_out:
            continue
        if events and plain_spelling(events[-1].label) == name and each.start <= events[-1].end + ROUNDING_SECONDS:
            events[-1] = events[-1]._replace(end=each.end)
        else:
            events.append(each)
    return events


def matches(true: Sequence[Segment], said: Sequence[Segment]) -> list[tuple[int, int]]:
    """The places of true events and of the predictions that find them. Both are in order, and each is used once."""
    pairs = []
    used = set()
    first = 0
    for place, event in enumerate(true):
        while first < len(said) and said[first].end < event.start - POINT_REACH:
            first += 1
        for other in range(first, len(said)):
            if said[other].start > event.end + POINT_REACH:
                break
            if other not in used and _finds(said[other], event):
                used.add(other)
                pairs.append((place, other))
                break
    return pairs


def count_found(true: Sequence[Segment], said: Sequence[Segment]) -> int:
    return len(matches(true, said))


def _finds(said: Segment, event: Segment) -> bool:
    """One that is already known to lie within reach."""
    if said.label != event.label and plain_spelling(said.label) != plain_spelling(event.label):
        return False
    if event.start == event.end:
        return True
    shared = min(said.end, event.end) - max(said.start, event.start)
    return shared / (max(said.end, event.end) - min(said.start, event.start)) >= EVENT_OVERLAP - ROUNDING


def _best_overlaps(said: np.ndarray, true: np.ndarray) -> np.ndarray:
    """(2, predictions): the true run that each overlaps most, and by how much."""
    a = said[:, None]
    shared = np.minimum(a[..., 1], true[:, 1]) - np.maximum(a[..., 0], true[:, 0])
    overlaps = shared / (np.maximum(a[..., 1], true[:, 1]) - np.minimum(a[..., 0], true[:, 0]))
    return np.stack([overlaps.argmax(1), overlaps.max(1)])


def _levenshtein(a: np.ndarray, b: np.ndarray) -> int:
    shorter, longer = sorted((a, b), key=len)
    places = distances = np.arange(len(longer) + 1)
    for label in shorter:
        reached = np.append(distances[0] + 1, np.minimum(distances[1:] + 1, distances[:-1] + (longer != label)))
        distances = np.minimum.accumulate(reached - places) + places  # and then any number of insertions
    return int(distances[-1])


def _f1(place: int, least: int) -> Metric:
    meaning = f"How well it finds the actions, where a find must overlap the true one by {least}%."
    hits = ratio(FIRST_HITS + place, SEGMENTS, 200)
    return Metric(
        f"F1@{least}", 1, lambda statistics, weights: np.nan_to_num(hits(statistics, weights)), "percent", meaning
    )


METRICS = {
    "accuracy": Metric(
        "accuracy", 1, ratio(RIGHT, SECONDS), "percent", "The share of the time that has the right label."
    ),
    "edit": Metric("edit", 1, ratio(EDIT, factor=1), "percent", "How well it gets the order of the actions."),
    **{f"f1_{least}": _f1(place, least) for place, least in enumerate(OVERLAPS)},
}
EVENT_METRICS = {
    "event_recall": Metric(
        "events found %",
        1,
        ratio(FOUND, TRUE_EVENTS),
        "percent",
        "The share of the true events that it finds.",
        pools_folds=True,
    ),
    "event_precision": Metric(
        "event precision %",
        1,
        ratio(FOUND, SAID_EVENTS),
        "percent",
        "The share of its events that are true ones.",
        pools_folds=True,
    ),
    "false_alarms_per_hour": Metric(
        "false alarms an hour",
        1,
        ratio(FALSE_ALARMS, SECONDS, 3600),
        "error",
        "Its events that are no true ones.",
        pools_folds=True,
    ),
}
