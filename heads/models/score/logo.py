"""The LOGO paper's training recipe (Zhang et al., 2023), and where ours departs from it."""

from collections.abc import Mapping

from cache.recipe import Recipe
from cache.store import FeatureSet

CLIPS = 540
SHARED_VALUES = {
    "epochs": 200,
    "batch_size": 1,
    "optimiser": "adam",
    "weight_decay": 1e-3,
    "precision": "fast",
    "width": 1024,
    "dropout": 0.0,
    "standardise": False,
    "linear_start": False,
    "scale_scores": False,
}
SHARED_DEPARTURES = [
    "the epoch is chosen on val, or is the last; the paper reports its best test epoch",
    "the prediction is the distribution's mean; the paper takes its most likely bin (--set readout=argmax)",
    "training uses bfloat16 where the hardware gains from it (--set precision=exact)",
    "how the paper's clip features were made is not published, so these are not the same",
]


def departures_of(features: Mapping[str, FeatureSet]) -> list[str]:
    departures = list(SHARED_DEPARTURES)
    for each in features.values():
        if not any(map(_is_on_logo_grid, each.recipe.lineage())):
            departures.append(f"{each.name} is not on the paper's grid of {CLIPS} clips (extract with --preset logo)")
    if features["backbone"].recipe.extractor == "swin":
        departures.append("the paper's Swin features are 1536 wide, from a model that was never released")
    return departures


def _is_on_logo_grid(recipe: Recipe) -> bool:
    return recipe.settings.get("clips") == CLIPS and "stretched" in recipe.settings.get("sampling", "")
