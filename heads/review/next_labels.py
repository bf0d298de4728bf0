"""Which unlabelled rows to label next: those that the model is unsure of, and that are unlike each other."""

from collections.abc import Collection, Iterator

import numpy as np

from heads.models.predicting import predict
from heads.review.findings import Finding, Kind
from heads.review.second_opinion import SecondOpinion
from pipeline.sampling import middles

SUGGESTED = 20
MOST_COMPARED = 2000  # labelled videos


def to_label_next(opinion: SecondOpinion, passed_over: Collection[str]) -> Iterator[Finding]:
    candidates = [each for each in opinion.unlabelled if each.id not in passed_over]
    if not candidates:
        return
    model = opinion.model
    said = predict(model.head, candidates, model.device, method="blendable")
    uncertainties = np.array(list(map(_uncertainty, said)))
    known, new = (np.stack([each.inputs["mean"] for each in part]) for part in (opinion.labelled, candidates))
    for rank, place in enumerate(most_informative(known, new, uncertainties, SUGGESTED)):
        reason = "It is unlike the labelled videos and those listed above."
        guess = None
        if model.task.column == "label":
            guess = model.task.answer([candidates[place]], [said[place]])["label"]
            reason = f"The model's best guess, {guess}, has {said[place].max():.0%}."
        yield Finding(opinion.rows[candidates[place].id], Kind.next, reason, 1 - rank / SUGGESTED, suggested=guess)


def most_informative(known: np.ndarray, new: np.ndarray, uncertainties: np.ndarray, number: int) -> list[int]:
    """Places among the `new` vectors. Each pick is uncertain, and far from the known ones and the earlier picks."""
    together = np.vstack([known[np.unique(middles(len(known), MOST_COMPARED))], new], dtype=np.float32)
    together -= together.mean(axis=0)
    together /= np.linalg.norm(together, axis=1, keepdims=True).clip(min=1e-30)
    known, new = together[: -len(new)], together[-len(new) :]
    nearest = np.concatenate([(1 - part @ known.T).min(axis=1) for part in np.array_split(new, 1 + len(new) // 4096)])
    picks: list[int] = []
    for _ in range(min(number, len(new))):
        worth = uncertainties * nearest
        worth[picks] = -np.inf
        picks.append(int(worth.argmax()))
        nearest = np.minimum(nearest, 1 - new @ new[picks[-1]])
    return picks


def _uncertainty(said: np.ndarray) -> float:
    """One less the lead of the likeliest class, averaged over time. All scores count alike."""
    if not said.ndim:
        return 1.0
    ordered = np.sort(said, axis=-1)
    return float(1 - (ordered[..., -1] - ordered[..., -2]).mean())
