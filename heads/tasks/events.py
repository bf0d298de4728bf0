"""From each row's probabilities to events: the rule, and its choice on footage that the head did not learn from."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from data_manifests.segments import Segment
from heads.tasks.segment_metrics import count_found, runs_of

THRESHOLDS = np.linspace(0.05, 0.95, 19).round(2).tolist()
LENGTH_SHARES = (0.25, 0.5, 0.0)  # of a short event's length; the first wins a tie
SHORT_EVENT = 10  # percentile
STANDARD_ERRORS = 1.0
MOST_STEPS = 100_000  # that a rule is chosen on


@dataclass(frozen=True)
class EventRule:
    threshold: float | None = None  # on the probability of any event; None takes the likeliest class
    shortest: float = 0.0  # seconds; a shorter event is dropped
    gap: float = 0.0  # seconds; two of one label that are no further apart are joined

    def __str__(self) -> str:
        return (
            f"An event needs a probability of {self.threshold:g} (--threshold moves that) and must last "
            f"{self.shortest:.2g} s; gaps of up to {self.gap:.2g} s are joined."
        )

    def as_array(self) -> np.ndarray:
        return np.array([np.nan if self.threshold is None else self.threshold, self.shortest, self.gap])

    @classmethod
    def from_array(cls, saved: np.ndarray) -> "EventRule":
        threshold, shortest, gap = saved.tolist()
        return cls(None if np.isnan(threshold) else threshold, shortest, gap)


@dataclass(frozen=True)
class Steps:
    """What a head says of one video."""

    probabilities: np.ndarray  # (steps, classes)
    edges: np.ndarray  # (steps + 1,) seconds
    names: Sequence[str]  # of the classes
    background: Sequence[int]

    def classes(self, rule: EventRule) -> np.ndarray:
        if rule.threshold is None:
            return self.probabilities.argmax(axis=1)
        is_background = np.isin(np.arange(len(self.names)), self.background)
        classes = np.where(is_background, self.probabilities, -1).argmax(axis=1)
        likeliest = np.where(is_background, -1, self.probabilities).argmax(axis=1)
        is_event = self.probabilities[:, ~is_background].sum(axis=1) >= rule.threshold

        events: list[list[int]] = []
        runs = runs_of(np.where(is_event, likeliest, -1))
        for first, stop, label in runs[runs[:, 2] >= 0].tolist():
            if events and events[-1][2] == label and self.edges[first] - self.edges[events[-1][1]] <= rule.gap:
                events[-1][1] = stop
            else:
                events.append([first, stop, label])
        for first, stop, label in events:
            if self.edges[stop] - self.edges[first] >= rule.shortest:
                classes[first:stop] = label
        return classes

    def events(self, rule: EventRule) -> list[Segment]:
        runs = runs_of(self.classes(rule))
        return [
            Segment(float(self.edges[first]), float(self.edges[stop]), self.names[label])
            for first, stop, label in runs[~np.isin(runs[:, 2], self.background)].tolist()
        ]

    def mean_over(self, span: Segment) -> np.ndarray:
        """Each class's probability, over the steps that it touches."""
        first = min(max(0, int(np.searchsorted(self.edges, span.start, "right")) - 1), len(self.probabilities) - 1)
        stop = max(first + 1, int(np.searchsorted(self.edges, span.end)))
        return self.probabilities[first:stop].mean(axis=0)

    def sweep(self, true_events: Sequence[Segment], rule: EventRule) -> list[list[int]]:
        """At each of THRESHOLDS, how many events are found and how many are claimed."""
        claims = [self.events(replace(rule, threshold=threshold)) for threshold in THRESHOLDS]
        return [[count_found(true_events, said), len(said)] for said in claims]


def best_rule(videos: Sequence[tuple[Steps, Sequence[Segment]]], lengths: Sequence[float]) -> EventRule:
    """The highest F1 of events, on these videos with their true ones. `lengths` are those of the training events."""
    steps_before = np.cumsum([0, *(len(steps.probabilities) for steps, _ in videos)])
    videos = [video for video, before in zip(videos, steps_before, strict=False) if before < MOST_STEPS]
    if not (true := sum(len(events) for _, events in videos)):
        return EventRule()
    short = float(np.percentile(lengths, SHORT_EVENT))
    curves = {}
    for shortest, gap in itertools.product(LENGTH_SHARES, repeat=2):
        rule = EventRule(None, round(shortest * short, 3), round(gap * short, 3))
        found, said = np.sum([steps.sweep(events, rule) for steps, events in videos], axis=0).T
        curves[rule] = np.convolve(np.pad(2 * found / (true + said), 2), np.array([1, 2, 3, 2, 1]) / 9, "valid")
    rule = max(curves, key=lambda each: round(curves[each].max(), 6))

    # A few events leave the best threshold to luck. Of those that may be as good, the one nearest a half is taken.
    best = curves[rule].max()
    allowance = STANDARD_ERRORS * np.sqrt(max(0, best * (1 - best)) / true) + 1e-6
    good = [threshold for threshold, f1 in zip(THRESHOLDS, curves[rule], strict=True) if f1 >= best - allowance]
    return replace(rule, threshold=min(good, key=lambda threshold: abs(threshold - 0.5)))
