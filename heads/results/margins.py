"""How far a predicted score may be from the true one, nine times in ten."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from heads.results.outcomes import Outcome

COVERAGE = 0.9
FEWEST_RANKED = 9  # errors, of which the largest is then such a margin
FEWEST_OF_A_CATEGORY = 5
UNLIKELY = 0.05
ALL = ""  # the key of the margin for any other category

Errors = Sequence[tuple[str | None, float]]  # each with its video's category


def margins_of(left_out: Errors, held_out: Errors) -> dict[str, float]:
    """By category. Those of the left-out training videos, unless the val and test videos prove them too narrow.

    They are when the features were tuned on the training videos, or when new videos are unlike those.
    """
    margins = _by_category(left_out)
    if not margins:
        return _by_category(held_out)
    from scipy.stats import binom  # slow to import, and prediction does without

    covered = sum(abs(error) <= margin_for(margins, category) for category, error in held_out)
    if len(held_out) > 1 and binom.cdf(covered, len(held_out), COVERAGE) < UNLIKELY:
        return _by_category(held_out)
    return margins


def score_errors(outcomes: Sequence[Outcome]) -> Errors:
    return [(each.category, each.answer["score"] - each.truth) for each in outcomes]


def margin_for(margins: Mapping[str, float], category: str | None) -> float:
    return margins.get((category or ALL).casefold(), margins[ALL])


def _by_category(errors: Errors) -> dict[str, float]:
    if len(errors) < 2:
        return {}
    sizes = np.abs([error for _, error in errors])
    categories = np.array([(category or ALL).casefold() for category, _ in errors])
    names, counts = np.unique(categories, return_counts=True)
    margins = {str(name): _margin(sizes[categories == name]) for name in names[counts >= FEWEST_OF_A_CATEGORY]}
    return margins | {ALL: _margin(sizes)}


def _margin(sizes: np.ndarray) -> float:
    """A new error is as likely to take any rank among these. For too few, errors are taken to be normal."""
    if len(sizes) >= FEWEST_RANKED:
        return float(np.sort(sizes)[math.ceil(COVERAGE * (len(sizes) + 1)) - 1])
    from scipy.stats import t

    return float(t.ppf((1 + COVERAGE) / 2, len(sizes)) * np.sqrt(np.square(sizes).mean()))
