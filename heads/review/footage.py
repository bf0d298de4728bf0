"""Copies, and videos unlike all the others."""

from collections.abc import Iterator

import numpy as np

from heads.review.findings import Finding, Kind
from heads.review.second_opinion import SecondOpinion
from heads.runs.familiarity import Familiarity
from heads.training.parts import inner_folds

FOLDS = 5


def copies(opinion: SecondOpinion) -> Iterator[Finding]:
    column = opinion.model.task.column
    for first, second in opinion.copies:
        reason = f"It shares footage with {first.id}, in row {first.number}."
        theirs, own = getattr(first, column), getattr(second, column)
        if column != "segments" and None not in (theirs, own) and theirs != own:
            reason += f" That has the {column} {theirs}, and this has {own}."
        yield Finding(second, Kind.copy, reason)


def unfamiliar(opinion: SecondOpinion) -> Iterator[Finding]:
    """A labelled video is compared with those of the other folds."""
    by_step = opinion.model.task.answers_each_step
    folds = inner_folds(opinion.labelled, FOLDS)
    checks = [(opinion.model.familiarity, opinion.unlabelled)]
    for fold in np.unique(folds) if folds.any() else []:
        others = [each for each, own in zip(opinion.labelled, folds, strict=True) if own != fold]
        members = [each for each, own in zip(opinion.labelled, folds, strict=True) if own == fold]
        checks.append((Familiarity.of(others, by_step), members))
    for familiarity, examples in checks:
        for example, flags in zip(examples, familiarity.unfamiliar(examples, by_step) if examples else [], strict=True):
            if flags.mean() > 0.5:
                reason = "It is unlike the labelled videos: blank, still, or of something else."
                yield Finding(opinion.rows[example.id], Kind.unfamiliar, reason, float(flags.mean()))
