"""Labels, scores and events that a model disputes when it has not learnt from their video or its group."""

from collections.abc import Iterator

import numpy as np

from data_manifests.segments import BACKGROUND, widened
from heads.review.findings import Finding, Kind
from heads.review.second_opinion import SecondOpinion
from heads.tasks.segments import SegmentsTask

TIMES_LIKELIER = 2.0  # than the given label, that another must be
FAR_OFF = 3.0  # robust standard deviations of the errors
NORMAL_MAD = 0.6745
UNLIKELY_EVENT = 0.25
LIKELY_EVENT = 0.7


def of_labels(opinion: SecondOpinion) -> Iterator[Finding]:
    names = opinion.model.task.described()["labels"]
    for example, probabilities in zip(opinion.labelled, opinion.model.head.left_out_predictions, strict=True):
        given, best = int(example.target), int(probabilities.argmax())
        rival = np.delete(probabilities, given).max()
        is_disputed = rival >= TIMES_LIKELIER * probabilities[given] and rival >= 0.5
        reason = f"It is labelled {names[given]}, to which the model gives {probabilities[given]:.0%}."
        if best != given:
            reason += f" It looks like {names[best]} ({rival:.0%})."
        kind = Kind.wrong if is_disputed else Kind.plausible
        strength = (1 + rival - probabilities[given]) / 2
        yield Finding(opinion.rows[example.id], kind, reason, strength, names[given], names[best])


def of_scores(opinion: SecondOpinion) -> Iterator[Finding]:
    said = opinion.model.head.left_out_predictions
    errors = abs(np.array([each.target for each in opinion.labelled]) - said)
    spread = max(np.median(errors) / NORMAL_MAD, 1e-12)
    for example, score, error in zip(opinion.labelled, said, errors / spread, strict=True):
        kind = Kind.wrong if error >= FAR_OFF else Kind.plausible
        reason = f"It has {example.target:g} and looks like {score:.4g}. Most errors are under {spread:.2g}."
        suggested = float(f"{score:.4g}")
        yield Finding(opinion.rows[example.id], kind, reason, error / (error + FAR_OFF), example.truth, suggested)


def of_segments(opinion: SecondOpinion) -> Iterator[Finding]:
    """Annotated events that the model does not see, and events that it sees where none is annotated."""
    task = opinion.model.task
    assert isinstance(task, SegmentsTask)
    held_out = list(zip(opinion.labelled, opinion.model.head.left_out_predictions, strict=True))
    rule = task.rule_for(opinion.labelled, held_out)
    for example, probabilities in held_out:
        row = opinion.rows[example.id]
        steps = task.steps(example, probabilities)
        true = widened(task.true_events(example))
        for event in true:
            mean = steps.mean_over(event)
            given = float(mean[steps.names.index(task.classes.spelling(event.label))])
            best = steps.names[int(mean.argmax())]
            is_disputed = given < min(UNLIKELY_EVENT, (rule.threshold or 1) / 2) and mean.max() >= LIKELY_EVENT
            reason = f"It is marked {event.label}, to which the model gives {given:.0%}. It looks like {best}."
            kind = Kind.wrong if is_disputed else Kind.plausible
            yield Finding(row, kind, reason, 1 - given, event.label, best, event[:2])
        for event in steps.events(rule):
            probability = float(steps.mean_over(event)[steps.names.index(event.label)])
            is_unmarked = not any(each.start < event.end and event.start < each.end for each in true)
            if is_unmarked and probability >= 0.5:
                reason = f"Nothing is marked here, and it looks like {event.label} ({probability:.0%})."
                yield Finding(row, Kind.wrong, reason, probability, BACKGROUND, event.label, event[:2])


BY_TASK = {"label": of_labels, "score": of_scores, "segments": of_segments}
